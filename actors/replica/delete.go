package replica

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/messages"
)

// deletion waits until every in-sync replica has stored a log start of offset or more.
type deletion struct {
	request  *messages.DeleteRecords
	offset   int64
	deadline time.Time
}

func (r *replica) deleteRecords(m *messages.DeleteRecords) {
	if code := r.refusal(messages.AnyEpoch); code != 0 {
		m.Fail(code)
		return
	}
	offset := m.Offset
	if offset == -1 {
		offset = r.log.HighWatermark()
	}
	switch {
	case !r.settings.Delete:
		m.Fail(kerr.PolicyViolation.Code)
	case offset < 0 || offset > r.log.HighWatermark():
		m.Fail(kerr.OffsetOutOfRange.Code)
	default:
		l, now := r.leader, r.ctx.Now()
		r.log.AdvanceStart(offset)
		// A client that will not wait still has to hear of this replica's own fsync.
		l.deleting = append(l.deleting, deletion{request: m, offset: offset, deadline: now.Add(max(m.Timeout, time.Second))})
		l.wakeAll()
		r.finishDeletions(now)
	}
}

func (r *replica) finishDeletions(now time.Time) {
	l := r.leader
	low := l.quorum.lowWatermark(r.log.DurableStartOffset())
	l.deleting = slices.DeleteFunc(l.deleting, func(d deletion) bool {
		switch {
		case low >= d.offset:
			d.request.Reply.Send(messages.DeletedRecords{LowWatermark: low})
		case !now.Before(d.deadline):
			d.request.Fail(kerr.RequestTimedOut.Code)
		default:
			l.alarm.By(d.deadline)
			return false
		}
		return true
	})
}
