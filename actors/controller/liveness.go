package controller

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/peer"
	"github.com/troupe-mq/troupe/messages/registry"
)

const (
	// isolationGrace is how much longer than the session timeout a broker that
	// reaches nobody waits before it decides whether the fault is its own.
	isolationGrace = time.Second
	// reclaimTime is how long an evicted broker gets to claim its node ID again,
	// which shows that it runs.
	reclaimTime = 500 * time.Millisecond
)

// liveness is the evidence that tells a broker's failure from the controller's own isolation.
type liveness struct {
	// lastPing is the number of the last ping sent, and answeredPing that of the
	// newest that another broker has answered.
	lastPing, answeredPing uint64
	// members was read from the registry after the ping with the number membersPing.
	members        []registry.Member
	membersPing    uint64
	readingMembers bool
}

func (l *liveness) hasMember(incarnation messages.UUID) bool {
	return slices.ContainsFunc(l.members, func(m registry.Member) bool { return m.Incarnation == incarnation })
}

// evictIfDown frees the node ID of a broker that seems to have died. If the broker then
// claims it again, a controller that reaches nobody knows that the fault is its own.
func (t *term) evictIfDown(s *brokerSession) {
	b := t.image.Broker(s.node)
	if b == nil || s.node == t.Node || s.eviction != notEvicted || !t.unreachable(s) && !s.replaces(b) {
		return
	}
	s.eviction = evicting
	reply := then(t, func(_ struct{}, err error) {
		if err != nil {
			if s.eviction == evicting {
				s.eviction = notEvicted
			}
			return
		}
		t.after(reclaimTime, func() {
			if s.eviction == evicting {
				s.eviction, s.evictedPing = evicted, t.liveness.lastPing
			}
			if s.suspectedPing != 0 {
				t.pingAll()
				t.readMembers()
			}
		})
	})
	t.Registry.Evict(b.Incarnation, func(err error) { reply(struct{}{}, err) })
}

// checkSuspects gathers evidence on the unfenced brokers that seem down. It gives up
// the lock if the evidence shows that this broker is the one that is cut off.
func (t *term) checkSuspects() {
	newSuspect := false
	for _, s := range t.sessions {
		b := t.image.Broker(s.node)
		switch {
		case b == nil || b.Fenced || !t.down(s, b):
			s.suspectedPing = 0
		case s.suspectedPing == 0:
			s.suspectedPing, newSuspect = t.liveness.lastPing, true
		case s.node != t.Node && !t.confirmedDown(s, b) && s.eviction == evicted && t.membersAreFresh(s) && s.silence >= t.Settings.BrokerSessionTimeout+isolationGrace:
			t.Logger.Warn("this broker gives up the controller lock: it reaches no other broker, though the registry shows one healthy",
				"broker", s.node, "address", s.address)
			// The broker that this one evicted may be holding off too, and must return first.
			t.stepDown(2 * holdOff)
			return
		}
	}
	if newSuspect {
		t.pingAll()
		t.readMembers()
	}
}

func (t *term) readMembers() {
	l := &t.liveness
	if l.readingMembers {
		return
	}
	l.readingMembers = true
	afterPing := l.lastPing
	t.Registry.Members(then(t, func(members []registry.Member, err error) {
		l.readingMembers = false
		if err == nil {
			l.members, l.membersPing = members, afterPing
		}
	}))
}

// membersAreFresh reports whether the members were read after the suspicion arose,
// and after an evicted broker has had its time to return.
func (t *term) membersAreFresh(s *brokerSession) bool {
	return s.eviction != evicting && t.liveness.membersPing > max(s.suspectedPing, s.evictedPing)
}

// confirmedDown reports whether a suspected broker may be fenced. That is so if, since the
// suspicion arose, the controller has reached some other broker, or has found that the
// registry lacks this one too.
func (t *term) confirmedDown(s *brokerSession, b *metadata.Broker) bool {
	l := &t.liveness
	return s.suspectedPing != 0 && (l.answeredPing > s.suspectedPing || t.membersAreFresh(s) && !l.hasMember(b.Incarnation))
}

func (a *actor) tickInterval() time.Duration {
	return min(max(a.Settings.BrokerSessionTimeout/8, time.Millisecond), 250*time.Millisecond)
}

// listenedSince gives the time since a tick. One that comes very late shows that
// this process was not running, and so was in no state to hear anyone.
func (a *actor) listenedSince(tick time.Time) time.Duration {
	return min(a.ctx.Now().Sub(tick), a.tickInterval()*3/2)
}

