package node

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
// each *[messages.View].
type extentRecorder struct {
	node    *Node
	ctx     *stage.Context
	alarm   *stage.Alarm
	written []datadir.LogRecord
	writing bool
	// retry is the wait before the next look at logs that are not open yet.
	retry time.Duration
}

// Start implements [stage.Actor].
func (e *extentRecorder) Start(ctx *stage.Context) {
	e.ctx, e.alarm = ctx, ctx.NewAlarm(e.record)
	e.recordIn(recordSoon)
}

// Receive implements [stage.Actor].
func (e *extentRecorder) Receive(*stage.Context, any) {
	e.retry = 0
	e.recordIn(recordSoon + time.Duration(len(e.written))*recordPerLog)
}

// Stop implements [stage.Actor].
func (e *extentRecorder) Stop(*stage.Context) {}

func (e *extentRecorder) recordIn(d time.Duration) { e.alarm.By(e.ctx.Now().Add(d)) }

func (e *extentRecorder) record() {
	logs, allOpen, running := e.node.logRecords()
	e.recordIn(recordInterval)
	if !allOpen || e.writing {
		e.retry = min(max(2*e.retry, recordSoon), recordInterval)
		e.recordIn(e.retry)
	}
	if !running || e.writing || slices.Equal(logs, e.written) {
		return
	}
	e.writing = true
	var err error
	e.ctx.Go(func() { err = e.node.config.Dir.RecordLogs(logs) }, func() {
		e.writing = false
		if err != nil {
			e.ctx.Logger().Warn("cannot write the list of logs, and will try again", "error", err)
			e.recordIn(10 * recordSoon)
			return
		}
		e.written = logs
	})
}

// logRecords gives the extents of the hosted logs. They are all there only while the broker is running.
func (n *Node) logRecords() (logs []datadir.LogRecord, allOpen, running bool) {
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
