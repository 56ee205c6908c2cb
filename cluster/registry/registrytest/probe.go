package registrytest

import (
	"testing"

	"github.com/troupe-mq/troupe/messages/registry"
)

func probe(t *testing.T, s Subject) {
	probed := func(d *Driver) (state registry.State) {
		d.must(func(reply func(error)) {
			d.Registry.Probe(func(s registry.State, err error) { state = s; reply(err) })
		})
		state.Embedded = false
		return state
	}
	equal(t, "an empty registry", probed(s.Drive(t)), registry.State{})

	a, b := s.Drive(t).Join(1, 1, 1).Lead(), s.Drive(t).Join(2, 2, 2)
	commit := Commit(1, []byte("image"), true)
	written(t, a, commit)
	state := probed(b)
	equal(t, "the claim", state.Self, new(b.Member(2, 2, 2)))
	equal(t, "the holder", state.Controller, new(a.Member(1, 1, 1)))
	equal(t, "the head", state.Head, &commit.Head)
	equal(t, "the log", a.Read(), registry.MetadataLog{Head: &commit.Head, Snapshot: commit.Data})
	written(t, a, Commit(2, []byte("next"), false))
}
