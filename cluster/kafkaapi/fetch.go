package kafkaapi

import (
	"cmp"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/cluster/auth"
	"github.com/troupe-mq/troupe/cluster/transport"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/wire"
)

const (
	fetchStorageErrors = 6  // the first version whose clients know KAFKA_STORAGE_ERROR
	fetchReplicaState  = 15 // the first that carries a follower's broker epoch

	// newsDelay is how long a follower's new high watermark waits for batches to go
	// with. Sent at once, it would cost every write a second round trip.
	newsDelay = 10 * time.Millisecond
)

// fetch is the Fetch request that a session is serving.
//
// It goes in rounds, each of which reads the partitions that are dirty, and parks
// between them. A round goes in waves, whose reads are in parallel and whose limits
// add up to no more than the room left in the response. The goroutine that brings a
// wave's last answer carries on.
type fetch struct {
	x                  *exchange
	version            int16
	full               bool
	minBytes, maxBytes int
	maxWait            time.Duration
	timer              stage.Timer

	round          []*fetchPartition
	waveStart, end int // the wave is round[waveStart:end]
	// pending counts the reads that are out, and one more while they are being sent.
	pending atomic.Int32

	touched  []*fetchPartition
	included []*wire.FetchPartition
	bytes    int
	// urgent means that the reader should not wait for minBytes.
	urgent bool
	// news means that it should wait no longer than newsDelay, and hastened that the timer says so.
	news, hastened bool
	// crammed means that the response has no room for another batch.
	crammed bool
}

// followerOf gives the replica that a request speaks for, or nil for a consumer's.
func followerOf(request *kmsg.FetchRequest) *messages.Follower {
	follower := messages.Follower{Node: request.ReplicaID, BrokerEpoch: metadata.NoBrokerEpoch}
	if request.Version >= fetchReplicaState {
		follower = messages.Follower{Node: request.ReplicaState.ID, BrokerEpoch: request.ReplicaState.Epoch}
	}
	if follower.Node < 0 {
		return nil
	}
	return new(follower)
}

func (s *fetchSession) start(x *exchange, request *kmsg.FetchRequest, carrier *stage.Carrier) {
	follower := followerOf(request)
	if follower != nil && !s.conn.origin.Follower {
		x.refuse(request, kerr.ClusterAuthorizationFailed.Code)
		return
	}
	if s.conn.mustRefuse(auth.Fetched) {
		x.tellToWait(request)
		return
	}
	s.mu.Lock()
	if s.closed {
		s.mu.Unlock()
		return
	}
	s.state, s.expired = fetchRunning, request.MaxWaitMillis <= 0
	s.serial++
	s.mu.Unlock()
	defer s.contain(x)

	f := &s.fetch
	f.x, f.version, x.Hurry = x, request.Version, s.hurry
	if code := s.update(request, follower); code != 0 {
		x.meter.countError(code)
		response := transport.NewResponse()
		response.Frame, _ = (&wire.FetchResponse{Version: f.version, Code: code}).AppendTo(response.Frame, nil, x.correlationID)
		s.complete(response, true)
		return
	}
	f.maxBytes = s.conn.fetchAllowance(int(max(min(request.MaxBytes, x.view().Settings.FetchMaxBytes), 0)))
	f.minBytes = min(int(request.MinBytes), f.maxBytes)
	f.maxWait = time.Duration(request.MaxWaitMillis) * time.Millisecond
	f.bytes, f.urgent, f.crammed, f.news, f.hastened = 0, len(s.all) == 0, false, false, false
	s.mu.Lock()
	s.noticeRights(x.view())
	s.unlockWithRound()
	s.run(carrier)
}

// contain is [exchange.contain] for code that holds the session.
func (s *fetchSession) contain(x *exchange) {
	if reason := recover(); reason != nil {
		s.mu.Lock()
		// If reads of a half-sent wave are out, the last to return frees the session.
		s.closed = true
		if s.fetch.pending.Load() == 0 || s.fetch.pending.Add(-1) == 0 {
			s.state = fetchIdle
		}
		s.mu.Unlock()
		x.panicked(reason)
	}
}

// unlockWithRound starts a round with the dirty partitions.
func (s *fetchSession) unlockWithRound() {
	f := &s.fetch
	f.round, s.dirty, f.end = s.dirty, f.round[:0], 0
	for _, p := range f.round {
		p.dirty = false
	}
	s.mu.Unlock()
	slices.SortFunc(f.round, byRank)
	for _, p := range f.round {
		f.dropLease(p)
		if !p.touched {
			p.touched, f.touched = true, append(f.touched, p)
		}
	}
}

func byRank(a, b *fetchPartition) int { return cmp.Compare(a.rank, b.rank) }

