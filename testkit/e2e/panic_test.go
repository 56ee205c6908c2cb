package e2e

import (
	"errors"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/testkit"
	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

func TestReplicaPanicFailsItsWaitersAndNoOtherPartition(t *testing.T) {
	t.Parallel()
	// The long session keeps the isolated follower in the ISR, so acks=all waits for it.
	c := testkit.NewCluster(t, testkit.Brokers(3), testkit.Setting("broker.session.timeout.ms", "600000"))
	c.CreateTopic("t", 2)
	leader := c.Controller()
	follower, _ := others(c, leader)
	for partition := range int32(2) {
		c.MoveLeader("t", partition, leader)
		write(t, connect(t, c), "t", partition, "committed")
	}
	follower.Isolate()

	var waiting [2]chan error
	for partition := range int32(2) {
		before := logBytes(t, leader, "t", partition)
		waiting[partition] = make(chan error, 1)
		go func() {
			_, err := produce(leader.Addr(), "t", partition, batchOf("waiting"))
			waiting[partition] <- err
		}()
		awaitAppend(t, leader, "t", partition, before)
	}
	leader.PanicReplica("t", 0)
	if err := <-waiting[0]; !kerr.IsRetriable(err) || errors.Is(err, kerr.RequestTimedOut) {
		t.Errorf("the request that waited on the replica got %v, want a retriable error at once", err)
	}

	follower.Reconnect()
	rig.Check(t, <-waiting[1])
	write(t, connect(t, c), "t", 0, "after")
	equal(t, "the restarted replica", valuesOf(read(t, c, "t", 0, 3)), []string{"committed", "waiting", "after"})
}

func TestReplicaPanicsUnderLoad(t *testing.T) {
	t.Parallel()
	c := testkit.NewCluster(t)
	c.CreateTopic("sick", 1)
	c.CreateTopic("well", 1)
	l := startLoad(t, c, "sick", 1)
	for i := range int64(4) {
		c.Broker(1).PanicReplica("sick", 0)
		if offset, err := produce(c.Addrs()[0], "well", 0, batchOf("v")); err != nil || offset != i {
			t.Errorf("the other partition gave offset %d and %v", offset, err)
		}
		l.progress()
	}
	l.verify()
}
