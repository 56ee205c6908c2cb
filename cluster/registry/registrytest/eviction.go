package registrytest

import (
	"testing"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/registry"
)

// Evict ends the claim of the incarnation that [Driver.Member] makes of that number.
func (d *Driver) Evict(incarnation byte) {
	d.t.Helper()
	d.must(func(reply func(error)) { d.Registry.Evict(messages.UUID{incarnation}, reply) })
}

func eviction(t *testing.T, s Subject) {
	a, b := s.Drive(t).Join(1, 1, 1).Lead(), s.Drive(t).Join(2, 2, 2)
	b.Evict(9)
	written(t, a, Commit(1, []byte("image"), true))
	b.Evict(1)
	refused(t, "after the eviction", a, Commit(2, []byte("a"), false))
	b.Lead()
	a.Until("the renewed claim", func(s registry.State) bool {
		return s.Self != nil && s.Controller != nil && s.Controller.Node == 2
	})
	equal(t, "members", b.Members(), []registry.Member{a.Member(1, 1, 1), b.Member(2, 2, 2)})
}

func evictionOfTheDead(t *testing.T, s Subject) {
	a, b := s.Drive(t).Join(1, 1, 1).Lead(), s.Drive(t).Join(2, 2, 2)
	a.Kill()
	b.Evict(1)
	equal(t, "members", b.Members(), []registry.Member{b.Member(2, 2, 2)})
	s.Drive(t).Join(1, 3, 3).Lead()
}
