package replica

import (
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/storage"
)

func (r *replica) findOffset(m *messages.FindOffset) {
	if code := r.refusal(m.LeaderEpoch); code != 0 {
		m.Fail(code)
		return
	}
	// A new leader's high watermark may be below what the last leader showed.
	// Until it has caught up, an answer that depends on it could go backwards.
	unsure := m.Isolation != messages.ReadToLogEnd && r.log.HighWatermark() < r.leader.quorum.epochStart
	limit := r.visibleEnd(m.Isolation)

	var (
		found storage.Found
		err   error
	)
	switch m.Timestamp {
	case messages.EarliestOffset, messages.EarliestLocalOffset:
		start := r.log.StartOffset()
		found, unsure = storage.Found{Offset: start, Timestamp: -1, LeaderEpoch: r.log.EpochAt(start)}, false
	case messages.LatestOffset:
		found = storage.Found{Offset: limit, Timestamp: -1, LeaderEpoch: r.leader.epoch}
	case messages.MaxTimestampOffset:
		found, err = r.log.FindMaxTime(limit)
	default:
		found, err = r.log.FindTime(m.Timestamp, limit)
		unsure = unsure && found.Offset < 0
	}
	switch {
	case err != nil:
		m.Fail(r.readFailed(err))
	case unsure:
		m.Fail(kerr.OffsetNotAvailable.Code)
	default:
		m.Reply.Send(messages.FoundOffset{Offset: found.Offset, Timestamp: found.Timestamp, LeaderEpoch: found.LeaderEpoch})
	}
}

func (r *replica) findEpochEnd(m *messages.FindEpochEnd) {
	if code := r.refusal(m.LeaderEpoch); code != 0 {
		m.Fail(code)
		return
	}
	if m.Epoch > r.leader.epoch && r.awaitsConfirmation(m) {
		return
	}
	// The log may not know where in a gap an epoch ended. A consumer that stands in the gap
	// has read nothing that was lost, and must not be told that the log was truncated.
	end := r.log.EpochEnd(m.Epoch)
	offset, err := r.log.SkipGap(end.EndOffset)
	if err != nil {
		m.Fail(r.readFailed(err))
		return
	}
	m.Reply.Send(messages.FoundEpochEnd{EpochEnd: messages.EpochEnd{Epoch: end.Epoch, EndOffset: offset}})
}
