package fetcher

import (
	"maps"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages"
)

// fullFetch is the session epoch of a request that names every partition. It also closes the old session.
const fullFetch = 0

// partition is one followed partition.
type partition struct {
	// latest is the replica's latest position, or nil after an Unfollow.
	latest *messages.Follow
	// sent is the position that the leader's session holds, or nil if it holds none.
	sent *messages.Follow
	// busy is true from a Fetched until the replica's next Follow or Unfollow.
	busy bool
	// dropped is true if an Unfollow came while busy, so that the replica may have ignored the answer.
	dropped bool
}

// session is the follower's side of an incremental fetch session: it turns the
// replicas' positions into requests that name only what changed.
type session struct {
	id, epoch  int32
	partitions map[messages.PartitionID]*partition
	// changed holds each partition whose position at the leader may be out of date. It may hold one twice.
	changed []messages.PartitionID
	// busy counts the busy partitions.
	busy int
}

// follow takes a position. It reports whether the fetcher was expecting it.
func (s *session) follow(f *messages.Follow) (expected bool) {
	p := s.partitions[f.Partition]
	if p == nil {
		p = &partition{}
		s.partitions[f.Partition] = p
	}
	if p.dropped {
		// The leader would not repeat the high watermark that it believes the replica has.
		p.dropped = false
		s.epoch = fullFetch
	}
	expected = s.clearBusy(p)
	p.latest = f
	s.changed = append(s.changed, f.Partition)
	return expected
}

func (s *session) unfollow(u messages.Unfollow) {
	p := s.partitions[u.Partition]
	if p == nil || p.latest == nil || p.latest.Replica != u.Replica {
		return
	}
	p.dropped, p.latest = s.clearBusy(p), nil
	s.changed = append(s.changed, u.Partition)
}

func (s *session) clearBusy(p *partition) (wasBusy bool) {
	wasBusy, p.busy = p.busy, false
	if wasBusy {
		s.busy--
	}
	return wasBusy
}

// advance moves to the next epoch after a response with no error. A leader that has no
// room for a session answers with ID 0, and then every request is a full one.
func (s *session) advance(id int32) {
	s.id, s.epoch = id, s.epoch%math.MaxInt32+1
	if id == 0 {
		s.epoch = fullFetch
	}
}

// claim returns the position that an answer about a partition refers to, and marks the
// partition busy. It returns nil if the replica has moved on since the request.
func (s *session) claim(id messages.PartitionID) *messages.Follow {
	p := s.partitions[id]
	if p == nil || p.busy || p.latest == nil {
		return nil
	}
	if !p.latest.SameEnd(p.sent) {
		// The leader would not repeat this answer in the same session.
		s.epoch = fullFetch
		return nil
	}
	p.busy = true
	s.busy++
	s.changed = append(s.changed, id)
	return p.latest
}

// fill puts the changes since the last request into the next. A partition whose
// replica is still busy is left out of the session until it is not.
func (s *session) fill(request *kmsg.FetchRequest, partitionBytes int32) {
	full := s.epoch == fullFetch
	if full {
		s.changed = slices.AppendSeq(s.changed[:0], maps.Keys(s.partitions))
	}
	slices.SortFunc(s.changed, messages.PartitionID.Compare)
	request.SessionID, request.SessionEpoch = s.id, s.epoch
	for _, id := range slices.Compact(s.changed) {
		p := s.partitions[id]
		if s.clearBusy(p) {
			p.latest = nil
		}
		switch {
		case p.latest == nil:
			if p.sent != nil && !full {
				addForgotten(request, id)
			}
			delete(s.partitions, id)
		case full || p.latest != p.sent:
			addPartition(request, p.latest, partitionBytes)
			p.sent = p.latest
		}
	}
	s.changed = s.changed[:0]
}

func addPartition(request *kmsg.FetchRequest, f *messages.Follow, maxBytes int32) {
	if n := len(request.Topics); n == 0 || request.Topics[n-1].TopicID != f.Partition.Topic {
		request.Topics = append(request.Topics, kmsg.FetchRequestTopic{TopicID: f.Partition.Topic})
	}
	p := kmsg.NewFetchRequestTopicPartition()
	p.Partition, p.PartitionMaxBytes = f.Partition.Index, maxBytes
	p.CurrentLeaderEpoch, p.LastFetchedEpoch = f.LeaderEpoch, f.LastEpoch
	p.FetchOffset, p.LogStartOffset = f.Offset, f.LogStartOffset
	topic := &request.Topics[len(request.Topics)-1]
	topic.Partitions = append(topic.Partitions, p)
}

func addForgotten(request *kmsg.FetchRequest, id messages.PartitionID) {
	if n := len(request.ForgottenTopics); n == 0 || request.ForgottenTopics[n-1].TopicID != id.Topic {
		request.ForgottenTopics = append(request.ForgottenTopics, kmsg.FetchRequestForgottenTopic{TopicID: id.Topic})
	}
	topic := &request.ForgottenTopics[len(request.ForgottenTopics)-1]
	topic.Partitions = append(topic.Partitions, id.Index)
}
