// Package registrytest is the contract of [registry.Registry], as tests that
// every implementation runs.
//
// This package is the broker's own and may change in any release.
package registrytest

import (
	"bytes"
	"errors"
	"reflect"
	"testing"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/registry"
)

// Run checks the contract. open makes an empty registry for each test.
func Run(t *testing.T, open func(t *testing.T) Subject) {
	t.Helper()
	for _, test := range []struct {
		name string
		run  func(*testing.T, Subject)
	}{
		{"members come and go", members},
		{"a node ID has one holder, even among copies of one disk", nodeInUse},
		{"the lock has one holder", lock},
		{"a write needs the lock and the head", fencing},
		{"a lapsed claim loses the lock and is renewed", lapse},
		{"an evicted process loses the lock and claims again", eviction},
		{"evicting a dead process frees its node ID", evictionOfTheDead},
		{"death frees the lock and the node ID", death},
		{"a snapshot replaces the log", snapshots},
		{"a restore order needs no claim", restoreOrder},
		{"a probe shows the present and changes nothing", probe},
	} {
		t.Run(test.name, func(t *testing.T) {
			t.Parallel()
			test.run(t, open(t))
		})
	}
}

func equal(t *testing.T, what string, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("%s: got %.200v, want %.200v", what, got, want)
	}
}

func written(t *testing.T, d *Driver, commit registry.Commit) {
	t.Helper()
	if err := d.Append(commit); err != nil {
		t.Fatal(err)
	}
}

func refused(t *testing.T, why string, d *Driver, commit registry.Commit) {
	t.Helper()
	if err := d.Append(commit); !errors.Is(err, registry.ErrNotWritten) {
		t.Fatalf("a write %s: %v", why, err)
	}
}

func members(t *testing.T, s Subject) {
	a, b := s.Drive(t), s.Drive(t)
	first := a.Until("a state", func(registry.State) bool { return true })
	equal(t, "the first state", first, registry.State{Embedded: first.Embedded})
	a.Join(10, 1, 1)
	b.Join(9, 2, 2)
	equal(t, "members", a.Members(), []registry.Member{b.Member(9, 2, 2), a.Member(10, 1, 1)})

	stamped := a.Member(10, 1, 1)
	stamped.ClusterID = "cluster"
	a.Registry.Join(stamped)
	a.Until("the new announcement", func(s registry.State) bool { return s.Self != nil && s.Self.ClusterID == "cluster" })
	b.Lead().must(func(reply func(error)) { b.Registry.Leave(func() { reply(nil) }) })
	equal(t, "members after one left", a.Members(), []registry.Member{stamped})
	a.Lead()
}

func nodeInUse(t *testing.T, s Subject) {
	a, b := s.Drive(t).Join(1, 1, 1).Lead(), s.Drive(t)
	b.Registry.Join(b.Member(1, 1, 2))
	var inUse *registry.NodeInUseError
	b.Until("the refusal", func(s registry.State) bool { return errors.As(s.Err, &inUse) })
	equal(t, "the holder", inUse.Holder, a.Member(1, 1, 1))
	written(t, a, Commit(1, []byte("image"), true))
}

func lock(t *testing.T, s Subject) {
	a, b := s.Drive(t).Join(1, 1, 1).Lead(), s.Drive(t).Join(2, 2, 2)
	b.must(b.Registry.Lock)
	b.must(b.Registry.Unlock)
	written(t, a, Commit(1, []byte("image"), true))
	state := b.Until("the head", func(s registry.State) bool { return s.Head != nil })
	equal(t, "the holder", *state.Controller, a.Member(1, 1, 1))
	a.must(a.Registry.Unlock)
	b.Lead()
	refused(t, "after Unlock", a, Commit(2, []byte("a"), false))
	written(t, b, Commit(2, []byte("b"), false))
}

func fencing(t *testing.T, s Subject) {
	a := s.Drive(t).Join(1, 1, 1)
	refused(t, "without the lock", a, Commit(1, []byte("image"), true))
	a.Lead()
	refused(t, "after a head that is not there", a, Commit(2, []byte("two"), false))
	written(t, a, Commit(1, []byte("image"), true))
	refused(t, "that begins the log again", a, Commit(1, []byte("other"), true))
	last := Commit(2, []byte("two"), false)
	written(t, a, last)
	refused(t, "that is repeated", a, last)
	forked := Commit(3, []byte("three"), false)
	forked.After.Hash[1]++
	refused(t, "after another history", a, forked)
	equal(t, "the log", a.Read(), registry.MetadataLog{Head: &last.Head, Snapshot: []byte("image"), Deltas: [][]byte{[]byte("two")}})
	a.Until("the head", func(s registry.State) bool { return reflect.DeepEqual(s.Head, &last.Head) })
}

func lapse(t *testing.T, s Subject) {
	a, b := s.Drive(t).Join(1, 1, 1).Lead(), s.Drive(t).Join(2, 2, 2)
	b.Until("the holder", func(s registry.State) bool { return s.Controller != nil })
	a.Expire()
	b.Lead()
	a.Until("the renewed claim", func(s registry.State) bool {
		return s.Self != nil && s.Controller != nil && s.Controller.Node == 2
	})
	refused(t, "by the former holder", a, Commit(1, []byte("image"), true))
}

func death(t *testing.T, s Subject) {
	a, b := s.Drive(t).Join(1, 1, 1).Lead(), s.Drive(t).Join(2, 2, 2)
	b.Until("the holder", func(s registry.State) bool { return s.Controller != nil })
	a.Kill()
	b.Lead()
	equal(t, "members", b.Members(), []registry.Member{b.Member(2, 2, 2)})
	s.Drive(t).Join(1, 3, 3)
}

func snapshots(t *testing.T, s Subject) {
	large := func(seed string) []byte { return bytes.Repeat([]byte(seed), 200_000) }
	a := s.Drive(t).Join(1, 1, 1).Lead()
	want := registry.MetadataLog{Snapshot: large("1234567")}
	written(t, a, Commit(1, want.Snapshot, true))
	for sequence := int64(2); sequence <= 12; sequence++ {
		commit := Commit(sequence, []byte{byte(sequence)}, false)
		if sequence == 5 {
			commit.Data = large("abcde")
		}
		written(t, a, commit)
		want.Head, want.Deltas = &commit.Head, append(want.Deltas, commit.Data)
	}
	equal(t, "the log", a.Read(), want)

	trim, next := Commit(13, large("xyz"), true), Commit(14, []byte("next"), false)
	written(t, a, trim)
	written(t, a, next)
	equal(t, "the trimmed log", s.Drive(t).Read(), registry.MetadataLog{Head: &next.Head, Snapshot: trim.Data, Deltas: [][]byte{next.Data}})
}

func restoreOrder(t *testing.T, s Subject) {
	broker, operator := s.Drive(t).Join(1, 1, 1), s.Drive(t)
	order := registry.RestoreOrder{ID: messages.UUID{1}, Force: true}
	operator.must(func(reply func(error)) { operator.Registry.SetRestore(order, reply) })
	broker.Until("the order", func(s registry.State) bool { return s.Restore == order })
	order.Done, order.Outcome = true, "restored"
	broker.must(func(reply func(error)) { broker.Registry.SetRestore(order, reply) })
	operator.Until("the outcome", func(s registry.State) bool { return s.Restore == order })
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