// run carries on until the fetch is answered, parks, or waits for replicas.
func (s *fetchSession) run(carrier *stage.Carrier) {
	f := &s.fetch
	for {
		for f.end < len(f.round) {
			if !s.sendWave(carrier) {
				return
			}
			s.settleWave()
		}
		s.mu.Lock()
		if s.closed || s.expired || f.urgent || f.bytes >= f.minBytes {
			s.mu.Unlock()
			s.respond()
			return
		}
		if f.news && !f.hastened {
			f.stopTimer()
			f.hastened, f.maxWait = true, min(f.maxWait, newsDelay)
		}
		if f.timer == nil {
			serial := s.serial
			f.timer = s.conn.gateway.runtime.AfterFunc(f.maxWait, func() {
				s.mu.Lock()
				s.expired = s.expired || serial == s.serial
				s.unlockAndWake()
			})
		}
		if len(s.dirty) == 0 {
			s.state = fetchParked
			s.mu.Unlock()
			return
		}
		s.unlockWithRound()
	}
}

// unlockAndWake has a parked fetch look again. It does so outside the actor that woke
// it, by when the other partitions of a Produce request have often been written too.
func (s *fetchSession) unlockAndWake() {
	wake := s.state == fetchParked && !s.scheduled
	s.scheduled = s.scheduled || wake
	s.mu.Unlock()
	if wake {
		s.conn.pipeline.Schedule(s.resume)
	}
}

func (s *fetchSession) resumeParked(carrier *stage.Carrier) {
	s.mu.Lock()
	s.scheduled = false
	if s.state != fetchParked {
		s.mu.Unlock()
		return
	}
	s.state = fetchRunning
	defer s.contain(s.fetch.x)
	s.unlockWithRound()
	s.run(carrier)
}

// sendWave reports whether all the answers are in already.
func (s *fetchSession) sendWave(carrier *stage.Carrier) bool {
	f := &s.fetch
	room := max(f.maxBytes-f.bytes, 0)
	for f.waveStart = f.end; f.end < len(f.round); f.end++ {
		p := f.round[f.end]
		if f.crammed {
			p.limit = 0 // the reader still learns the offsets, and a leader its follower's
			continue
		}
		if int(p.maxBytes) > room && f.end > f.waveStart {
			break
		}
		p.limit = min(p.maxBytes, int32(room))
		room -= int(p.limit)
	}

	wave, view := f.round[f.waveStart:f.end], s.conn.gateway.backend.View()
	reads := make([]messages.Read, len(wave))
	f.pending.Store(1)
	for i, p := range wave {
		reads[i] = messages.Read{
			Offset: p.offset, MaxBytes: p.limit, AtLeastOne: f.bytes == 0, Isolation: s.isolation,
			LeaderEpoch: p.leaderEpoch, LastFetchedEpoch: p.lastEpoch, Follower: s.follower, FollowerLogStart: p.logStart, Reply: p.reply,
		}
		mailbox, code := s.locate(view, p)
		f.pending.Add(1)
		if code != 0 {
			reads[i].Fail(code)
			continue
		}
		reads[i].Watch = p.watch
		carrier.Send(mailbox, &reads[i])
	}
	return f.pending.Add(-1) == 0
}

func (s *fetchSession) topic(view *metadata.View, p *fetchPartition) *metadata.Topic {
	if s.byID {
		return view.TopicByID(p.answer.Topic.ID)
	}
	return view.Topic(p.answer.Topic.Name)
}

// locate finds p's replica, and gives p a watch for it.
func (s *fetchSession) locate(view *metadata.View, p *fetchPartition) (messages.Mailbox, messages.Code) {
	if code := s.needRead(view, p); code != 0 {
		return nil, code
	}
	topic := s.topic(view, p)
	if topic == nil && s.byID {
		return nil, kerr.UnknownTopicID.Code
	}
	mailbox, code := s.conn.gateway.replica(topic, p.answer.Index)
	if code != 0 {
		return nil, code
	}
	if id := (messages.PartitionID{Topic: topic.ID, Index: p.answer.Index}); p.watch == nil || id != p.id {
		if p.watch != nil {
			p.watch.Cancel() // the name now belongs to another topic
		}
		p.id, p.watch = id, &messages.Watch{Wake: func() {
			s.mu.Lock()
			s.markDirty(p)
			s.unlockAndWake()
		}}
	}
	return mailbox, 0
}

func (s *fetchSession) answered(p *fetchPartition, records messages.Records) {
	p.answer.Records = records
	if s.fetch.pending.Add(-1) == 0 {
		defer s.contain(s.fetch.x)
		s.settleWave()
		s.run(nil)
	}
}

// settleWave accepts the wave's answers, in order. Each read was allowed one batch
// over its limit if the response was empty, but only the first may keep it.
func (s *fetchSession) settleWave() {
	f := &s.fetch
	for _, p := range f.round[f.waveStart:f.end] {
		records := &p.answer.Records
		if records.Lease != nil {
			size := records.Lease.Len()
			tooLarge := f.bytes > 0 && size > min(int(p.limit), f.maxBytes-f.bytes)
			f.bytes += size
			if tooLarge {
				f.dropLease(p)
				records.More = true
			}
		}
		f.crammed = f.crammed || f.bytes > 0 && (f.bytes >= f.maxBytes || records.More && p.limit < p.maxBytes)
		// A follower that leads next must know what is committed, and DeleteRecords
		// waits for followers to move their log start.
		if s.follower != nil {
			f.news = f.news || records.HighWatermark != p.told.highWatermark
			f.urgent = f.urgent || records.LogStartOffset != p.told.logStart
		}
		f.urgent = f.urgent || records.Code != 0 || records.Diverging != nil || records.More
	}
}

