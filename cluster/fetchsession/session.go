// Package fetchsession serves the Fetch requests of one connection: it remembers the partitions
// that the connection fetches (KIP-227), reads those that have changed, and waits for more.
//
// partitionSet and fetch are plain state machines, with no lock, clock or I/O. [Session] carries
// out their steps, and decides which goroutine may use them.
//
// This package is the broker's own and may change in any release.
package fetchsession

import (
	"cmp"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/wire"
)

// stallLimit is how often a session looks at the reads that are out. A fetch stops waiting
// for those that it sees twice, so that a replica that is stuck in a write holds up no other partition.
const stallLimit = 50 * time.Millisecond

// Request is a Fetch request, with what the caller has decided about it.
type Request struct {
	*kmsg.FetchRequest
	// Follower is nil for a consumer.
	Follower  *messages.Follower
	Isolation messages.Isolation
	// Limit bounds the bytes of batches in the response. It replaces MaxBytes.
	Limit int
	// Revoked, if set, picks the topics that the client may no longer read. Their
	// partitions are routed again even if they are idle, so that the client hears of it.
	Revoked func(wire.FetchTopic) bool
}

// Exchange is the caller's side of one request. Its methods are called one at a time, on
// any goroutine and with no lock held, and must not block.
type Exchange interface {
	// View returns the latest metadata.
	View() *metadata.View
	// Route checks the client's rights and finds a partition's replica. It is called for every read.
	Route(view *metadata.View, topic wire.FetchTopic, index int32) (messages.PartitionID, messages.Mailbox, messages.Code)
	// Encode takes over the leases of a response, which hold that many bytes. It must not keep the response.
	Encode(response *wire.FetchResponse, bytes int)
	// Send sends what was encoded. The session is ready for the next request by then.
	Send()
	// Panicked ends a request whose code has panicked. The session is closed by then.
	Panicked(reason any)
}

// phase says who may use a session's partitions and its fetch.
type phase uint8

const (
	idle    phase = iota // nobody, until Start
	running              // one goroutine, or while reads are out, the one that brings the last answer
	parked               // nobody, until a partition changes or the time is up
	waking               // nobody, until the task that has been scheduled runs
	closing              // as running, and whoever finishes the fetch frees the session
	closed
)

// Session belongs to one connection, whose fetches run one at a time. No other connection can use or
// evict it. A client that asks for no session still has one, with ID 0, so that its watches are reused.
type Session struct {
	runtime stage.Runtime
	// scheduleResume is allocated once, since it is on the path of every record.
	scheduleResume func()

	// These belong to whoever the phase says.
	set      partitionSet
	fetch    fetch
	exchange Exchange
	timer    stage.Timer
	waves    int64

	// pending counts the reads that are out, plus one for each goroutine that is looking at the wave.
	pending atomic.Int32
	// stallCheckDue is true while a timer is set for checkStall.
	stallCheckDue atomic.Bool

	mu    sync.Mutex
	phase phase
	// woken has the partitions that have changed since the last round began.
	woken []*partition
	// started counts fetches. The latest must be answered without further waiting once expired has reached it.
	started, expired int64
}

// New returns a session. cache is nil for a connection that no limit applies to. schedule
// must run its task soon, outside any actor. At most one task is pending at a time.
func New(runtime stage.Runtime, cache *Cache, schedule func(task func(*stage.Carrier))) *Session {
	s := &Session{runtime: runtime, set: partitionSet{cache: cache}}
	resume := s.resume
	s.scheduleResume = func() { schedule(resume) }
	return s
}

// Start begins a fetch, once the last one has been sent. Unless the session is
// closed, it ends with Send or Panicked. The caller must run carrier.
func (s *Session) Start(request Request, x Exchange, carrier *stage.Carrier) {
	if !s.claim(idle) {
		return
	}
	defer s.contain(x)
	s.exchange = x
	if code := s.set.update(request, x.View().Settings.FetchSessionSlots, s.runtime); code != 0 {
		x.Encode(&wire.FetchResponse{Version: request.Version, Code: code}, 0)
		s.release()
		x.Send()
		return
	}
	s.fetch.begin(&s.set, request)
	s.run(carrier)
}

// Hurry makes the fetch that is under way stop waiting for more bytes.
func (s *Session) Hurry() { s.wake(nil, math.MaxInt64) }

// Close frees the session, or leaves that to the fetch that is running.
func (s *Session) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch s.phase {
	case running, closing:
		s.phase = closing
	default:
		s.phase = closed
		s.reset()
	}
}

// claim moves from a phase to running, and reports whether the session was in that phase.
func (s *Session) claim(from phase) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.phase != from {
		return false
	}
	if from == idle {
		s.started++
	}
	s.phase, s.woken = running, s.set.markAllDirty(s.woken)
	return true
}

// park leaves the fetch to wait, unless it has another step to take, which it then returns.
func (s *Session) park() step {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.phase == closing || s.expired == s.started:
		return respond
	case len(s.woken) > 0:
		s.woken = s.set.markAllDirty(s.woken)
		return beginRound
	}
	s.phase = parked
	return wait
}

// release ends the running fetch's use of the session.
func (s *Session) release() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.exchange = nil
	if s.phase == running {
		s.phase = idle
	} else {
		s.phase = closed
		s.reset()
	}
}

