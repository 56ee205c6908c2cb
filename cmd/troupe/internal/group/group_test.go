package group_test

import (
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/cli"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/clitest"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/group"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/records"
	"github.com/troupe-mq/troupe/testkit"
)

// start gives a topic t whose records are 4, 3, 2 and 1 hours old.
func start(t *testing.T) clitest.Shell {
	t.Parallel()
	sh := clitest.New(t, testkit.NewCluster(t).Bootstrap(), group.Command, records.ProduceCommand, records.ConsumeCommand)
	var lines string
	for hours := 4; hours > 0; hours-- {
		lines += fmt.Sprintf(`{"value":%d,"timestamp":%d}`+"\n", hours, time.Now().Add(-time.Duration(hours)*time.Hour).UnixMilli())
	}
	sh.Input(lines).OK("produce", "t", "--json")
	return sh
}

func TestDescribeResetAndDelete(t *testing.T) {
	sh := start(t)
	sh.Fails(cli.ExitFailure, `there is no group "g"`, "group", "describe", "g")
	sh.OK("consume", "t", "-g", "g", "--max", "1")
	sh.Shows("g classic Empty 0 3 t", "group", "list")
	var d struct {
		Reason     string `json:"rebalance_reason"`
		Partitions []struct {
			Lag         int
			Seconds     float64   `json:"lag_seconds"`
			CommittedAt time.Time `json:"committed_at"`
		}
	}
	sh.JSON(&d, "group", "describe", "g")
	if p := d.Partitions[0]; p.Lag != 3 || math.Round(p.Seconds/3600) != 3 || time.Since(p.CommittedAt) > time.Hour || d.Reason == "" {
		t.Errorf("got %+v", d)
	}

	sh.Shows("t 0 1 4 3 Nothing was changed", "group", "reset", "g", "--to-latest", "--dry-run")
	sh.Terminal("n\n").Fails(cli.ExitFailure, "read 1 record again", "group", "reset", "g", "--to-earliest")
	sh.Shows("t 0 1 2 1 Reset", "group", "reset", "g", "--to-time", "150m")
	sh.Shows("t 0 2 4 2 Reset", "group", "reset", "g", "--shift-by", fmt.Sprint(int64(math.MaxInt64)))
	sh.Shows("t 0 4 3 -1 Reset", "group", "reset", "g", "--to-offset", "3")
	sh.Fails(cli.ExitUsage, "names no topic", "group", "reset", "g", "--topic", "", "--to-latest")
	sh.Fails(cli.ExitUsage, "must be an age", "group", "reset", "g", "--to-time", "0")
	sh.Fails(cli.ExitUsage, "say where to", "group", "reset", "g", "--to-latest=false")
	sh.Fails(cli.ExitUsage, "cannot be used together", "group", "reset", "g", "--to-latest", "--shift-by", "1")

	member := sh.Start("consume", "t", "-g", "g")
	member.Await("1\n")
	sh.Shows("t 0 4 4 0 0s", "group", "describe", "g")
	sh.Shows("troupe-cli 127.0.0.1 1", "group", "describe", "g")
	sh.Fails(cli.ExitFailure, "stop its consumers first", "group", "reset", "g", "--to-earliest")
	sh.Fails(cli.ExitFailure, "stop its consumers first", "group", "delete", "g")
	member.Interrupt()
	sh.Prints("Deleted group g.\n", "group", "delete", "--group", "g")
	sh.Prints("[]\n", "group", "list", "--json")
}

func TestDescribeNamesTheTransactionThatHoldsItUp(t *testing.T) {
	sh, ctx := start(t), t.Context()
	sh.OK("group", "reset", "g", "--topic", "t", "--to-latest")
	producer, err := client.NewProducer(sh.Client(), client.ProducerConfig[string, string]{TransactionalID: "till", TransactionTimeout: 10 * time.Minute})
	sh.Check(err)
	sh.Check(producer.Begin(ctx))
	_, err = producer.Send(ctx, client.Record[string, string]{Topic: "t"})
	sh.Check(err)
	sh.Check(producer.SendOffsets(ctx, client.Membership{Group: "g"}, map[client.TopicPartition]client.Offset{{Topic: "t"}: {Next: 5}}))
	sh.Shows("Transaction till (producer", "group", "describe", "g")
	sh.Shows("wait for it in t-0. It holds the group's next commit for t-0", "group", "describe", "g")

	// All that is then left to read is the transaction's marker, which has no age.
	sh.Check(producer.Commit(ctx))
	sh.Shows("t 0 5 6 1 0s", "group", "describe", "g")
	sh.Shows(`"transactions": []`, "group", "describe", "g", "--json")
}
