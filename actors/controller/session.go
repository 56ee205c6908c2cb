package controller

import (
	"cmp"
	"slices"
	"time"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/peer"
)

// link is what the latest pings showed of the way to a broker.
type link uint8

const (
	// linkUp: no ping has failed since the last pong, or since the term began.
	linkUp link = iota
	// linkRetrying: a ping failed, and was sent again at once. Further ones wait for the tick.
	linkRetrying
	// linkRefused: a ping proved that the broker is not at its address.
	linkRefused
)

// eviction is how far the controller has got with freeing the node ID of a broker that seems down.
type eviction uint8

const (
	notEvicted eviction = iota
	// evicting lasts from the call on the registry until the broker has had its time to claim the ID again.
	evicting
	evicted
)

// brokerSession is what the controller knows of one broker during a term.
//
// Pings are numbered in the order of sending, across all brokers. The fields that end
// in Ping hold such numbers, and so order events without a clock.
type brokerSession struct {
	node    messages.NodeID
	address string
	// awaited means that the term does not become active until this broker answers or is unreachable.
	awaited bool

	// pong is the latest, and zero before the first. Its Application is cleared once it is used.
	pong peer.Pong
	// position is where the broker's stored copy of the metadata stands. The answer to a push
	// moves it too, but does not say which process gave it, so only pong.Position is ever recorded.
	position metadata.Position
	// fencedAt is the position that a fenced broker must have stored before it is unfenced.
	fencedAt metadata.Position

	link link
	// silence is how long the controller has been running, and pinging, without an answer.
	silence time.Duration
	// latestPing is the ping whose outcome was last taken. The outcomes of older ones are ignored.
	latestPing uint64
	// suspectedPing is the last ping before the broker seemed down, or 0 while it seems up.
	suspectedPing uint64
	eviction      eviction
	// evictedPing is the last ping before the eviction reached evicted.
	evictedPing uint64
	// applicationPing is the last ping for whose application the registry's members were read.
	applicationPing uint64

	// One push and one request for log ends may be under way at a time. Each flag
	// also covers the delay before the next attempt.
	pushing, requestingLogEnds bool
	logEndsDelay               time.Duration
}

func (s *brokerSession) hasAnswered() bool { return !s.pong.Incarnation.IsZero() }

// isRegistered reports whether the process that last answered is the one that b registers. b may be nil.
func (s *brokerSession) isRegistered(b *metadata.Broker) bool {
	return b != nil && b.Incarnation == s.pong.Incarnation
}

// replaces reports whether a process other than the registered one has answered.
func (s *brokerSession) replaces(b *metadata.Broker) bool {
	return s.hasAnswered() && !s.isRegistered(b)
}

func (t *term) unreachable(s *brokerSession) bool {
	return s.link == linkRefused || s.silence >= t.Settings.BrokerSessionTimeout
}

// down reports whether the registered process cannot do a broker's work.
func (t *term) down(s *brokerSession, b *metadata.Broker) bool {
	return t.unreachable(s) || s.pong.Failing || s.replaces(b)
}

// session gives a broker's session, or nil.
func (t *term) session(node messages.NodeID) *brokerSession {
	if i := slices.IndexFunc(t.sessions, func(s *brokerSession) bool { return s.node == node }); i >= 0 {
		return t.sessions[i]
	}
	return nil
}

// openSession gives a broker's session, which it adds if there is none.
func (t *term) openSession(node messages.NodeID) *brokerSession {
	s := t.session(node)
	if s == nil {
		s = &brokerSession{node: node, fencedAt: t.image.Position}
		t.sessions = append(t.sessions, s)
		slices.SortFunc(t.sessions, func(a, b *brokerSession) int { return cmp.Compare(a.node, b.node) })
	}
	return s
}
