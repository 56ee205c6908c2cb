package console

import (
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"
)

// Routes lists the API as "GET topics/{topic}".
func Routes() (routes []string) {
	for path, route := range new(Console).api() {
		for method := range route {
			routes = append(routes, method+" "+path)
		}
	}
	return routes
}

func TestEveryRouteAndParameterIsDocumented(t *testing.T) {
	doc, err := os.ReadFile("../../../docs/console.md")
	if err != nil {
		t.Fatal(err)
	}
	for path, route := range new(Console).api() {
		for method, e := range route {
			_, row, found := strings.Cut(string(doc), "| `"+method+" "+path+"` |")
			row, _, _ = strings.Cut(row, "\n")
			if !found {
				t.Errorf("docs/console.md has no row for %s %s", method, path)
			}
			for _, parameter := range e.parameters {
				if !strings.Contains(row, "`"+parameter+"`") {
					t.Errorf("the row for %s %s lacks %s", method, path, parameter)
				}
			}
		}
	}
}

func TestPagesParseNoMarkupAndLoadNothingFromOutside(t *testing.T) {
	banned := regexp.MustCompile(`(inner|outer|Adjacent)HTML|document\.write|DOMParser|srcdoc|\beval\(|https?://`)
	err := fs.WalkDir(web, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := web.ReadFile(name)
		if found := banned.FindString(strings.ReplaceAll(string(content), "http://www.w3.org/2000/svg", "")); found != "" {
			t.Errorf("%s has %s", name, found)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
}

func TestGuessAllowances(t *testing.T) {
	var g guesses
	now, from := time.Unix(1e9, 0), netip.MustParseAddr("2001:db8::1")
	want := func(what string, got, want time.Duration) {
		t.Helper()
		if got != want {
			t.Errorf("%s: the wait is %v, want %v", what, got, want)
		}
	}
	for range 5 {
		want("within the allowance", g.settle(from, "a", true, now), 0)
	}
	want("the right password after five wrong ones", g.settle(from, "a", false, now), 10*time.Second)
	want("a neighbour in the /64", g.wait(netip.MustParseAddr("2001:db8::2"), "a", now), 10*time.Second)
	want("another network", g.wait(netip.MustParseAddr("192.0.2.1"), "a", now), 0)
	for i := range 25 {
		want("other names", g.settle(from, fmt.Sprint(i), true, now), 0)
	}
	want("a name too many", g.wait(from, "b", now), 2*time.Second)
	now = now.Add(10 * time.Second)
	want("after the wait", g.settle(from, "a", true, now), 0)
	want("and again", g.wait(from, "a", now), 10*time.Second)

	for i := range maxGuessers {
		g.settle(netip.AddrFrom4([4]byte{10, 0, byte(i >> 8), byte(i)}), "a", true, now)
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

func FuzzNamesAndCursors(f *testing.F) {
	for _, seed := range []string{"", "..", "~", "~_w", "billing", "0-1.2-9223372036854775807", "\xff€"} {
		f.Add(seed, 2)
	}
	f.Fuzz(func(t *testing.T, text string, most int) {
		if name, err := parseGroupID(groupID(text)); name != text && len(text) < 1<<15 {
			t.Errorf("the ID of %q gives %q, %v", text, name, err)
		}
		cursor, _ := parseCursor(text)
		for partition, offset := range cursor {
			if partition < 0 || offset < 0 || len(cursor) > maxScanned {
				t.Errorf("%q gives the cursor %v", text, cursor)
			}
		}
		p := newPayload(append([]byte{}, text...), max(most, 0))
		truncated := p.Truncated
		p.Truncated = false
		if shown, err := p.bytes(); err != nil || !strings.HasPrefix(text, string(shown)) || truncated != (len(shown) < len(text)) {
			t.Errorf("%q cut to %d gives %q, %v", text, most, shown, err)
		}
	})
}
