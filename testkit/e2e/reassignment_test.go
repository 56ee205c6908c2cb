package e2e

import (
	"fmt"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/testkit"
	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

// reassign asks for new replicas of partition 0. With none, it cancels.
func reassign(t *testing.T, adm *kadm.Client, topic string, replicas ...int32) error {
	var request kadm.AlterPartitionAssignmentsReq
	request.Assign(topic, 0, replicas)
	return must(adm.AlterPartitionAssignments(bounded(t), request))(t)[topic][0].Err
}

func awaitReplicas(t *testing.T, c *testkit.Cluster, topic string, want ...int32) {
	t.Helper()
	b := c.Broker(want[0])
	rig.Eventually(t, fmt.Sprintf("replicas %v", want), func() error {
		partitions, err := describe(b.Addr(), topic)
		if err == nil && !slices.Equal(partitions[0].Replicas, want) {
			err = fmt.Errorf("they are %v", partitions[0].Replicas)
		}
		return err
	})
	awaitISR(t, b, topic, want...)
}

func TestReassignmentUnderLoad(t *testing.T) {
	c := start(t, 3)
	adm := admin(t, c)
	must(adm.CreateTopic(bounded(t), 1, 1, nil, "t"))(t)
	l := startLoad(t, c, "t", 1)
	for _, replicas := range [][]int32{{1}, {2}, {2, 3, 1}, {3, 1}, {2}} {
		rig.Check(t, reassign(t, adm, "t", replicas...))
		awaitReplicas(t, c, "t", replicas...)
		l.progress()
	}
	l.verify()
	awaitNoFolder(t, c.Broker(1), "t-0")
	awaitNoFolder(t, c.Broker(3), "t-0")
	wantError(t, "an unknown broker", reassign(t, adm, "t", 1, 9), kerr.InvalidReplicaAssignment)
}

func TestReassignmentIsListedAndCancelled(t *testing.T) {
	c := start(t, 3)
	c.CreateTopic("t", 1)
	adm := admin(t, c)
	rig.Check(t, reassign(t, adm, "t", 1, 2))
	awaitReplicas(t, c, "t", 1, 2)
	write(t, connect(t, c), "t", 0, "kept")
	list := func() kadm.ListPartitionReassignmentsResponses {
		return must(adm.ListPartitionReassignments(bounded(t), kadm.TopicsSet{"t": {0: {}}}))(t)
	}

	// A move to a broker that is down cannot finish.
	c.Broker(3).Stop()
	rig.Check(t, reassign(t, adm, "t", 1, 3))
	moving := list()["t"][0]
	equal(t, "adding", moving.AddingReplicas, []int32{3})
	equal(t, "removing", moving.RemovingReplicas, []int32{2})

	rig.Check(t, reassign(t, adm, "t"))
	awaitReplicas(t, c, "t", 1, 2)
	if left := list().Sorted(); len(left) > 0 {
		t.Errorf("still listed: %+v", left)
	}
	wantError(t, "a second cancel", reassign(t, adm, "t"), kerr.NoReassignmentInProgress)
	equal(t, "records", valuesOf(read(t, c, "t", 0, 1)), []string{"kept"})
}

func elect(t *testing.T, adm *kadm.Client, how kadm.ElectLeadersHow, topic string) error {
	return must(adm.ElectLeaders(bounded(t), how, kadm.TopicsSet{topic: {0: {}}}))(t)[topic][0].Err
}

func TestPreferredElection(t *testing.T) {
	c := start(t, 3)
	c.CreateTopic("t", 1)
	adm := admin(t, c)
	preferred := c.Leader("t", 0)
	wantError(t, "with the preferred leader", elect(t, adm, kadm.ElectPreferredReplica, "t"), kerr.ElectionNotNeeded)
	preferred.Stop()
	preferred.Restart()
	awaitISR(t, preferred, "t", 1, 2, 3)
	if c.Leader("t", 0) == preferred {
		t.Fatal("leadership did not move at the stop")
	}
	rig.Check(t, elect(t, adm, kadm.ElectPreferredReplica, "t"))
	if got := c.Leader("t", 0); got != preferred {
		t.Errorf("broker %d leads, want %d", got.ID(), preferred.ID())
	}
}

func TestStaleReplicaLeadsOnlyWhenForced(t *testing.T) {
	c := start(t, 3)
	c.CreateTopic("t", 1)
	adm, client := admin(t, c), connect(t, c)
	rig.Check(t, reassign(t, adm, "t", 1, 2))
	awaitReplicas(t, c, "t", 1, 2)
	write(t, client, "t", 0, "on both")
	c.Broker(2).Stop()
	write(t, client, "t", 0, "on one")
	c.Broker(1).Stop()
	c.Broker(2).Restart()

	rig.Eventually(t, "the partition to go offline", func() error {
		leader := must(describe(c.Broker(2).Addr(), "t"))(t)[0].Leader
		if leader == 2 {
			t.Fatal("a replica that lacks a committed record was elected")
		}
		if leader != -1 {
			return fmt.Errorf("broker %d leads", leader)
		}
		return nil
	})
	rig.Check(t, elect(t, adm, kadm.ElectLiveReplica, "t"))
	write(t, connect(t, c), "t", 0, "forced")
	c.Broker(1).Restart()
	c.MoveLeader("t", 0, c.Broker(1))
	equal(t, "the log", valuesOf(read(t, c, "t", 0, 2)), []string{"on both", "forced"})
}