func (f *fetch) dropLease(p *fetchPartition) {
	if records := &p.answer.Records; records.Lease != nil {
		f.bytes -= records.Lease.Len()
		records.Lease.Release()
		records.Lease, records.Aborted = nil, nil
	}
}

func (f *fetch) stopTimer() {
	if f.timer != nil {
		f.timer.Stop()
		f.timer = nil
	}
}

// respond sends all partitions of a full fetch, and those with news of an
// incremental one. The leases pass to the response.
func (s *fetchSession) respond() {
	f := &s.fetch
	f.stopTimer()
	keep := s.withinBounds() && !s.longNames && (f.full || len(s.all) > 0)
	if !keep {
		s.end()
	}
	slices.SortFunc(f.touched, byRank)
	body := wire.FetchResponse{Version: f.version, SessionID: s.id, Partitions: f.included[:0]}
	body.ThrottleMillis = s.conn.charge(auth.Fetched, f.bytes)
	for _, p := range f.touched {
		records := &p.answer.Records
		f.x.meter.countFetched(records)
		if records.Code != 0 {
			s.explain(p, &body.Nodes)
		} else if s.isolation == messages.ReadCommitted && records.Aborted == nil {
			records.Aborted = []messages.AbortedTransaction{}
		}
		if f.full || records.Code != 0 || records.Lease != nil || records.Diverging != nil || p.offsets() != p.told {
			body.Partitions = append(body.Partitions, &p.answer)
			p.told = p.offsets()
		}
	}
	response := transport.NewResponse()
	response.Frame, response.Regions = body.AppendTo(response.Frame, response.Regions, f.x.correlationID)
	f.included = body.Partitions

	s.mu.Lock()
	for _, p := range f.touched {
		// Unless the reader moves on, the same answer is due again.
		records := &p.answer.Records
		if records.Code != 0 || records.Lease != nil || records.Diverging != nil || records.More {
			s.markDirty(p)
		}
		if records.Lease != nil && !f.full {
			s.sendToBack(p)
		}
		p.touched, p.answer.Records, p.answer.Leader = false, messages.Records{}, wire.Leader{}
	}
	f.touched = f.touched[:0]
	s.mu.Unlock()
	s.complete(response, keep)
}

// explain suits a partition's error to the reader and its version.
func (s *fetchSession) explain(p *fetchPartition, nodes *[]wire.Node) {
	records := &p.answer.Records
	if s.follower == nil { // a follower that is out of range needs to know where to start
		records.HighWatermark, records.LastStableOffset, records.LogStartOffset = -1, -1, -1
	}
	if records.Code == kerr.KafkaStorageError.Code && s.fetch.version < fetchStorageErrors {
		records.Code = kerr.NotLeaderForPartition.Code
	}
	if s.fetch.version >= wire.FetchLeaderHints {
		view := s.conn.gateway.backend.View()
		p.answer.Leader = s.conn.leaderHint(view, s.topic(view, p).Partition(p.answer.Index), records.Code, nodes)
	}
}

// complete gives up the session, and then answers.
func (s *fetchSession) complete(response *transport.Response, keep bool) {
	x := s.fetch.x
	s.mu.Lock()
	s.state = fetchIdle
	if s.closed || !keep {
		s.reset()
	}
	s.mu.Unlock()
	x.send(response)
}

var _ = register(API{
	Key: kmsg.Fetch, Min: 4, Max: 17, MaxFrame: largeFrame, waits: true,
	layout: layout{
		i32.until(14), i32, i32, i32, i8, i32.since(7), i32.since(7),
		structs(str.until(12), uuid.since(13), structs(i32, i32.since(9), i64, i32.since(12), i64.since(5), i32)),
		structs(str.until(12), uuid.since(13), array(i32)).since(7), str.since(11),
	},
	access: inHandler,
	refuse: refusal(func(q *kmsg.FetchRequest, r *kmsg.FetchResponse, code messages.Code) {
		r.Topics = each(q.Topics, func(in kmsg.FetchRequestTopic, out *kmsg.FetchResponseTopic) {
			out.Topic, out.TopicID = in.Topic, in.TopicID
			out.Partitions = each(in.Partitions, func(in kmsg.FetchRequestTopicPartition, out *kmsg.FetchResponseTopicPartition) {
				out.Partition, out.ErrorCode, out.HighWatermark, out.RecordBatches = in.Partition, code, -1, []byte{}
			})
		})
		// Clients take a code at the top to be about the session, and look no
		// further. It goes there only if the request names no partition.
		if len(r.Topics) == 0 {
			r.ErrorCode = code
		}
	}),
	handle: sender(func(x *exchange, q *kmsg.FetchRequest, carrier *stage.Carrier) { x.conn.fetches.start(x, q, carrier) }),
})
