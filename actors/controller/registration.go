package controller

import (
	"slices"

	"github.com/troupe-mq/troupe/actors/controller/policy"
	"github.com/troupe-mq/troupe/messages/registry"
)

// admits reports whether an applicant is known to be a member of this controller's registry.
// If not, it has the members read again. A broker on a copy of the registry knows the secret
// and the controller's address, and must not be registered.
func (t *term) admits(p *brokerSession) bool {
	if p.node == t.Node || slices.ContainsFunc(t.liveness.members, func(m registry.Member) bool { return m.Incarnation == p.incarnation }) {
		return true
	}
	if p.soughtAt < p.settled && !t.liveness.askingMembers {
		p.soughtAt = p.settled
		t.askMembers()
	}
	return false
}

// noteStored adds to a draft that changes a broker how far the others have stored the metadata.
// Brokers change when a cluster is stopped, so a snapshot from before that is then known to be old.
func (t *term) noteStored(draft *policy.Draft) {
	if slices.Equal(draft.Brokers(), t.image.Brokers) {
		return
	}
	for _, p := range t.peers {
		if b := draft.Broker(p.node); b != nil && b.Incarnation == p.incarnation {
			draft.NoteStored(p.node, p.stored)
		}
	}
}
