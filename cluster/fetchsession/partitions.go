package fetchsession

import (
	"math"
	"slices"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/wire"
)

const (
	// The session epochs of a request that names every partition.
	newSession = 0
	noSession  = -1

	// maxPartitions bounds the partitions that all clients' connections remember
	// between fetches. Above it, sessions end and each Fetch starts afresh.
	maxPartitions = 1 << 19
)

// IsIncremental reports whether a request names only what has changed since the last one.
func IsIncremental(request *kmsg.FetchRequest) bool {
	return request.SessionEpoch != newSession && request.SessionEpoch != noSession
}

// needsEveryAnswer reports whether a request has to wait for a stalled replica. A follower would take an empty
// answer to mean that its log agrees with the leader's, and a connection that reads one partition holds up no other.
func (s *partitionSet) needsEveryAnswer(r Request) bool {
	return !IsIncremental(r.FetchRequest) && (r.Follower != nil || !s.several)
}

// Cache counts what the sessions of one broker's clients hold, in order to bound it. The zero value is ready.
type Cache struct {
	sessions   atomic.Int32
	partitions atomic.Int64
}

// partitionSet is the partitions that a connection fetches. A partition is read only
// while it is dirty, so an idle one costs nothing.
type partitionSet struct {
	cache *Cache
	// counted is this set's share of cache.partitions.
	counted int

	// id is 0 while the client has no session.
	id, nextEpoch int32
	byTopicID     bool
	isolation     messages.Isolation
	follower      *messages.Follower
	// several is true once a request has named more than one partition.
	several bool

	byKey map[partitionKey]*partition
	// all has the same partitions as byKey, in an order that does not vary.
	all, dirty  []*partition
	lastRank    int64
	longestName int
}

type partitionKey struct {
	topic wire.FetchTopic
	index int32
}

// update brings the set in line with a request, or says why it cannot. slots bounds the sessions of the cache.
func (s *partitionSet) update(request Request, slots int32, random interface{ Uint64() uint64 }) messages.Code {
	// A reader of another kind may get another answer, and a leader must hear of a follower's new broker epoch.
	newReader := request.Isolation != s.isolation || request.Follower != nil && *request.Follower != *s.follower
	if newReader || request.Revoked != nil {
		s.isolation, s.follower = request.Isolation, request.Follower
		for _, p := range s.all {
			if newReader || request.Revoked(p.answer.Topic) {
				p.changed = true
				s.markDirty(p)
			}
		}
	}
	byTopicID, incremental := request.Version >= wire.FetchTopicIDs, IsIncremental(request.FetchRequest)
	s.several = s.several || len(request.Topics) > 1 || len(request.Topics) == 1 && len(request.Topics[0].Partitions) > 1
	switch {
	case !incremental:
		s.endSession()
		if request.SessionEpoch == newSession && s.takeSlot(slots) {
			s.id, s.nextEpoch = int32(random.Uint64()%math.MaxInt32)+1, 1
		}
		s.byTopicID = byTopicID
		if s.needsEveryAnswer(request) {
			s.remove((*partition).unanswered)
		}
		for _, p := range s.all {
			p.forgotten = true
		}
	case s.id == 0 || request.SessionID != s.id:
		return kerr.FetchSessionIDNotFound.Code
	case request.SessionEpoch != s.nextEpoch:
		return kerr.InvalidFetchSessionEpoch.Code
	case byTopicID != s.byTopicID:
		return kerr.FetchSessionTopicIDError.Code
	default:
		s.nextEpoch = s.nextEpoch%math.MaxInt32 + 1
	}
	for _, topic := range request.Topics {
		s.longestName = max(s.longestName, len(topic.Topic))
		for i := range topic.Partitions {
			s.put(wire.FetchTopic{Name: topic.Topic, ID: topic.TopicID}, &topic.Partitions[i])
		}
	}
	for _, topic := range request.ForgottenTopics {
		for _, index := range topic.Partitions {
			if p := s.byKey[partitionKey{wire.FetchTopic{Name: topic.Topic, ID: topic.TopicID}, index}]; p != nil && incremental {
				p.forgotten = true
			}
		}
	}
	if !incremental || len(request.ForgottenTopics) > 0 {
		s.remove(func(p *partition) bool { return p.forgotten })
	}
	return 0
}

