//go:build integration

package upgrade

import (
	"os"
	"testing"

	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

func TestLoneBroker(t *testing.T) {
	t.Parallel()
	for _, how := range []ending{stopped, killed} {
		t.Run(string(how), func(t *testing.T) {
			t.Parallel()
			s := startFixture(t, 1)
			s.restart(s.Brokers[0], how, s.today)
			s.refuseRelease(s.Brokers[0], how)
			s.finish()
		})
	}
}

// TestCluster takes a cluster most of the way, back to the release, and then all the way.
// After that, there must be no way back.
func TestCluster(t *testing.T) {
	t.Parallel()
	s := startFixture(t, 3)
	order := s.controllerFirst()
	first, second, third := order[0], order[1], order[2]

	// A controller of the release leads an upgraded broker.
	s.restart(second, stopped, s.today)
	s.requireController(s.release)
	s.snapshotMetadata()

	// An upgraded controller leads a broker of the release, which holds the feature level back even while it is down.
	s.restart(first, killed, s.today)
	s.restart(third, stopped, s.release)
	s.requireController(s.today)
	s.snapshotMetadata()

	// The release reads what today's code has left, on the disks and in Consul.
	s.restart(second, killed, s.release)
	s.restart(first, stopped, s.release)
	s.requireController(s.release)

	s.restart(first, stopped, s.today)
	s.restart(second, killed, s.today)
	s.end(third, stopped)
	backup := t.TempDir()
	rig.Check(t, os.CopyFS(backup, os.DirFS(third.Dir)))
	s.start(third, s.today)

	s.refuseRelease(second, killed)
	s.refuseBackup(third, backup)
	s.finish()
}

func (s *fixture) requireController(v version) {
	s.t.Helper()
	if b := s.controller(); b.Command[0] != v.troupe {
		s.t.Fatalf("the controller is broker %d, which does not run %s", b.ID, v.name)
	}
}
