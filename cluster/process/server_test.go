package process

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/cluster/registry/local"
	"github.com/troupe-mq/troupe/messages/registry"
	"github.com/troupe-mq/troupe/storage/datadir"
	"github.com/troupe-mq/troupe/storage/vfs"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestWildcardIsNeverAdvertised(t *testing.T) {
	for _, c := range []struct {
		wanted, bound address
		want          string
	}{
		{address{}, address{"127.0.0.1", 9092}, "127.0.0.1:9092"},
		{address{}, address{"::1", 9092}, "[::1]:9092"},
		{address{}, address{"", 9092}, "own:9092"},
		{address{}, address{"0.0.0.0", 9092}, "own:9092"},
		{address{}, address{"::", 9092}, "own:9092"},
		{address{"0.0.0.0", 19092}, address{"::ffff:0.0.0.0", 9092}, "own:19092"},
		{address{"0.0.0.0", 19092}, address{"10.0.0.1", 9092}, "10.0.0.1:19092"},
		{address{"kafka.example", 0}, address{"", 41000}, "kafka.example:41000"},
	} {
		got, guessed := advertise(c.wanted, c.bound, func() string { return "own" })
		if got.String() != c.want || guessed != (got.host == "own") {
			t.Errorf("%v on %v: got %v, guessed %v; want %s", c.wanted, c.bound, got, guessed, c.want)
		}
	}
}

func TestBestHost(t *testing.T) {
	for addresses, want := range map[string]string{
		"127.0.0.1 fe80::1 2001:db8::1 169.254.0.7 10.0.0.7 172.17.0.1": "10.0.0.7",
		"127.0.0.1 fe80::1 2001:db8::1":                                 "2001:db8::1",
		"::1 fe80::1":                                                   "127.0.0.1",
	} {
		var have []net.Addr
		for ip := range strings.FieldsSeq(addresses) {
			have = append(have, &net.IPNet{IP: net.ParseIP(ip)})
		}
		if got := bestHost(have); got != want {
			t.Errorf("of %s: got %s, want %s", addresses, got, want)
		}
	}
}

func TestConnectionLimits(t *testing.T) {
	var log strings.Builder
	a := admission{limit: 3, limitPerHost: 2, log: slog.New(slog.NewTextHandler(&log, nil)), byHost: make(map[netip.Addr]int32)}
	one, two := netip.MustParseAddr("10.0.0.1"), netip.MustParseAddr("10.0.0.2")
	got := []bool{a.admit(one), a.admit(one), a.admit(one), a.admit(two), a.admit(two)}
	a.release(one)
	got = append(got, a.admit(two))
	if !slices.Equal(got, []bool{true, true, false, true, false, true}) {
		t.Errorf("admitted %v", got)
	}
	if strings.Count(log.String(), "limit=max.connections.per.ip\n") != 1 || strings.Count(log.String(), "limit=max.connections\n") != 1 {
		t.Errorf("the log is %q", &log)
	}
}

// lateRegistry fails until a moment.
type lateRegistry struct {
	registry.Registry
	until time.Time
}

var errNoLeader = errors.New("no cluster leader")

func (r lateRegistry) Members(reply func([]registry.Member, error)) {
	if time.Now().Before(r.until) {
		reply(nil, errNoLeader)
		return
	}
	reply(nil, nil)
}

func TestAwaitRegistryWaitsAndThenGivesTheReason(t *testing.T) {
	for delay, want := range map[time.Duration]error{consulStartTimeout / 2: nil, 2 * consulStartTimeout: errNoLeader} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), consulStartTimeout)
			defer cancel()
			if err := awaitRegistry(ctx, lateRegistry{until: time.Now().Add(delay)}, slog.New(slog.DiscardHandler)); !errors.Is(err, want) {
				t.Errorf("after %v: got %v, want %v", delay, err, want)
			}
		})
	}
}

func member(t *testing.T, registry *local.Store, id, dir string) Config {
	return Config{
		Settings: map[string]string{"node.id": id, "log.dirs": dir, "listeners": "127.0.0.1:0"},
		Shared:   registry, PeerListen: "127.0.0.1:0", HTTP: "127.0.0.1:0", Logger: slog.New(slog.NewTextHandler(t.Output(), nil)),
	}
}

func startMember(t *testing.T, config Config) *Server {
	t.Helper()
	s, err := Start(t.Context(), config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := s.Stop(Halt); err != nil {
			t.Error(err)
		}
	})
	return s
}

func TestNodeIDInUseAndForeignFolderAreRefused(t *testing.T) {
	ours, foreignDir := local.NewMemory(), t.TempDir()
	startMember(t, member(t, ours, "1", t.TempDir()))
	if err := startMember(t, member(t, local.NewMemory(), "2", foreignDir)).Stop(Halt); err != nil {
		t.Fatal(err)
	}
	for want, config := range map[string]Config{
		"node ID 1 is in use": member(t, ours, "1", t.TempDir()),
		"cluster":             member(t, ours, "2", foreignDir),
	} {
		if _, err := Start(t.Context(), config); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("got %v, want one line with %q", err, want)
		}
	}
}

func TestFailedStartKeepsTheCleanMark(t *testing.T) {
	registry, path := local.NewMemory(), t.TempDir()
	if err := startMember(t, member(t, registry, "1", path)).Stop(Halt); err != nil {
		t.Fatal(err)
	}
	if _, err := Start(t.Context(), member(t, registry, "2", path)); err == nil {
		t.Fatal("another node's folder was accepted")
	}
	dir, err := datadir.Open(vfs.OS, path, stage.System{}.Uint64)
	if err != nil {
		t.Fatal(err)
	}
	if clean, err := dir.WasClean(), dir.Close(); !clean || err != nil {
		t.Errorf("clean: %v, %v", clean, err)
	}
}

func TestGroupThatCannotStartLeavesNothingRunning(t *testing.T) {
	registry := local.NewMemory()
	bad := member(t, registry, "2", t.TempDir())
	bad.Settings["num.partitions"] = "many"
	if _, err := StartGroup(t.Context(), []Config{member(t, registry, "1", t.TempDir()), bad}); err == nil || !strings.Contains(err.Error(), "num.partitions") {
		t.Errorf("got %v", err)
	}
}

func TestReadinessEndsWhenTheStopBegins(t *testing.T) {
	s := startMember(t, member(t, local.NewMemory(), "1", t.TempDir()))
	status := func(path string) int {
		answer := httptest.NewRecorder()
		s.http.Handler.ServeHTTP(answer, httptest.NewRequest(http.MethodGet, path, nil))
		return answer.Code
	}
	if got := status("/readyz"); got != http.StatusOK {
		t.Errorf("while running: %d", got)
	}
	s.beginStop(HandOver, nil)
	if ready, alive := status("/readyz"), status("/healthz"); ready != http.StatusServiceUnavailable || alive != http.StatusOK {
		t.Errorf("while stopping: ready %d, alive %d", ready, alive)
	}
}
