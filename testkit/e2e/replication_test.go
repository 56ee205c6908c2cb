package e2e

import (
	"errors"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/messages/wire"
	"github.com/troupe-mq/troupe/testkit"
	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

// logBytes gives the size of one broker's copy of a partition.
func logBytes(t *testing.T, b *testkit.Broker, topic string, partition int32) (size int64) {
	for _, file := range segments(t, b.DataDir(), messages.PartitionName(topic, partition)) {
		if info, err := os.Stat(file); err == nil {
			size += info.Size()
		}
	}
	return size
}

// awaitAppend waits until a copy has grown past a size.
func awaitAppend(t *testing.T, b *testkit.Broker, topic string, partition int32, size int64) {
	t.Helper()
	rig.Eventually(t, "an append", func() error {
		if logBytes(t, b, topic, partition) <= size {
			return errors.New("the log has not grown")
		}
		return nil
	})
}

func TestKillsLoseNothing(t *testing.T) {
	c := start(t, 3)
	c.CreateTopic("t", 3, "min.insync.replicas=2")
	l := startLoad(t, c, "t", 3)
	group := l.follow("g")
	// Each broker dies once, starting with the controller, so the coordinator does too.
	first := c.Controller()
	second, third := others(c, first)
	for _, victim := range []*testkit.Broker{first, second, third} {
		victim.Kill()
		l.progress()
		victim.Restart()
		awaitFullISRs(t, victim, "t")
	}
	l.verify()
	group.awaitEnd()
}

func TestKillOfEveryBrokerLosesNothing(t *testing.T) {
	c := start(t, 3)
	c.CreateTopic("t", 3, "min.insync.replicas=2")
	l := startLoad(t, c, "t", 3)
	for id := range int32(3) {
		c.Broker(id + 1).Kill()
	}
	for id := range int32(3) {
		c.Broker(id + 1).Restart()
	}
	l.verify()
}

func TestWipedBrokerHeals(t *testing.T) {
	c := start(t, 3)
	c.CreateTopic("t", 1)
	l := startLoad(t, c, "t", 1)
	wiped := c.Leader("t", 0)
	wiped.Kill()
	rig.Check(t, os.RemoveAll(wiped.DataDir()))
	wiped.Restart()
	c.MoveLeader("t", 0, wiped)
	l.verify()
}

func TestRetryAfterFailoverIsNotStoredTwice(t *testing.T) {
	c := start(t, 3)
	c.CreateTopic("t", 1)
	id, epoch, err := connect(t, c).ProducerID(bounded(t))
	rig.Check(t, err)
	send := func(sequence int32) int64 {
		leader := c.Leader("t", 0)
		awaitLeading(t, leader, "t", 0)
		b := batch.Builder{Producer: &batch.Producer{ID: id, Epoch: epoch, Sequence: sequence}}
		b.Add(time.Now().UnixMilli(), nil, []byte("v"))
		return must(produce(leader.Addr(), "t", 0, b.Build()))(t)
	}
	equal(t, "before", []int64{send(0), send(1), send(2)}, []int64{0, 1, 2})
	c.Leader("t", 0).Kill()
	equal(t, "after", []int64{send(1), send(2), send(3)}, []int64{1, 2, 3})
}

func TestIsolatedLeaderCommitsNothingAndIsCorrected(t *testing.T) {
	c := start(t, 3)
	c.CreateTopic("t", 1)
	old, _ := others(c, c.Controller())
	c.MoveLeader("t", 0, old)
	write(t, connect(t, c), "t", 0, "before")

	old.Isolate()
	size := logBytes(t, old, "t", 0)
	doomed := make(chan error, 1)
	go func() {
		_, err := produce(old.Addr(), "t", 0, batchOf("never committed"))
		doomed <- err
	}()
	awaitAppend(t, old, "t", 0, size)
	if seen := must(fetch(old.Addr(), "t", 0, 1))(t); seen.HighWatermark != 1 || len(seen.RecordBatches) > 0 {
		t.Errorf("a consumer was shown %d bytes, up to %d", len(seen.RecordBatches), seen.HighWatermark)
	}
	next := c.Leader("t", 0)
	awaitLeading(t, next, "t", 0)
	must(produce(next.Addr(), "t", 0, batchOf("after")))(t)

	old.Reconnect()
	wantError(t, "the write on the deposed leader", <-doomed, kerr.NotLeaderForPartition)
	c.MoveLeader("t", 0, old)
	equal(t, "the old leader's log", valuesOf(read(t, c, "t", 0, 2)), []string{"before", "after"})
}

func TestMinimumISR(t *testing.T) {
	c := start(t, 3)
	c.CreateTopic("strict", 1, "min.insync.replicas=2")
	c.CreateTopic("lax", 1)
	member := join(t, c, "g", "lax")
	write(t, connect(t, c), "lax", 0, "three")
	rig.Check(t, member.CommitRecords(bounded(t), poll(t, member, 1)...))
	member.Close()

	last := c.Broker(1)
	c.Broker(2).Kill()
	c.Broker(3).Kill()
	awaitISR(t, last, "strict", 1)
	rig.Eventually(t, "a refusal", func() error {
		_, err := produce(last.Addr(), "strict", 0, batchOf("refused"))
		if errors.Is(err, kerr.NotEnoughReplicas) {
			return nil
		}
		if err == nil {
			t.Fatal("a write was acknowledged by one replica")
		}
		return err
	})
	write(t, connect(t, c), "lax", 0, "one")
	equal(t, "a group on the last broker", valuesOf(poll(t, join(t, c, "g", "lax"), 1)), []string{"one"})

	c.Broker(2).Restart()
	write(t, connect(t, c), "strict", 0, "two")
	equal(t, "once a broker is back", valuesOf(read(t, c, "strict", 0, 1)), []string{"two"})
}

func TestFollowerBehindTheLogStartBeginsAgain(t *testing.T) {
	c := start(t, 3)
	c.CreateTopic("t", 1, smallSegments)
	client := connect(t, c, uncompressed())
	want := numbered(quarterSegment, 40)
	write(t, client, "t", 0, want[:5]...)
	behind, _ := others(c, c.Leader("t", 0))
	behind.Stop()
	write(t, client, "t", 0, want[5:]...)
	deleteRecords(t, client, "t", 30)

	behind.Restart()
	c.MoveLeader("t", 0, behind)
	if first, end := span(t, client, "t", 0); first != 30 || end != 40 {
		t.Errorf("its log runs from %d to %d", first, end)
	}
	equal(t, "its records", valuesOf(read(t, c, "t", 0, 10)), want[30:])
}

func TestStopRedirectsClientsBeforeItHangsUp(t *testing.T) {
	c := start(t, 3)
	c.CreateTopic("t", 1)
	leader := c.Leader("t", 0)
	awaitLeading(t, leader, "t", 0)
	request := fetchRequest("t", 0, 0)
	request.MinBytes, request.MaxWaitMillis = 1, int32(patience.Milliseconds())
	arrival, conn := c.StallNext(kmsg.Fetch), dial(t, leader.Addr())
	must(conn.Write(kmsg.NewRequestFormatter().AppendRequest(nil, request, 1)))(t)
	arrival.Wait()
	arrival.Release()

	leader.Stop()
	response := kmsg.FetchResponse{Version: request.Version}
	must(wire.ParseResponse(must(wire.ReadFrame(conn, 1<<20))(t).B, &response))(t)
	answer := response.Topics[0].Partitions[0]
	wantError(t, "the waiting fetch", kerr.ErrorForCode(answer.ErrorCode), kerr.NotLeaderForPartition)
}

func TestRollingRestartShowsClientsNoError(t *testing.T) {
	c := start(t, 3)
	c.CreateTopic("t", 3, "min.insync.replicas=2")
	l := startLoad(t, c, "t", 3)
	group := l.follow("g")
	for id := range int32(3) {
		b := c.Broker(id + 1)
		c.MoveLeader("t", 0, b)
		b.Stop()
		l.progress()
		b.Restart()
		awaitFullISRs(t, b, "t")
	}
	l.verify()
	group.awaitEnd()
}

func awaitFullISRs(t *testing.T, b *testkit.Broker, topic string) {
	t.Helper()
	rig.Eventually(t, "full ISRs", func() error {
		partitions, err := describe(b.Addr(), topic)
		for _, p := range partitions {
			if len(p.ISR) < len(p.Replicas) {
				return fmt.Errorf("partition %d has %v", p.Partition, p.ISR)
			}
		}
		return err
	})
}

func TestAnIsolatedLeaderNeverCallsItsSuccessorsOffsetsOutOfRange(t *testing.T) {
	c := start(t, 3)
	c.CreateTopic("orders", 1)
	bystander, _ := others(c, c.Controller())
	c.MoveLeader("orders", 0, bystander)
	_, err := fetch(bystander.Addr(), "orders", 0, 5)
	wantError(t, "a fetch past the end", err, kerr.OffsetOutOfRange)
	bystander.Isolate()
	_, err = fetch(bystander.Addr(), "orders", 0, 5)
	wantError(t, "the same from a leader that is cut off", err, kerr.NotLeaderForPartition)
}
