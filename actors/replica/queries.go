package replica

import (
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/storage"
)

// maxTail bounds the leader epochs in an answer to Inspect.
const maxTail = 64

func (r *replica) findOffset(m *messages.FindOffset) {
	if code := r.checkLeader(m.LeaderEpoch); code != 0 {
		m.Fail(code)
		return
	}
	// A new leader's high watermark may be below the one that the last leader showed.
	// Until it has caught up, an answer that depends on it could go backwards.
	mayGoBack := m.Isolation != messages.ReadToLogEnd && r.log.HighWatermark() < r.leader.isr.epochStart
	limit := r.visibleEnd(m.Isolation)
	found := storage.Found{Offset: limit, Timestamp: -1, LeaderEpoch: r.leader.isr.epoch}
	var err error
	switch m.Timestamp {
	case messages.LatestOffset:
	case messages.EarliestOffset, messages.EarliestLocalOffset:
		found.Offset, found.LeaderEpoch, mayGoBack = r.log.StartOffset(), r.log.EpochAt(r.log.StartOffset()), false
	case messages.MaxTimestampOffset:
		found, err = r.log.FindMaxTime(limit)
	default:
		found, err = r.log.FindTime(m.Timestamp, limit)
		mayGoBack = mayGoBack && found.Offset < 0
	}
	switch {
	case err != nil:
		m.Fail(r.readFailed(err))
	case mayGoBack:
		m.Fail(kerr.OffsetNotAvailable.Code)
	default:
		m.Reply.Send(messages.FoundOffset{Offset: found.Offset, Timestamp: found.Timestamp, LeaderEpoch: found.LeaderEpoch})
	}
}

func (r *replica) findEpochEnd(m *messages.FindEpochEnd) {
	if code := r.checkLeader(m.LeaderEpoch); code != 0 {
		m.Fail(code)
		return
	}
	if m.Epoch > r.leader.isr.epoch && r.deferUntilConfirmed(m) {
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

func (r *replica) describeProducers(m *messages.DescribeProducers) {
	if r.phase != leading {
		m.Abort()
		return
	}
	m.Reply.Send(messages.Producers{States: r.log.Producers()})
}

// inspect describes the log. An election may rest on the answer, so there is none while
// the controller has yet to hear of a loss, and a later loss must be reported again.
func (r *replica) inspect(m *messages.Inspect) {
	if r.partition == nil || r.memory.trust == lost {
		m.Abort()
		return
	}
	r.memory.noteClaim()
	state := messages.ReplicaState{
		LeaderEpoch: r.partition.LeaderEpoch, LastEpoch: r.log.LastEpoch(), SizeBytes: r.log.Size(), Damaged: r.log.Err() != nil,
		LogStartOffset: r.log.StartOffset(), HighWatermark: r.log.HighWatermark(), LogEndOffset: r.log.EndOffset(), StartInDoubt: r.log.StartInDoubt(),
	}
	for offset := max(state.HighWatermark-1, state.LogStartOffset); offset < state.LogEndOffset && len(state.Tail) < maxTail; {
		end := r.log.EpochEnd(r.log.EpochAt(offset))
		if end.EndOffset <= offset {
			break
		}
		state.Tail, offset = append(state.Tail, end), end.EndOffset
	}
	m.Reply.Send(state)
}