// inheritSilence counts the time for which the last controller was silent before this
// term began, so that its pause costs one timeout and not two.
func (t *term) inheritSilence() {
	if m := t.monitor; m != nil {
		if s := t.session(m.holder.Node); s != nil && s.address == m.holder.PeerAddress {
			s.silence = m.silence
		}
		t.monitor = nil
	}
}

// scheduleTick sets the timer for the next round of pings. A lone broker with nothing to wait for sets none.
func (t *term) scheduleTick() {
	if t.ticker != nil || t.phase != probing && t.phase != active {
		return
	}
	self := t.session(t.Node)
	if t.phase == active && len(t.sessions) == 1 && t.policy.Offline() == 0 && self.position == t.image.Position && self.pong.DiskState == metadata.DiskSound {
		return
	}
	t.lastTick = t.ctx.Now()
	t.ticker = t.after(t.tickInterval(), t.tick)
}

func (t *term) tick() {
	t.ticker = nil
	if t.phase.halted() {
		return
	}
	elapsed := t.listenedSince(t.lastTick)
	for _, s := range t.sessions {
		// Evicting a tick after the timeout lets the others evict an isolated controller first.
		t.evictIfDown(s)
		s.silence += elapsed
	}
	t.sessions = slices.DeleteFunc(t.sessions, func(s *brokerSession) bool {
		return t.phase == active && !t.commits.writing && s.node != t.Node && t.image.Broker(s.node) == nil && t.unreachable(s)
	})
	t.pingAll()
	if slices.ContainsFunc(t.sessions, func(s *brokerSession) bool { return s.suspectedPing != 0 }) {
		t.readMembers()
	}
	t.commits.recover = t.policy.Offline() > 0
}

func (t *term) pingAll() {
	for _, s := range t.sessions {
		t.ping(s)
	}
}

func (t *term) sendPing(node messages.NodeID, address string, f func(number uint64, pong *peer.Pong, err error)) {
	t.liveness.lastPing++
	number := t.liveness.lastPing
	ping := &peer.Ping{ClusterID: t.image.ClusterID, Controller: t.Node, Address: t.self.PeerAddress, From: t.self.Incarnation}
	call(t, node, address, ping, t.Settings.BrokerSessionTimeout, func(pong *peer.Pong, err error) {
		if err == nil && (pong.Node != node || pong.ClusterID != "" && pong.ClusterID != t.image.ClusterID) {
			err = fmt.Errorf("%w: another broker has its address", peer.ErrRefused)
		}
		if !t.phase.halted() {
			f(number, pong, err)
		}
	})
}

func (t *term) ping(s *brokerSession) {
	t.sendPing(s.node, s.address, func(number uint64, pong *peer.Pong, err error) {
		switch {
		case number <= s.latestPing:
		case err == nil:
			t.handlePong(s, number, pong)
		case errors.Is(err, peer.ErrRefused):
			s.latestPing, s.link, s.pong.Application = number, linkRefused, nil
		case s.link == linkUp:
			// A broken connection proves nothing, but the next attempt may.
			s.link = linkRetrying
			t.ping(s)
		}
	})
}

// handleHello pings the sender. The Hello may be old, so nothing changes unless the
// address answers and asks to be registered.
func (t *term) handleHello(hello *peer.Hello) {
	t.sendPing(hello.Node, hello.Address, func(number uint64, pong *peer.Pong, err error) {
		if err != nil || pong.Application == nil {
			return
		}
		if s := t.openSession(hello.Node); number > s.latestPing || s.link == linkRefused && s.address != hello.Address {
			s.address = hello.Address
			t.handlePong(s, number, pong)
			s.latestPing = t.liveness.lastPing
		}
	})
}

func (t *term) handlePong(s *brokerSession, number uint64, pong *peer.Pong) {
	if s.node != t.Node {
		t.liveness.answeredPing = max(t.liveness.answeredPing, number)
	}
	if s.pong.Incarnation != pong.Incarnation {
		// The answers to pings that are still on their way may come from the process before this one.
		s.position, number = pong.Position, t.liveness.lastPing
	}
	s.pong, s.latestPing, s.link, s.silence = *pong, number, linkUp, 0
	if s.isRegistered(t.image.Broker(s.node)) {
		s.eviction, s.evictedPing = notEvicted, 0
	}
	t.notePosition(s, pong.Position)
}

func (t *term) notePosition(s *brokerSession, at metadata.Position) {
	if t.history.excludes(at) {
		t.halt(fmt.Errorf("broker %d has metadata at %s, which the registry's log, at %s, lacks", s.node, describe(at), describe(t.image.Position)))
	} else if s.position.Before(at) {
		s.position = at
	}
}