// wake notes that a partition has changed, or that the time of the fetches up to expired is up. A parked fetch goes
// on outside the actor that woke it, by when the other partitions of a Produce request have often been written too.
func (s *Session) wake(changed *partition, expired int64) {
	s.mu.Lock()
	if changed != nil {
		s.woken = append(s.woken, changed)
	}
	s.expired = max(s.expired, min(expired, s.started))
	wasParked := s.phase == parked
	if wasParked {
		s.phase = waking
	}
	s.mu.Unlock()
	if wasParked {
		s.scheduleResume()
	}
}

func (s *Session) resume(carrier *stage.Carrier) {
	if s.claim(waking) {
		defer s.contain(s.exchange)
		s.fetch.beginRound()
		s.run(carrier)
	}
}

// run takes the fetch's steps until it is answered, parks, or waits for replicas.
func (s *Session) run(carrier *stage.Carrier) {
	for {
		next := s.fetch.next()
		if next == wait {
			next = s.park()
		}
		switch next {
		case beginRound:
			s.fetch.beginRound()
		case readWave:
			if !s.sendWave(carrier) {
				return
			}
			s.fetch.acceptWave()
		case setTimer:
			s.stopTimer()
			// Only Start changes started, so the running fetch may read it without the lock.
			number := s.started
			s.timer = s.runtime.AfterFunc(s.fetch.maxWait, func() { s.wake(nil, number) })
		case respond:
			s.respond()
			return
		case wait:
			return
		}
	}
}

// sendWave sends the reads of a wave, and reports whether all the answers are in already.
func (s *Session) sendWave(carrier *stage.Carrier) bool {
	view, reads := s.exchange.View(), make([]messages.Read, len(s.fetch.wave))
	s.waves++
	s.pending.Store(1)
	for i, p := range s.fetch.wave {
		id, replica, code := s.exchange.Route(view, p.answer.Topic, p.answer.Index)
		if p.watch == nil || code == 0 && id != p.id {
			s.watch(p, id)
		}
		if !p.needsRead(code == 0) {
			if p.unanswered() {
				p.answer.Records.Code = cmp.Or(code, leaderMoved(view, id))
			}
			continue
		}
		reads[i] = s.fetch.read(p)
		s.pending.Add(1)
		p.state.Store(awaited)
		if code != 0 {
			reads[i].Fail(code)
		} else {
			carrier.Send(replica, &reads[i])
		}
	}
	s.setStallCheck()
	return s.pending.Add(-1) == 0
}

// leaderMoved gives the error that a stalled replica would answer with, or 0 if it still leads.
func leaderMoved(view *metadata.View, id messages.PartitionID) messages.Code {
	if p := view.Partition(id); p != nil && p.Leader != view.Self {
		return kerr.NotLeaderForPartition.Code
	}
	return 0
}

// watch connects a partition to the replica with that ID. It replaces any earlier watch,
// which belongs to a deleted topic of the same name.
func (s *Session) watch(p *partition, id messages.PartitionID) {
	if p.watch != nil {
		p.watch.Cancel()
	}
	p.id, p.changed, p.watch = id, true, &messages.Watch{Wake: func() { s.wake(p, 0) }}
	p.reply = func(records messages.Records) {
		switch p.receive(records) {
		case awaited:
			s.readDone()
		case overdue:
			s.wake(p, 0)
		}
	}
}

// readDone lowers pending. The goroutine that ends the wave goes on with the fetch.
func (s *Session) readDone() {
	if s.pending.Add(-1) == 0 {
		defer s.contain(s.exchange)
		s.fetch.acceptWave()
		s.run(nil)
	}
}

// setStallCheck is called while a wave is out. One timer serves all the waves of stallLimit.
func (s *Session) setStallCheck() {
	if !s.fetch.needsEveryAnswer && !s.stallCheckDue.Load() && !s.stallCheckDue.Swap(true) {
		wave := s.waves
		s.runtime.AfterFunc(stallLimit, func() { s.checkStall(wave) })
	}
}

// checkStall stops waiting for the reads of a wave, if that wave is still out.
func (s *Session) checkStall(wave int64) {
	s.stallCheckDue.Store(false)
	// Raising pending keeps the wave from ending meanwhile.
	for n := s.pending.Load(); n == 0 || !s.pending.CompareAndSwap(n, n+1); n = s.pending.Load() {
		if n == 0 {
			return
		}
	}
	defer s.readDone()
	if s.waves != wave {
		s.setStallCheck()
		return
	}
	for _, p := range s.fetch.wave {
		if p.state.CompareAndSwap(awaited, overdue) {
			s.pending.Add(-1)
		}
	}
}

func (s *Session) respond() {
	x, keep := s.exchange, s.set.mayKeep(s.fetch.incremental)
	s.stopTimer()
	x.Encode(s.fetch.buildResponse(), s.fetch.bytes)
	s.fetch.end()
	if !keep {
		s.reset()
	}
	s.release()
	x.Send()
}

func (s *Session) stopTimer() {
	if s.timer != nil {
		s.timer.Stop()
		s.timer = nil
	}
}

// reset frees all that the session holds.
func (s *Session) reset() {
	s.stopTimer()
	s.set.clear()
	s.fetch = fetch{}
}

// contain is deferred wherever a fetch runs, which may be on an actor's goroutine.
// It keeps a panic to the connection that caused it.
func (s *Session) contain(x Exchange) {
	if reason := recover(); reason != nil {
		s.Close()
		// If the reads of a half-sent wave are out, the last to return frees the session.
		if s.pending.Load() == 0 || s.pending.Add(-1) == 0 {
			s.release()
		}
		x.Panicked(reason)
	}
}
