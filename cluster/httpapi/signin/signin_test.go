package signin

import (
	"fmt"
	"net/netip"
	"testing"
	"time"
)

func TestWrongPasswordsAreRateLimited(t *testing.T) {
	var g guessLimiter
	now, from := time.Unix(1e9, 0), netip.MustParseAddr("2001:db8::1")
	want := func(what string, got, want time.Duration) {
		t.Helper()
		if got != want {
			t.Errorf("%s: the wait is %v, want %v", what, got, want)
		}
	}
	for range 5 {
		want("within the allowance", g.record(from, "a", true, now), 0)
	}
	want("the right password after five wrong ones", g.record(from, "a", false, now), 10*time.Second)
	want("a neighbour in the /64", g.record(netip.MustParseAddr("2001:db8::2"), "a", false, now), 10*time.Second)
	want("another network", g.record(netip.MustParseAddr("192.0.2.1"), "a", false, now), 0)
	for i := range 25 {
		want("other names", g.record(from, fmt.Sprint(i), true, now), 0)
	}
	want("a name too many", g.record(from, "b", false, now), 2*time.Second)
	now = now.Add(10 * time.Second)
	want("after the wait", g.record(from, "a", true, now), 0)
	want("and again", g.record(from, "a", false, now), 10*time.Second)

	for i := range maxGuessers {
		g.record(netip.AddrFrom4([4]byte{10, 0, byte(i >> 8), byte(i)}), "a", true, now)
	}
	if len(g.restored) != maxGuessers {
		t.Errorf("the table has %d entries", len(g.restored))
	}
}

func TestSessionsExpireAndOneUserCannotCrowdOutAnother(t *testing.T) {
	var s sessions
	now := time.Unix(1e9, 0)
	other, first := s.start("other", "", now), s.start("busy", "", now)
	for range maxSessions {
		s.start("busy", "", now)
	}
	if _, live := s.find(first, now); live || len(s.all) != maxSessionsPerUser+1 {
		t.Errorf("the oldest session lives (%v), among %d", live, len(s.all))
	}
	if found, live := s.find(other, now.Add(sessionLife-1)); !live || found.user != "other" {
		t.Error("another user's session has ended")
	}
	if _, live := s.find(other, now.Add(sessionLife)); live {
		t.Error("a session outlives its time")
	}
}
