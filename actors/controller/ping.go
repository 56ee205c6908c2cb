package controller

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/peer"
)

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
