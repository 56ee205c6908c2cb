package topic_test

import (
	"strings"
	"testing"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/cli"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/clitest"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/records"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/topic"
	"github.com/troupe-mq/troupe/testkit"
)

func TestLifeOfATopic(t *testing.T) {
	t.Parallel()
	sh := clitest.New(t, testkit.NewCluster(t).Bootstrap(), topic.Command, records.ProduceCommand)
	sh.Prints("[]\n", "topic", "list", "--json")
	sh.Prints("Created topic t with 2 partitions and 1 replica of each.\n",
		"topic", "create", "--topic", "t", "--partitions", "2", "--replication-factor", "1", "--config", "retention.ms=3600000")
	sh.Fails(cli.ExitFailure, "already exists", "topic", "create", "t")
	sh.Shows("already exists, with 2 partitions", "topic", "create", "t", "--partitions", "9", "--if-not-exists")
	sh.Fails(cli.ExitUsage, "--partitions must be at least 1", "topic", "create", "u", "--partitions", "-1")

	sh.Input("hello").OK("produce", "t", "--partition", "1")
	sh.Shows("t 2 1 1 73 B ok", "topic", "list")
	sh.Shows("1 1 1 1 - 0 0 1 73 B SETTING SET BY VALUE retention.ms topic 3600000 (1h)", "topic", "describe", "t")

	sh.Fails(cli.ExitFailure, "cannot be removed", "topic", "alter", "t", "--partitions", "1")
	sh.Terminal("n\n").Fails(cli.ExitFailure, "Grow t from 2 to 4", "topic", "alter", "t", "--partitions", "4")
	sh.Terminal("n\n").Fails(cli.ExitFailure, "Change retention.ms for topic t?", "topic", "alter", "t", "--set", "retention.ms=1")
	sh.Terminal("n\n").Fails(cli.ExitFailure, "Delete topic t (2 partitions, 1 record)?", "topic", "delete", "t")
	sh.OK("topic", "alter", "t", "--partitions", "3", "--reset", "retention.ms", "--set", "cleanup.policy=compact,delete")
	sh.Shows("2 1 1 1 - 0 0 0 0 B SETTING SET BY VALUE cleanup.policy topic compact,delete", "topic", "describe", "t")

	sh.Fails(cli.ExitFailure, `there is no topic "u"`, "topic", "delete", "t", "u")
	sh.Prints("t\n", "topic", "list", "-q", "t*")
	sh.Terminal("y\n").Prints("Deleted topic t.\n", "topic", "delete", "t", "t")
	sh.Shows("[]", "topic", "list", "--json")
}

func TestDescribeShowsAReplicaFallingBehind(t *testing.T) {
	t.Parallel()
	cluster := testkit.NewCluster(t, testkit.Brokers(2), testkit.Setting("replica.lag.time.max.ms", "500"), testkit.Setting("replica.fetch.wait.max.ms", "100"),
		testkit.Setting("broker.session.timeout.ms", "600000"))
	sh := clitest.New(t, cluster.Bootstrap(), topic.Command, records.ProduceCommand)
	leader := cluster.Controller()
	follower := cluster.Broker(3 - leader.ID())
	sh.Check(sh.Client().Admin().CreateTopic(t.Context(), client.TopicSpec{Name: "t", Assignment: [][]int32{{leader.ID(), follower.ID()}}}))
	ids := strings.NewReplacer("L", string('0'+leader.ID()), "F", string('0'+follower.ID()))
	sh.Input("a\n").OK("produce", "t")
	sh.Shows(ids.Replace("0 L L,F L,F - 0,0 0 1"), "topic", "describe", "t")

	follower.Isolate()
	sh = sh.Env("TROUPE_BOOTSTRAP_SERVER=" + leader.Addr())
	sh.Input("b\nc\nd\n").OK("produce", "t", "--acks", "1")
	sh.Shows(ids.Replace("0 L L,F L F 0,3 0 4"), "topic", "describe", "t")
	follower.Reconnect()
	sh.Shows(ids.Replace("0 L L,F L,F - 0,0 0 4"), "topic", "describe", "t")
}
