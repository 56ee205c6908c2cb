//go:build integration

package cluster

import (
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

func TestConsulOutageMovesNoLeader(t *testing.T) {
	t.Parallel()
	consul := rig.StartConsul(t, rig.ConsulConfig{Durable: true})
	l := startLoad(t, 2, rig.TroupeConfig{Consul: consul})
	before, controller := l.state(), l.controller()

	consul.Kill()
	for start := time.Now(); time.Since(start) < 30*time.Second; {
		l.progress()
	}
	consul.Start()
	l.awaitControl()

	// A Consul on a saturated disk hangs like this.
	consul.Pause()
	for start := time.Now(); time.Since(start) < 5*time.Second; {
		l.progress()
	}
	consul.Resume()
	l.CreateTopic("after-the-pause", 1, 3)
	// Long enough for a new controller to have timed any broker out.
	for start := time.Now(); time.Since(start) < 5*time.Second; {
		l.progress()
	}
	if diff := cmp.Diff(before, l.state(), cmp.Comparer(func(_, _ kmsg.Tags) bool { return true })); diff != "" {
		t.Errorf("leaders, epochs or ISRs changed (-before +after):\n%s", diff)
	}
	if now := l.controller(); now != controller {
		t.Errorf("the controller was broker %d, and is broker %d", controller.ID, now.ID)
	}
	l.verify()
}

// awaitControl waits until an admin write goes through.
func (s *fixture) awaitControl() {
	s.t.Helper()
	rig.Eventually(s.t, "a controller that can write", func() error {
		// An attempt that timed out may have taken effect.
		if err := createTopic(s.other(), "proof-of-control", 1); !errors.Is(err, kerr.TopicAlreadyExists) {
			return err
		}
		return nil
	})
}

func (s *fixture) awaitCallForRestore() {
	s.t.Helper()
	rig.Eventually(s.t, "a broker to ask for a restore", func() error {
		if !slices.ContainsFunc(s.Brokers, func(b *rig.Broker) bool { return strings.Contains(b.Log(), "troupe cluster restore") }) {
			return errors.New("no log names the command")
		}
		return nil
	})
}

func (s *fixture) restore() {
	s.t.Helper()
	s.t.Log(rig.Output(s.t, "", rig.TroupePath(s.t), "cluster", "restore", "--consul", s.Consul.Addr))
}

func TestRestoreAfterConsulLostData(t *testing.T) {
	t.Parallel()
	for _, loss := range []string{"wiped", "rolled back"} {
		t.Run(loss, func(t *testing.T) {
			t.Parallel()
			consul := rig.StartConsul(t, rig.ConsulConfig{Durable: true})
			l := startLoad(t, 2, rig.TroupeConfig{Consul: consul})
			backup := t.TempDir()
			if loss == "rolled back" {
				consul.Pause()
				rig.Check(t, os.CopyFS(backup, os.DirFS(consul.Dir)))
				consul.Resume()
			}

			// Consul will know of neither this topic nor these leaders.
			l.leadFrom(l.Brokers[0])
			l.CreateTopic("newer", 1, 3)
			rig.Eventually(t, "a write to the newer topic", func() error { return write(l.leader("newer", 0), "newer", -1, "kept") })

			consul.Kill()
			rig.Check(t, os.RemoveAll(consul.Dir))
			rig.Check(t, os.CopyFS(consul.Dir, os.DirFS(backup)))
			consul.Start()
			l.awaitCallForRestore()
			l.progress()
			if err := createTopic(l.other(), "too-early", 1); !kerr.IsRetriable(err) {
				t.Fatalf("before the restore, CreateTopics gave %v", err)
			}

			l.restore()
			l.awaitControl()
			for _, b := range l.Brokers {
				if end := l.stored(b, "newer", 0).end; end != 1 {
					t.Fatalf("broker %d holds %d records of the newer topic, want 1", b.ID, end)
				}
			}
			rig.Eventually(t, "a read of the newer topic", func() error {
				got, err := visible(l.leader("newer", 0), "newer")
				if err == nil && !slices.Equal(got, []string{"kept"}) {
					t.Fatalf("the newer topic holds %q", got)
				}
				return err
			})
			l.Brokers[0].Kill()
			l.progress()
			l.verify()
		})
	}
}

func TestLoneBrokerBecomesACluster(t *testing.T) {
	t.Parallel()
	c := rig.NewTroupe(t, rig.TroupeConfig{Brokers: 3})
	first := c.Brokers[0]
	clustered := first.Command
	first.Command = clustered[:slices.Index(clustered, "--consul")]
	first.Start()
	l := (&fixture{t, c}).startLoad(1, 1)
	committed := l.readAndCommit("readers", 0)

	rig.Check(t, first.Stop())
	first.Command = clustered
	first.Launch()
	l.awaitCallForRestore()
	l.restore()
	l.heal()

	// The topic gains replicas by reassignment, and the offsets topic by itself.
	l.leadFrom(first)
	first.Await("three replicas of the offsets", func() error {
		state, err := first.Topic("__consumer_offsets")
		if slices.ContainsFunc(state.Partitions, func(p kmsg.MetadataResponseTopicPartition) bool { return len(p.ISR) < 3 }) {
			return errors.New("a partition has fewer")
		}
		return err
	})
	first.Kill()
	l.progress()
	l.readAndCommit("readers", committed)
	l.verify()
}
