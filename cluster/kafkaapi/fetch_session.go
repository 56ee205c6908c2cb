package kafkaapi

import (
	"math"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/wire"
)

const (
	// The session epochs of a request that names every partition.
	newSession = 0
	noSession  = -1

	// maxFetchPartitions bounds the partitions that all clients' connections remember
	// between fetches. Above it, sessions end and each Fetch starts afresh.
	maxFetchPartitions = 1 << 19
)

// fetchSession is the partitions that a connection fetches, with a watch on each. A
// partition is read only while it is dirty, so an idle one costs nothing.
//
// A session belongs to its connection, whose fetches run one at a time. Nobody else
// can use or evict it, and it ends with the connection. A client that asks for no
// session still has one, with ID 0, to reuse the watches.
type fetchSession struct {
	conn *connection
	// These are allocated once.
	resume func(*stage.Carrier)
	hurry  func()

	// These belong to whoever set state to running.
	id, nextEpoch int32
	byID          bool
	isolation     messages.Isolation
	follower      *messages.Follower
	partitions    map[fetchKey]*fetchPartition
	all           []*fetchPartition // the same, in an order that does not vary
	counted       int               // this session's share of Gateway.fetchPartitions
	lastRank      int64
	judgedAt      int64 // the metadata's sequence when the partitions' rights were last checked
	longNames     bool  // a name is too long for a topic, and so to be kept
	fetch         fetch

	mu        sync.Mutex
	state     fetchState
	dirty     []*fetchPartition
	serial    int64 // counts fetches, to tell a late timer
	expired   bool
	scheduled bool
	closed    bool
}

type fetchState uint8

const (
	fetchIdle fetchState = iota
	fetchRunning
	fetchParked
)

type fetchKey struct {
	topic wire.FetchTopic
	index int32
}

// fetchPartition is one partition of a session.
type fetchPartition struct {
	// answer has the latest read, whose lease the session owns.
	answer wire.FetchPartition

	// What the client asked for.
	offset, logStart       int64
	maxBytes               int32
	leaderEpoch, lastEpoch int32

	// told is what the client last heard.
	told offsets
	// rank orders partitions. One that returned data goes last, so that a size limit
	// starves none.
	rank int64
	// limit is the MaxBytes of the latest read.
	limit     int32
	touched   bool // read during the current fetch
	forgotten bool

	id    messages.PartitionID // where watch may be parked
	watch *messages.Watch
	reply messages.Reply[messages.Records]

	dirty bool // guarded by fetchSession.mu
}

type offsets struct{ highWatermark, lastStable, logStart int64 }

func (p *fetchPartition) offsets() offsets {
	records := &p.answer.Records
	return offsets{records.HighWatermark, records.LastStableOffset, records.LogStartOffset}
}

func (s *fetchSession) init(c *connection) {
	s.conn, s.resume = c, s.resumeParked
	s.hurry = func() {
		s.mu.Lock()
		s.expired = true
		s.unlockAndWake()
	}
}