// put adds or updates a partition.
func (s *partitionSet) put(topic wire.FetchTopic, asked *kmsg.FetchRequestTopicPartition) {
	key := partitionKey{topic, asked.Partition}
	p := s.byKey[key]
	if p == nil {
		p = &partition{answer: wire.FetchPartition{Topic: topic, Index: asked.Partition}, sent: offsets{-1, -1, -1}, forgotten: true}
		if s.byKey == nil {
			s.byKey = make(map[partitionKey]*partition)
		}
		s.byKey[key], s.all = p, append(s.all, p)
	}
	if p.forgotten {
		p.forgotten = false
		s.moveToBack(p)
	}
	wanted := position{
		offset: asked.FetchOffset, logStart: asked.LogStartOffset, maxBytes: max(asked.PartitionMaxBytes, 0),
		leaderEpoch: max(asked.CurrentLeaderEpoch, messages.AnyEpoch), lastEpoch: max(asked.LastFetchedEpoch, messages.AnyEpoch),
	}
	p.position, p.changed = wanted, p.changed || wanted != p.position
	s.markDirty(p)
}

func (s *partitionSet) moveToBack(p *partition) {
	s.lastRank++
	p.rank = s.lastRank
}

// markDirty has a partition read in the next round, unless it has been removed.
func (s *partitionSet) markDirty(p *partition) {
	if !p.dirty && !p.forgotten {
		p.dirty, s.dirty = true, append(s.dirty, p)
	}
}

// markAllDirty returns its argument emptied, for reuse.
func (s *partitionSet) markAllDirty(partitions []*partition) []*partition {
	for _, p := range partitions {
		s.markDirty(p)
	}
	return slices.Delete(partitions, 0, len(partitions))
}

// remove drops the partitions that match.
func (s *partitionSet) remove(match func(*partition) bool) {
	s.all = slices.DeleteFunc(s.all, func(p *partition) bool {
		if !match(p) {
			return false
		}
		delete(s.byKey, partitionKey{p.answer.Topic, p.answer.Index})
		p.free()
		return true
	})
	s.dirty = slices.DeleteFunc(s.dirty, func(p *partition) bool { return p.forgotten })
}

// takeSlot reports whether there is room for one more session.
func (s *partitionSet) takeSlot(slots int32) bool {
	if s.cache != nil && s.cache.sessions.Add(1) > slots {
		s.cache.sessions.Add(-1)
		return false
	}
	return true
}

func (s *partitionSet) endSession() {
	if s.id != 0 && s.cache != nil {
		s.cache.sessions.Add(-1)
	}
	s.id = 0
}

// mayKeep counts the partitions in the cache, and reports whether they may be remembered
// after the response. If not, it ends the session, and the set must be cleared.
func (s *partitionSet) mayKeep(incremental bool) bool {
	// A name that is too long for a topic is not worth its memory.
	keep := s.longestName <= messages.MaxTopicName && (!incremental || len(s.all) > 0)
	if grown := len(s.all) - s.counted; s.cache != nil && grown != 0 {
		s.counted = len(s.all)
		fits := s.cache.partitions.Add(int64(grown)) <= maxPartitions
		keep = keep && (fits || grown < 0)
	}
	if !keep {
		s.endSession()
	}
	return keep
}

// clear ends the session and frees all its partitions.
func (s *partitionSet) clear() {
	for _, p := range s.all {
		p.free()
	}
	s.endSession()
	if s.cache != nil {
		s.cache.partitions.Add(int64(-s.counted))
	}
	*s = partitionSet{cache: s.cache}
}
