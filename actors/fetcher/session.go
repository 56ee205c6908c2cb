package fetcher

import (
	"maps"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages"
)

// partition is one followed partition.
type partition struct {
	// want is the replica's latest position.
	want *messages.Follow
	// told is the position that the leader's session holds, or nil if it holds none.
	told *messages.Follow
	// busy is true from a Fetched until the replica's next word.
	busy bool
	// unread says that this word was Unfollow, so the replica may have dropped the answer.
	unread bool
}

// session is the follower's side of an incremental fetch session: it turns the
// replicas' positions into requests that name only what changed.
type session struct {
	id, epoch  int32
	partitions map[messages.PartitionID]*partition
	// changed holds each partition whose told may be out of date, maybe repeatedly.
	changed []messages.PartitionID
	// busy counts the partitions that are.
	busy int
}

func newSession() *session {
	return &session{partitions: make(map[messages.PartitionID]*partition)}
}

// follow takes a position. It reports whether the fetcher was expecting it.
func (s *session) follow(f *messages.Follow) (expected bool) {
	p := s.partitions[f.Partition]
	if p == nil {
		p = &partition{}
		s.partitions[f.Partition] = p
	}
	if p.unread {
		// The leader would not repeat the high watermark that it believes the replica has.
		p.unread = false
		s.restart()
	}
	expected = s.settle(p)
	p.want = f
	s.changed = append(s.changed, f.Partition)
	return expected
}

func (s *session) unfollow(u messages.Unfollow) {
	p := s.partitions[u.Partition]
	if p == nil || p.want == nil || p.want.Replica != u.Replica {
		return
	}
	p.unread, p.want = s.settle(p), nil
	s.changed = append(s.changed, u.Partition)
}

func (s *session) settle(p *partition) (wasBusy bool) {
	wasBusy, p.busy = p.busy, false
	if wasBusy {
		s.busy--
	}
	return wasBusy
}

// restart makes the next request a full one, which also closes the old session.
func (s *session) restart() { s.epoch = 0 }

// answered moves on after a response with no error. A leader that has no room for
// a session answers with ID 0, and then every request is a full one.
func (s *session) answered(id int32) {
	s.id = id
	switch {
	case id == 0:
		s.epoch = 0
	case s.epoch == math.MaxInt32:
		s.epoch = 1
	default:
		s.epoch++
	}
}

// claim gives the position that an answer about a partition refers to, and marks the
// partition busy. It gives nil if the replica has moved on since the request.
func (s *session) claim(id messages.PartitionID) *messages.Follow {
	p := s.partitions[id]
	if p == nil || p.busy || p.want == nil {
		return nil
	}
	if p.told == nil || p.want.LeaderEpoch != p.told.LeaderEpoch || p.want.Offset != p.told.Offset || p.want.LastEpoch != p.told.LastEpoch {
		// The leader will not repeat what it believes it has said.
		s.restart()
		return nil
	}
	p.busy = true
	s.busy++
	s.changed = append(s.changed, id)
	return p.want
}

// fill puts the changes since the last request into the next. A partition whose
// replica is still busy is left out of the session until it is not.
func (s *session) fill(request *kmsg.FetchRequest, partitionBytes int32) {
	full := s.epoch == 0
	if full {
		s.changed = slices.AppendSeq(s.changed[:0], maps.Keys(s.partitions))
	}
	slices.SortFunc(s.changed, messages.PartitionID.Compare)
	request.SessionID, request.SessionEpoch = s.id, s.epoch
	for _, id := range slices.Compact(s.changed) {
		p := s.partitions[id]
		if s.settle(p) {
			p.want = nil
		}
		switch {
		case p.want == nil:
			if p.told != nil && !full {
				forget(request, id)
			}
			delete(s.partitions, id)
		case full || p.want != p.told:
			ask(request, p.want, partitionBytes)
			p.told = p.want
		}
	}
	s.changed = s.changed[:0]
}

func ask(request *kmsg.FetchRequest, f *messages.Follow, maxBytes int32) {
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

func forget(request *kmsg.FetchRequest, id messages.PartitionID) {
	if n := len(request.ForgottenTopics); n == 0 || request.ForgottenTopics[n-1].TopicID != id.Topic {
		request.ForgottenTopics = append(request.ForgottenTopics, kmsg.FetchRequestForgottenTopic{TopicID: id.Topic})
	}
	topic := &request.ForgottenTopics[len(request.ForgottenTopics)-1]
	topic.Partitions = append(topic.Partitions, id.Index)
}
