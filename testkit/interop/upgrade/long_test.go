//go:build integration && long

package upgrade

import (
	"fmt"
	"slices"
	"testing"

	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

// TestEachOrder ends every broker in the same way, and upgrades the controller first or last.
func TestEachOrder(t *testing.T) {
	t.Parallel()
	for _, how := range []ending{stopped, killed} {
		for _, turn := range []string{"first", "last"} {
			t.Run(fmt.Sprintf("%s/controller %s", how, turn), func(t *testing.T) {
				t.Parallel()
				s := startFixture(t, 3)
				order := s.controllerFirst()
				if turn == "last" {
					slices.Reverse(order)
				}
				for _, b := range order {
					s.restart(b, how, s.today)
					s.snapshotMetadata()
				}
				s.finish()
			})
		}
	}
}

// TestAllAtOnce leaves no broker of the release to copy from.
func TestAllAtOnce(t *testing.T) {
	t.Parallel()
	for _, how := range []ending{stopped, killed} {
		t.Run(string(how), func(t *testing.T) {
			t.Parallel()
			s := startFixture(t, 3)
			for _, b := range s.Brokers {
				s.end(b, how)
				b.Command[0] = s.today.troupe
			}
			s.Start()
			s.load.AwaitRecovery()
			s.check()
			s.finish()
		})
	}
}

// TestRestoreHalfway refills a wiped Consul from brokers of both kinds.
func TestRestoreHalfway(t *testing.T) {
	t.Parallel()
	s := startFixture(t, 3)
	s.restart(s.Brokers[0], stopped, s.today)
	s.Consul.Kill()
	s.Consul.Start()
	rig.Output(t, "", s.today.troupe, "cluster", "restore", "--consul", s.Consul.Addr)
	for _, b := range s.Brokers[1:] {
		s.restart(b, stopped, s.today)
	}
	s.finish()
}
