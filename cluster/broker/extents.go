package broker

import (
	"slices"
	"time"

	"github.com/troupe-mq/troupe/actors/replica"
	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/storage/datadir"
)

const (
	// A folder is made or a log is cut only after a change of the metadata, so the list of
	// logs is written soon after one. Otherwise only checkpoints move what it says.
	recordSoon     = time.Second
	recordInterval = time.Minute
	// The whole list is written each time, so a long one waits longer.
	recordPerLog = 100 * time.Microsecond
)

// extentRecorder is the actor that keeps the data folder's list of logs, so that a start
// after a crash can tell a removed or replaced partition folder from a torn tail. It takes
// each *[metadata.View], and *recordNow.
type extentRecorder struct {
	node  *Broker
	ctx   *stage.Context
	alarm *stage.Alarm
	// written is what the list holds, once current is true.
	written          []datadir.LogRecord
	current, writing bool
	// waiting is answered after the next write that begins.
	waiting []*recordNow
	// retry is the wait before the next look at logs that are not open yet.
	retry time.Duration
}

// recordNow asks for the list to be brought up to date. It is answered even if that fails.
type recordNow struct {
	done messages.Reply[struct{}]
}

// Abort implements [messages.Aborter].
func (r *recordNow) Abort() { r.done.Send(struct{}{}) }

func answer(requests []*recordNow) {
	for _, r := range requests {
		r.Abort()
	}
}

// Start implements [stage.Actor].
func (e *extentRecorder) Start(ctx *stage.Context) {
	e.ctx, e.alarm = ctx, ctx.NewAlarm(e.record)
	e.recordIn(recordSoon)
}

// Receive implements [stage.Actor].
func (e *extentRecorder) Receive(_ *stage.Context, message any) {
	if r, ok := message.(*recordNow); ok {
		e.waiting = append(e.waiting, r)
		return
	}
	e.retry = 0
	e.recordIn(recordSoon + time.Duration(len(e.written))*recordPerLog)
}

// Stop implements [stage.Actor].
func (e *extentRecorder) Stop(*stage.Context) { answer(e.waiting) }

// Idle implements [stage.Idler].
func (e *extentRecorder) Idle(*stage.Context) {
	if len(e.waiting) > 0 && !e.writing {
		e.record()
	}
}

func (e *extentRecorder) recordIn(d time.Duration) { e.alarm.By(e.ctx.Now().Add(d)) }

func (e *extentRecorder) record() {
	logs, allOpen, running := e.node.logRecords()
	e.recordIn(recordInterval)
	if !allOpen || e.writing {
		e.retry = min(max(2*e.retry, recordSoon), recordInterval)
		e.recordIn(e.retry)
	}
	if e.writing {
		return
	}
	served := len(e.waiting)
	finish := func() {
		answer(e.waiting[:served])
		e.waiting, e.writing = e.waiting[served:], false
	}
	if !running || e.current && slices.Equal(logs, e.written) {
		finish()
		return
	}
	e.writing = true
	var err error
	e.ctx.Go(func() { err = e.node.config.Dir.RecordLogs(logs) }, func() {
		e.written, e.current = logs, err == nil
		if err != nil {
			e.ctx.Logger().Warn("cannot write the list of logs, and will try again", "error", err)
			e.recordIn(10 * recordSoon)
		}
		finish()
	})
}

// logRecords gives the extents of the hosted logs. They are all there only while the broker is running.
func (n *Broker) logRecords() (logs []datadir.LogRecord, allOpen, running bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	view := n.acting.Load()
	allOpen = true
	for _, id := range n.routes.replicas.keys(messages.PartitionID.Compare) {
		record, open := logRecord(view.TopicByID(id.Topic).Name, id, n.routes.replicas.get(id))
		// The folder of a new replica exists only once its log is open.
		if open || record.Extent != (datadir.Extent{}) {
			logs = append(logs, record)
		}
		allOpen = allOpen && open
	}
	return logs, allOpen, view != nil && n.stopping == nil
}

func logRecord(topic string, id messages.PartitionID, h *replica.Handle) (record datadir.LogRecord, open bool) {
	record.Folder = datadir.Folder{Topic: topic, ID: id}
	record.Extent, open = h.Extent()
	return record, open
}
