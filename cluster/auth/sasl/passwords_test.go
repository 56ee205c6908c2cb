package sasl

import (
	"fmt"
	"testing"
)

func TestAddressesTakeTurnsAtABoundedPasswordQueue(t *testing.T) {
	var q passwordQueue
	push := func(host string) bool {
		queued, _ := q.push(host, &passwordCheck{user: host})
		return queued
	}
	for _, host := range []string{"flood", "torrent"} {
		for range maxChecksPerHost {
			same(t, "queued", push(host), true)
		}
		same(t, "queued past an address's bound", push(host), false)
	}
	same(t, "queued from another address", push("honest"), true)
	same(t, "order", q.pop().user+" "+q.pop().user+" "+q.pop().user, "flood torrent honest")
	for i := 0; push(fmt.Sprint(i)); i++ {
	}
	same(t, "waiting at the bound", q.waiting, maxChecks)
	for q.pop() != nil {
	}
	same(t, "addresses remembered", len(q.byHost)+len(q.turns), 0)
}

func same[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}
