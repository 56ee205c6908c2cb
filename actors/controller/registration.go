package controller

import (
	"slices"

	"github.com/troupe-mq/troupe/actors/controller/policy"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
)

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
