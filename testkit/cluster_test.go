package testkit_test

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"runtime"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/goleak"

	"github.com/troupe-mq/troupe/testkit"
	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// ask sends a Metadata request to one broker and gives the topic's error.
func ask(b *testkit.Broker, topic string) error {
	response, err := rig.Request(b.Addr(), &kmsg.MetadataRequest{Version: 9, Topics: []kmsg.MetadataRequestTopic{{Topic: &topic}}})
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(response.(*kmsg.MetadataResponse).Topics[0].ErrorCode)
}

func TestCleanupLeavesNothingBehind(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	var addrs []string
	t.Run("a cluster left in a mess", func(t *testing.T) {
		c := testkit.NewCluster(t, testkit.Brokers(3))
		addrs = c.Addrs()
		c.CreateTopic("t", 3)
		c.Broker(1).Kill()
		c.Broker(2).Isolate()
		stall := c.StallNext(kmsg.Metadata)
		b := c.Broker(3)
		go func() { _ = ask(b, "t") }()
		stall.Wait()
	})
	for _, addr := range addrs {
		if conn, err := net.Dial("tcp", addr); err == nil {
			t.Errorf("%s still accepts connections", addr)
			rig.Check(t, conn.Close())
		}
	}
}

func TestTrapsCatchOneRequestEachInOrder(t *testing.T) {
	c := testkit.NewCluster(t)
	c.CreateTopic("t", 1)
	b := c.Broker(1)
	c.FailNext(kmsg.Produce, kerr.CorruptMessage)
	c.FailNext(kmsg.Metadata, kerr.KafkaStorageError).Release()
	c.FailNext(kmsg.Metadata, kerr.LeaderNotAvailable)
	stall := c.StallNext(kmsg.Metadata)
	c.FailNext(kmsg.Metadata, kerr.TopicAuthorizationFailed)

	if err := ask(b, "t"); !errors.Is(err, kerr.LeaderNotAvailable) {
		t.Errorf("the first: %v", err)
	}
	stalled := make(chan error, 1)
	go func() { stalled <- ask(b, "t") }()
	stall.Wait()
	if err := ask(b, "t"); !errors.Is(err, kerr.TopicAuthorizationFailed) {
		t.Errorf("the third: %v", err)
	}
	if err := ask(b, "t"); err != nil || len(stalled) > 0 {
		t.Errorf("the fourth: %v, and %d answers to the stalled one", err, len(stalled))
	}
	stall.Release()
	stall.Release()
	rig.Check(t, <-stalled)
}

func TestMoveLeaderToABrokerWithNoReplica(t *testing.T) {
	c := testkit.NewCluster(t, testkit.Brokers(2), testkit.Setting("default.replication.factor", "1"))
	c.CreateTopic("t", 1)
	client, err := kgo.NewClient(kgo.SeedBrokers(c.Addrs()...))
	rig.Check(t, err)
	defer client.Close()
	rig.Check(t, client.ProduceSync(t.Context(), &kgo.Record{Topic: "t"}).FirstErr())

	from := c.Leader("t", 0)
	to := c.Broker(3 - from.ID())
	c.MoveLeader("t", 0, to)
	from.Kill()
	if got := c.Leader("t", 0); got != to {
		t.Errorf("broker %d leads, want %d", got.ID(), to.ID())
	}
}

func TestIsolatedControllerIsReplaced(t *testing.T) {
	c := testkit.NewCluster(t, testkit.Brokers(3), testkit.Setting("broker.session.timeout.ms", "600"))
	c.CreateTopic("t", 1)
	old := c.Controller()
	c.MoveLeader("t", 0, old)
	old.Isolate()
	if c.Controller() == old || c.Leader("t", 0) == old {
		t.Fatal("the isolated broker is still in charge")
	}
	rig.Check(t, ask(old, "t"))
	old.Reconnect()
	c.MoveLeader("t", 0, old)
}

// failingTest is a test that is expected to fail.
type failingTest struct {
	*testing.T
	reason string
}

func (d *failingTest) Fatalf(format string, args ...any) {
	d.reason = fmt.Sprintf(format, args...)
	runtime.Goexit()
}

func TestMistakesFailTheTestClearly(t *testing.T) {
	for want, mistake := range map[string]func(testkit.TB){
		"at least one broker":             func(t testkit.TB) { testkit.NewCluster(t, testkit.Brokers(0)) },
		"the nearest is num.partitions":   func(t testkit.TB) { testkit.NewCluster(t, testkit.Setting("num.partition", "2")) },
		"there is no broker 2":            func(t testkit.TB) { testkit.NewCluster(t).Broker(2) },
		"INVALID_TOPIC_EXCEPTION":         func(t testkit.TB) { testkit.NewCluster(t).CreateTopic("a/b", 1) },
		"is not KEY=VALUE":                func(t testkit.TB) { testkit.NewCluster(t).CreateTopic("t", 1, "compact") },
		"has no replica of t-0":           func(t testkit.TB) { testkit.NewCluster(t).Broker(1).PanicReplica("t", 0) },
		"serves no LeaderAndISR request ": func(t testkit.TB) { testkit.NewCluster(t).StallNext(kmsg.LeaderAndISR) },
	} {
		d, done := &failingTest{T: t}, make(chan struct{})
		go func() {
			defer close(done)
			mistake(d)
		}()
		<-done
		if !strings.Contains(d.reason, want) {
			t.Errorf("got %q, want %q", d.reason, want)
		}
	}
}

// BenchmarkNewCluster times a cluster from nothing to ready. The cleanup is not timed.
func BenchmarkNewCluster(b *testing.B) {
	for _, brokers := range []int{1, 3} {
		b.Run(fmt.Sprintf("brokers=%d", brokers), func(b *testing.B) {
			for b.Loop() {
				t := new(exampleTest)
				testkit.NewCluster(t, testkit.Brokers(brokers), testkit.Logger(slog.New(slog.DiscardHandler)))
				b.StopTimer()
				t.end()
				b.StartTimer()
			}
		})
	}
}
