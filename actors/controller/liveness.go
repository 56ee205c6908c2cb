package controller

import (
	"slices"
	"time"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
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
