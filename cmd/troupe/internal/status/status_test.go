package status_test

import (
	"fmt"
	"testing"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/cli"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/clitest"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/status"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/topic"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/testkit"
)

func TestStatusFollowsABrokerDownAndUp(t *testing.T) {
	t.Parallel()
	cluster := testkit.NewCluster(t, testkit.Brokers(2))
	sh := clitest.New(t, cluster.Bootstrap(), status.Command, topic.Command)
	sh.Check(sh.Client().Admin().CreateTopic(t.Context(), client.TopicSpec{Name: "both", Assignment: [][]int32{{1, 2}}}))
	sh.Check(sh.Client().Admin().CreateTopic(t.Context(), client.TopicSpec{Name: "one", Assignment: [][]int32{{2}}}))
	sh.Shows("Health ok Failover possible", "status", "--check")
	sh.Shows(fmt.Sprint("Feature level ", metadata.SupportedLevel, " Topics"), "status")
	sh.Shows("Topics 2, with 2 partitions", "status", "--check")
	sh.Shows("would go offline or refuse acks=all while a broker restarts", "status", "--check")

	cluster.Broker(2).Stop()
	sh.Shows("Health 1 partition offline, 1 partition under-replicated, broker 2 down, no other broker can take over Failover NOT POSSIBLE", "status")
	sh.Shows(cluster.Broker(2).Addr()+" - down 0 2 - -", "status")
	sh.Shows("one-0: All its records are known to be only on broker 2. Start broker 2.", "status")
	sh.Fails(cli.ExitFailure, "not healthy", "status", "--check")
	sh.Shows("both 1 2 0 0 B 1 under-replicated one 1 1 - - 1 offline", "topic", "list")
	sh.Shows("0 none 2 - 2(down) ? - - -", "topic", "describe", "one")

	cluster.Broker(2).Restart()
	sh.Shows("Health ok", "status", "--check")
}

func TestABrokerThatIsCutOffDoesNotVouchForTheCluster(t *testing.T) {
	t.Parallel()
	cluster := testkit.NewCluster(t, testkit.Brokers(3))
	cluster.CreateTopic("orders", 1)
	sh := clitest.New(t, cluster.Bootstrap(), status.Command)
	sh.Shows("Health ok Failover possible", "status", "--check")

	// Clients still reach it, and at first its metadata says that all is well.
	cut := cluster.Broker(cluster.Controller().ID()%3 + 1)
	cut.Isolate()
	sh.Fails(cli.ExitFailure, "not healthy", "status", "--check", "-b", cut.Addr())
	sh.Fails(cli.ExitFailure, "not healthy", "status", "--check", "-b", cluster.Controller().Addr())
	cut.Reconnect()
	sh.Shows("Health ok Failover possible", "status", "--check")
}

func TestAFullDiskIsNotHealthy(t *testing.T) {
	t.Parallel()
	sh := clitest.New(t, testkit.NewCluster(t).Bootstrap(), status.Command, status.ConfigCommand)
	sh.OK("config", "--set", "disk.reserve.bytes=1000000000000000000")
	sh.Shows("Health broker 1 full", "status")
	sh.Fails(cli.ExitFailure, "broker 1 full", "status", "--check")
	sh.OK("config", "--set", "disk.reserve.bytes=0")
	sh.Shows("Health ok Failover none, with a single broker", "status", "--check")
}

func TestConfig(t *testing.T) {
	t.Parallel()
	sh := clitest.New(t, testkit.NewCluster(t).Bootstrap(), status.ConfigCommand)
	sh.Prints("Set log.level to warn for the cluster.\n", "config", "--set", "log.level=warn")
	sh.Terminal("n\n").Fails(cli.ExitFailure, "Change log.cleanup.policy for the cluster?", "config", "--reset", "log.cleanup.policy")
	sh.Terminal("").OK("config", "--broker", "1", "--set", "log.level=error")
	sh.Shows("log.level broker error", "config", "level")
	sh.OK("config", "--broker", "1", "--reset", "log.level")
	sh.Shows("log.level cluster warn", "config")
	sh.Fails(cli.ExitFailure, "log.level", "config", "--set", "log.level=loud")
	sh.Fails(cli.ExitUsage, "write --set log.level=info", "config", "log.level=info")
	sh.Fails(cli.ExitFailure, "no setting has", "config", "nonsense")
}