// update brings the session in line with a request, or says why it cannot.
func (s *fetchSession) update(request *kmsg.FetchRequest, follower *messages.Follower) messages.Code {
	byID := request.Version >= wire.FetchTopicIDs
	full := request.SessionEpoch == newSession || request.SessionEpoch == noSession
	switch {
	case full:
		s.end()
		s.byID = byID
		if request.SessionEpoch == newSession {
			s.begin()
		}
	case s.id == 0 || request.SessionID != s.id:
		return kerr.FetchSessionIDNotFound.Code
	case request.SessionEpoch != s.nextEpoch:
		return kerr.InvalidFetchSessionEpoch.Code
	case byID != s.byID:
		return kerr.FetchSessionTopicIDError.Code
	default:
		s.nextEpoch = s.nextEpoch%math.MaxInt32 + 1
	}
	s.fetch.full = full
	level := isolation(request.IsolationLevel)
	if follower != nil {
		level = messages.ReadToLogEnd
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if level != s.isolation || follower != nil && *follower != *s.follower {
		s.isolation, s.follower = level, follower
		for _, p := range s.all {
			s.markDirty(p)
		}
	}
	if full {
		for _, p := range s.all {
			p.forgotten = true
		}
	}
	for i := range request.Topics {
		topic := &request.Topics[i]
		s.longNames = s.longNames || len(topic.Topic) > maxTopicName
		for j := range topic.Partitions {
			s.want(wire.FetchTopic{Name: topic.Topic, ID: topic.TopicID}, &topic.Partitions[j])
		}
	}
	if !full {
		for _, topic := range request.ForgottenTopics {
			for _, index := range topic.Partitions {
				if p := s.partitions[fetchKey{wire.FetchTopic{Name: topic.Topic, ID: topic.TopicID}, index}]; p != nil {
					p.forgotten = true
				}
			}
		}
	}
	if full || len(request.ForgottenTopics) > 0 {
		s.sweep()
	}
	return 0
}

// want adds or updates a partition. The caller holds mu.
func (s *fetchSession) want(topic wire.FetchTopic, asked *kmsg.FetchRequestTopicPartition) {
	key := fetchKey{topic, asked.Partition}
	p := s.partitions[key]
	if p == nil {
		p = &fetchPartition{answer: wire.FetchPartition{Topic: topic, Index: asked.Partition}, told: offsets{-1, -1, -1}, forgotten: true}
		p.reply = func(records messages.Records) { s.answered(p, records) }
		if s.partitions == nil {
			s.partitions = make(map[fetchKey]*fetchPartition)
		}
		s.partitions[key], s.all = p, append(s.all, p)
	}
	if p.forgotten {
		p.forgotten = false
		s.sendToBack(p)
	}
	p.offset, p.logStart, p.maxBytes = asked.FetchOffset, asked.LogStartOffset, max(asked.PartitionMaxBytes, 0)
	p.leaderEpoch, p.lastEpoch = max(asked.CurrentLeaderEpoch, messages.AnyEpoch), max(asked.LastFetchedEpoch, messages.AnyEpoch)
	s.markDirty(p)
}

func (s *fetchSession) sendToBack(p *fetchPartition) {
	s.lastRank++
	p.rank = s.lastRank
}

// markDirty has p read again. The caller holds mu.
func (s *fetchSession) markDirty(p *fetchPartition) {
	if !p.dirty {
		p.dirty, s.dirty = true, append(s.dirty, p)
	}
}

// sweep drops the forgotten partitions. The caller holds mu.
func (s *fetchSession) sweep() {
	s.all = slices.DeleteFunc(s.all, func(p *fetchPartition) bool {
		if p.forgotten {
			delete(s.partitions, fetchKey{p.answer.Topic, p.answer.Index})
			p.dirty = true // so that a late wake does not list it again
			if p.watch != nil {
				p.watch.Cancel()
			}
		}
		return p.forgotten
	})
	s.dirty = slices.DeleteFunc(s.dirty, func(p *fetchPartition) bool { return p.forgotten })
}

// begin gives the session an ID, if there is room for one more.
func (s *fetchSession) begin() {
	g := s.conn.gateway
	if !s.conn.origin.Follower && g.fetchSessions.Add(1) > g.backend.View().Settings.FetchSessionSlots {
		g.fetchSessions.Add(-1)
		return
	}
	s.id, s.nextEpoch = int32(g.runtime.Uint64()%math.MaxInt32)+1, 1
}

func (s *fetchSession) end() {
	if s.id != 0 && !s.conn.origin.Follower {
		s.conn.gateway.fetchSessions.Add(-1)
	}
	s.id = 0
}

// withinBounds updates the gateway's count of partitions, and reports whether the
// session may keep its own.
func (s *fetchSession) withinBounds() bool {
	grown := len(s.all) - s.counted
	if s.conn.origin.Follower || grown == 0 {
		return true
	}
	s.counted = len(s.all)
	return s.conn.gateway.fetchPartitions.Add(int64(grown)) <= maxFetchPartitions || grown < 0
}

// reset ends the session and frees all that it holds. The caller holds mu.
func (s *fetchSession) reset() {
	for _, p := range s.all {
		p.forgotten = true
		s.fetch.dropLease(p)
	}
	s.sweep()
	s.end()
	s.withinBounds()
	s.fetch.stopTimer()
	s.partitions, s.all, s.dirty, s.longNames = nil, nil, nil, false
	s.fetch.round, s.fetch.touched, s.fetch.included = nil, nil, nil
}

// close frees the session, or leaves that to the fetch that is running.
func (s *fetchSession) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	if s.state != fetchRunning {
		s.state = fetchIdle
		s.reset()
	}
}

// needRead checks one partition of a fetch session. It is asked at every read, so a
// session outlasts no right.
func (s *fetchSession) needRead(view *metadata.View, p *fetchPartition) messages.Code {
	switch c := s.conn.caller(view); {
	case c.Unlimited():
		return 0
	case s.byID:
		return c.needTopicID(opRead, p.answer.Topic.ID)
	default:
		return c.needTopic(opRead, p.answer.Topic.Name)
	}
}

// noticeRights has the next round report the idle partitions that the client may no
// longer read. The caller holds mu.
func (s *fetchSession) noticeRights(view *metadata.View) {
	if s.judgedAt == view.Position.Sequence {
		return
	}
	s.judgedAt = view.Position.Sequence
	c := s.conn.caller(view)
	if c.Unlimited() {
		return
	}
	for _, p := range s.all {
		if topic := s.topic(view, p); topic != nil && !c.Allows(opRead, kmsg.ACLResourceTypeTopic, topic.Name) {
			s.markDirty(p)
		}
	}
}
