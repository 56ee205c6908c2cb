package replica_test

import (
	"runtime"
	"testing"
	"time"
	"weak"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/actors/replica"
	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/storage/datadir"
)

// A replica is not told of changes to other topics, so a view that it kept would live for ever.
func TestAnIdleReplicaKeepsNoView(t *testing.T) {
	for role, leader := range map[string]messages.NodeID{"leader": self, "follower": 2, "neither": messages.NoNode} {
		b := start(t, leader, nodes{1, 2, 3}, 1)
		b.fill(1)
		b.publish() // The view is the last message too, which the mailbox must not keep.
		view, image := weak.Make(b.view), weak.Make(b.view.Image)
		b.view = nil
		runtime.GC()
		if view.Value() != nil || image.Value() != nil {
			t.Errorf("as %s, the replica keeps the view or its image alive", role)
		}
		runtime.KeepAlive(b)
	}
}

// slowDisk is a runtime that counts timers, and keeps background work back until it is released.
type slowDisk struct {
	stage.Runtime
	timers   int
	released bool
	work     []func()
}

func (s *slowDisk) AfterFunc(d time.Duration, f func()) stage.Timer {
	s.timers++
	return s.Runtime.AfterFunc(d, f)
}

func (s *slowDisk) Go(work func()) {
	s.work = append(s.work, work)
	if s.released {
		s.release()
	}
}

func (s *slowDisk) release() {
	for _, work := range s.work {
		s.Runtime.Go(work)
	}
	s.released, s.work = true, nil
}

func (b *broker) respawnOnSlowDisk() *slowDisk {
	b.close()
	slow := &slowDisk{Runtime: b.Runtime()}
	b.replica = replica.Spawn(stage.New(slow, b.Logger()), b, "orders", partitionID, datadir.Extent{})
	b.Settle()
	return slow
}

func TestAnEmptyIdleReplicaSetsNoTimer(t *testing.T) {
	for _, leader := range []messages.NodeID{self, 2} {
		b := start(t, leader, nodes{leader}, 1)
		slow := b.respawnOnSlowDisk()
		slow.release()
		b.Advance(30 * 24 * time.Hour)
		if slow.timers != 0 {
			t.Errorf("with leader %d, it set %d timers", leader, slow.timers)
		}
	}
}

func TestRequestsWaitOneSecondForTheLogToOpen(t *testing.T) {
	b := start(t, self, nodes{self}, 1)
	slow := b.respawnOnSlowDisk()
	b.Advance(time.Second / 2)
	held := b.produce(true, record(nil))
	b.Advance(time.Second/2 - 1)
	b.expectWaiting(held)
	b.Advance(1)
	b.expectError(held, kerr.NotLeaderForPartition)
	b.expectError(b.produce(true, record(nil)), kerr.NotLeaderForPartition)
	slow.release()
	b.Settle()

	slow = b.respawnOnSlowDisk()
	held = b.produce(true, record(nil))
	slow.release()
	b.Settle()
	b.expectAt(held, 0)
}
