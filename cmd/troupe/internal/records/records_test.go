package records_test

import (
	"io"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/cli"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/clitest"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/records"
	"github.com/troupe-mq/troupe/testkit"
)

func start(t *testing.T) (*testkit.Cluster, clitest.Shell) {
	t.Parallel()
	cluster := testkit.NewCluster(t)
	return cluster, clitest.New(t, cluster.Bootstrap(), records.ProduceCommand, records.ConsumeCommand)
}

func TestProduceAndConsume(t *testing.T) {
	_, sh := start(t)
	sh.Input("a\t1\r\n\r\nb\t2\t\x1b").OK("produce", "--topic", "t", "-K", `\t`, "-H", "from=till", "--compression", "zstd")
	sh.Input(`{"id":7,"n":3}`).OK("produce", "t", "--key-field", "id")
	sh.Input(`{"value":null,"timestamp":"2020-01-01T00:00:00Z"}`).OK("produce", "t", "--json", "--key", "a")

	sh.Prints("a=1\nb=2\t\x1b\n7={\"id\":7,\"n\":3}\na=\n", "consume", "t", "-e", "-K", "=")
	sh.Prints("1\n", "consume", "t", "--from-beginning", "--max-messages", "1")
	sh.Prints("1\n", "consume", "t", "--since", "1h", "--max", "1")
	sh.Prints("", "consume", "t", "--since", "2999-01-01", "--until-end")
	sh.Terminal("").Prints("2\\t\\x1b\n", "consume", "t", "--offset", "1", "--max", "1")
	sh.Prints(`{"topic":"t","partition":0,"offset":3,"timestamp":"2020-01-01T00:00:00.000Z","key":"a","value":null,"headers":[]}`+"\n", "consume", "t", "-o", "-1", "-e", "--json")

	all := sh.OK("consume", "t", "-e", "--json")
	sh.Input(all).OK("produce", "copy", "--json")
	sh.Prints(strings.ReplaceAll(all, `"topic":"t"`, `"topic":"copy"`), "consume", "copy", "-e", "--json")
	if !strings.Contains(all, `"headers":[{"key":"from","value":"till"}]`) {
		t.Errorf("the header is missing from %s", all)
	}

	sh.Fails(cli.ExitFailure, "the topic ends at 4", "consume", "t", "--offset", "5")
	sh.Fails(cli.ExitFailure, "has no partition 1", "consume", "t", "--partition", "1")
	sh.Fails(cli.ExitUsage, "troupe group reset", "consume", "t", "--group", "g", "--offset", "0")
	sh.Fails(cli.ExitUsage, "--max must be at least 1", "consume", "t", "--max", "0")
}

func TestProduceSaysHowFarItGot(t *testing.T) {
	cluster, sh := start(t)
	cluster.CreateTopic("t", 1, "max.message.bytes=1000")
	sh.Input("a=1\nb=2\nc\nd=4\n").Fails(cli.ExitFailure, `line 3: it has no "=" to end its key (wrote 2 records, up to line 2)`, "produce", "t", "-K", "=")
	sh.Input("3\n"+strings.Repeat("x", 2000)).Fails(cli.ExitFailure, "line 2: a record of 2.0 kB is more than the topic takes", "produce", "t")
	sh.Input("a\x00\n\x00").Fails(cli.ExitFailure, "line 1 has a NUL byte", "produce", "t")
	sh.Prints("1\n2\n3\n", "consume", "t", "-e")
}

func TestLinesFlowUntilInterrupted(t *testing.T) {
	cluster, sh := start(t)
	cluster.CreateTopic("t", 1)
	input, typing := io.Pipe()
	defer typing.Close() //nolint:errcheck // A pipe closes without fail.
	producing, consuming := sh.Pipe(input).Start("produce", "t"), sh.Start("consume", "t", "--group", "g")
	if _, err := io.WriteString(typing, "hello\n"); err != nil {
		t.Fatal(err)
	}
	consuming.Await("hello\n")
	if r := consuming.Interrupt(); r.Code != cli.ExitOK {
		t.Errorf("consume: %+v", r)
	}
	if r := producing.Interrupt(); r.Code != cli.ExitFailure || !strings.Contains(r.Stderr, "interrupted (wrote 1 record") {
		t.Errorf("produce: %+v", r)
	}
	sh.Prints("", "consume", "t", "--group", "g", "-e")
}

