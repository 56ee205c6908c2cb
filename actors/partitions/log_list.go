package partitions

import (
	"hash/maphash"
	"slices"
	"time"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages/backoff"
	"github.com/troupe-mq/troupe/storage/datadir"
)

const (
	// A folder is made or a log is cut only after a change of the metadata, so the list of
	// logs is written soon after one. Otherwise only checkpoints change what it says.
	listDelay    = time.Second
	listInterval = time.Minute
	// The whole list is written each time, so a long one waits longer.
	listDelayPerLog = 100 * time.Microsecond
)

var digestSeed = maphash.MakeSeed()

// logList is the state of the data folder's list of logs. With that list, a start after a
// crash can tell a partition folder that was removed or replaced from a torn tail.
type logList struct {
	alarm *stage.Alarm
	// written is the digest of what the list holds, if current is true.
	written          uint64
	current, writing bool
	// Adding to waiting asks for a write. Each is called when that has ended, even if it failed.
	waiting []func()
	// retry is the wait before the next attempt, while some logs are not open yet.
	retry time.Duration
}

// Idle implements [stage.Idler]. One write serves all the removals that have become ready.
func (a *actor) Idle(*stage.Context) {
	if len(a.logList.waiting) > 0 && !a.logList.writing {
		a.writeLogList()
	}
}

func (a *actor) logListChanged() {
	a.logList.retry = 0
	a.writeLogListIn(listDelay + time.Duration(len(a.replicas))*listDelayPerLog)
}

func (a *actor) writeLogListIn(d time.Duration) { a.logList.alarm.By(a.ctx.Now().Add(d)) }

func (a *actor) writeLogList() {
	l := &a.logList
	logs, allOpen := a.logRecords()
	a.writeLogListIn(listInterval)
	if !allOpen || l.writing {
		l.retry = backoff.Next(l.retry, listDelay, listInterval)
		a.writeLogListIn(l.retry)
	}
	if l.writing {
		return
	}
	served := l.waiting
	l.waiting, l.writing = nil, true
	var digest uint64
	var err error
	a.ctx.Go(func() {
		for _, log := range logs {
			digest += maphash.Comparable(digestSeed, log)
		}
		if !l.current || digest != l.written {
			sortRecords(logs)
			err = a.config.Dir.RecordLogs(logs)
		}
	}, func() {
		l.written, l.current, l.writing = digest, err == nil, false
		if err != nil {
			a.ctx.Logger().Warn("cannot write the list of logs, and will try again", "error", err)
			a.writeLogListIn(10 * listDelay)
		}
		for _, f := range served {
			f()
		}
	})
}

// logRecords gives the extents of the hosted logs, in no order. It is for the actor, or for after its stop.
func (s *Supervisor) logRecords() (logs []datadir.LogRecord, allOpen bool) {
	logs, allOpen = make([]datadir.LogRecord, 0, len(s.replicas)), true
	for id, r := range s.replicas {
		extent, open := r.handle.Extent()
		// A replica that is not open and is known to hold nothing may have no folder.
		if open || extent != (datadir.Extent{}) {
			logs = append(logs, datadir.LogRecord{Folder: datadir.Folder{Topic: r.topic, ID: id}, Extent: extent})
		}
		allOpen = allOpen && open
	}
	return logs, allOpen
}

func sortRecords(logs []datadir.LogRecord) {
	slices.SortFunc(logs, func(a, b datadir.LogRecord) int { return a.ID.Compare(b.ID) })
}
