package controller

import (
	"cmp"
	"slices"
	"time"

	"github.com/troupe-mq/troupe/actors/controller/policy"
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

// registrationChange gives the change that a broker's registration needs, or nil.
func (t *term) registrationChange(s *brokerSession) func(*policy.Draft) {
	b := t.image.Broker(s.node)
	switch {
	case s.pong.Application != nil && !t.unreachable(s) && !s.isRegistered(b) && t.verifyMember(s):
		return func(d *policy.Draft) { t.register(d, s) }
	case b != nil && !b.Fenced && t.confirmedDown(s, b):
		return func(d *policy.Draft) {
			d.Fence(s.node)
			s.fencedAt = t.image.Position
			s.fencedAt.Sequence++
		}
	case !s.isRegistered(b):
	case b.Fenced && !t.down(s, b) && !s.position.Before(s.fencedAt):
		return func(d *policy.Draft) { d.Unfence(s.node) }
	case s.pong.DiskState != b.DiskState || s.pong.LowSpace != b.LowSpace:
		return s.recordDisk
	}
	return nil
}

func (s *brokerSession) recordDisk(d *policy.Draft) {
	d.SetDiskState(s.node, s.pong.DiskState)
	d.SetLowSpace(s.node, s.pong.LowSpace)
}

// verifyMember reports whether an applicant is known to be a member of this controller's registry.
// If not, it has the members read again. A broker on a copy of the registry knows the secret
// and the controller's address, and must not be registered.
func (t *term) verifyMember(s *brokerSession) bool {
	if s.node == t.Node || t.liveness.hasMember(s.pong.Incarnation) {
		return true
	}
	if s.applicationPing < s.latestPing && !t.liveness.readingMembers {
		s.applicationPing = s.latestPing
		t.readMembers()
	}
	return false
}

func (t *term) register(d *policy.Draft, s *brokerSession) {
	application := *s.pong.Application
	s.pong.Application, s.suspectedPing = nil, 0
	// The applicant holds the node ID, so a broker on another disk has lost it.
	if b := d.Broker(s.node); b != nil && b.Disk != application.Disk {
		d.Fence(s.node)
	}
	if code := d.Register(s.node, s.pong.Incarnation, application); code != 0 {
		t.Logger.Warn("refused to register a broker", "broker", s.node, "reason", messages.CodeName(code),
			"supports_feature_level", application.Level.OrFirst(), "feature_level", t.image.Level.OrFirst())
		return
	}
	s.recordDisk(d)
}

// recordStoredPositions notes how far each broker has stored the metadata, in a draft that changes
// some broker. Stopping a cluster changes brokers, so a disk snapshot from before the stop is
// then known to be old.
func (t *term) recordStoredPositions(draft *policy.Draft) {
	if slices.Equal(draft.Brokers, t.image.Brokers) {
		return
	}
	for _, s := range t.sessions {
		if s.isRegistered(draft.Broker(s.node)) {
			draft.NoteStored(s.node, s.pong.Position)
		}
	}
}

// higherLevel gives the highest feature level that all these brokers support, if that is
// above the cluster's. A broker that is fenced holds the level back, because it may return
// as an earlier release.
func (t *term) higherLevel(brokers []*metadata.Broker) (metadata.FeatureLevel, bool) {
	level := metadata.SupportedLevel
	for _, b := range brokers {
		s := t.session(b.ID)
		if s == nil || b.Fenced || !s.isRegistered(b) {
			return 0, false
		}
		level = min(level, s.pong.Level)
	}
	return level, len(brokers) > 0 && level > t.image.Level.OrFirst()
}