func TestConsumeReadsPartitionsThatAreAdded(t *testing.T) {
	_, sh := start(t)
	sh.Input("old").OK("produce", "t")
	consuming := sh.Start("consume", "t", "--from-beginning", "--max", "2")
	consuming.Await("old\n")
	sh.Check(sh.Client().Admin().GrowTopic(t.Context(), "t", 3))
	sh.Input("new").OK("produce", "t", "--partition", "2")
	if r := consuming.Wait(); r.Code != cli.ExitOK || r.Stdout != "old\nnew\n" {
		t.Errorf("got %+v", r)
	}
}

func TestUntilEndGivesUpOnABrokerThatStalls(t *testing.T) {
	cluster, sh := start(t)
	sh.Input("1").OK("produce", "t")
	defer cluster.StallNext(kmsg.Fetch).Release()
	sh.Fails(cli.ExitFailure, "gave up after 300ms (--timeout)", "consume", "t", "-e", "--timeout", "300ms")
}

type fullDisk struct{}

func (fullDisk) Write([]byte) (int, error) { return 0, io.ErrShortWrite }

func TestGroupCommitsOnlyWhatWasPrinted(t *testing.T) {
	_, sh := start(t)
	sh.Input("1\n2\n3\n4\n5\n").OK("produce", "t")
	sh.Prints("1\n2\n", "consume", "t", "-g", "g", "--max", "2")
	sh.Redirect(fullDisk{}).Fails(cli.ExitFailure, "short write", "consume", "t", "-g", "g")
	sh.Prints("3\n4\n5\n", "consume", "t", "-g", "g", "-e")
}

// Other members learn only from its commit that a partition has been read to its end.
func TestUntilEndCommitsAnEndThatHadNothingToPrint(t *testing.T) {
	cluster, sh := start(t)
	cluster.CreateTopic("t", 1)
	c := sh.Client()
	producer, err := client.NewProducer(c, client.ProducerConfig[client.None, string]{TransactionalID: "x"})
	sh.Check(err)
	// The second send waits for the first transaction's marker.
	for range 2 {
		sh.Check(producer.Begin(t.Context()))
		_, err = producer.Send(t.Context(), client.Record[client.None, string]{Topic: "t", Value: "aborted"})
		sh.Check(err)
		sh.Check(producer.Abort(t.Context()))
	}
	sh.Prints("", "consume", "t", "-g", "g", "-e")
	offsets, err := c.Admin().GroupOffsets(t.Context(), "g")
	sh.Check(err)
	if offsets[client.TopicPartition{Topic: "t"}].Next < 2 {
		t.Errorf("the group is at %v", offsets)
	}
}

func TestUntilEndPassesMarkersAndStopsAtAnOpenTransaction(t *testing.T) {
	cluster, sh := start(t)
	cluster.CreateTopic("t", 1)
	producer, err := client.NewProducer(sh.Client(), client.ProducerConfig[client.None, string]{TransactionalID: "x"})
	sh.Check(err)
	for _, value := range []string{"committed", "aborted", "open"} {
		sh.Check(producer.Begin(t.Context()))
		_, err := producer.Send(t.Context(), client.Record[client.None, string]{Topic: "t", Value: value})
		sh.Check(err)
		switch value {
		case "committed":
			sh.Check(producer.Commit(t.Context()))
		case "aborted":
			sh.Check(producer.Abort(t.Context()))
		}
	}
	if r := sh.Run("consume", "t", "-e"); r.Code != cli.ExitOK || r.Stdout != "committed\n" || !strings.Contains(r.Stderr, "open transaction") {
		t.Errorf("got %+v", r)
	}
	sh.Prints("committed\naborted\nopen\n", "consume", "t", "-e", "--uncommitted")
}
