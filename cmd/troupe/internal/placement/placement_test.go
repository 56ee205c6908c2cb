package placement

import (
	"context"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/cli"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/clitest"
	"github.com/troupe-mq/troupe/messages/balance"
	"github.com/troupe-mq/troupe/testkit"
)

type fixture struct {
	*testkit.Cluster
	clitest.Shell
	t     *testing.T
	admin *client.Admin
}

// start gives three brokers, and three partitions with two replicas that are pinned to brokers 1 and 2.
func start(t *testing.T, options ...testkit.Option) fixture {
	t.Parallel()
	cluster := testkit.NewCluster(t, append(options, testkit.Brokers(3))...)
	c, err := client.New(client.Config{Brokers: cluster.Addrs()})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = c.Close(context.Background()) })
	f := fixture{cluster, clitest.New(t, cluster.Bootstrap(), Balance, Decommission, Move, Elect), t, c.Admin()}
	if err := f.admin.CreateTopic(t.Context(), client.TopicSpec{Name: "orders", Assignment: [][]int32{{1, 2}, {1, 2}, {1, 2}}}); err != nil {
		t.Fatal(err)
	}
	return f
}

func (f fixture) says(want string, args ...string) {
	f.t.Helper()
	if got := f.OK(args...); !strings.Contains(got, want) {
		f.t.Fatalf("%v printed\n%s\nwant %q in it", args, got, want)
	}
}

// expect checks how many replicas of orders each broker has, in sync.
func (f fixture) expect(want map[int32]int) {
	f.t.Helper()
	now, err := takeSnapshot(f.t.Context(), f.admin)
	got := map[int32]int{}
	for _, p := range now.Partitions {
		for _, id := range p.ISR {
			got[id]++
		}
	}
	if err != nil || !maps.Equal(got, want) {
		f.t.Fatalf("replicas in sync: %v, want %v (%v)", got, want, err)
	}
}

func TestBalanceMakesTheMovesWhenTheBalancerIsOff(t *testing.T) {
	f := start(t, testkit.Setting("balancer.enable", "false"))
	f.says("Nothing needs to move.\nPartitions pinned where they were put by hand: 3.", "balance", "--dry-run")
	f.Fails(cli.ExitFailure, `no topic "order"`, "balance", "--unpin", "order")
	if err := unpin(t.Context(), &cli.Session{Admin: f.admin}, []string{"orders"}); err != nil {
		t.Fatal(err)
	}

	var plan report
	f.JSON(&plan, "balance", "--dry-run")
	if third := plan.Brokers[2]; len(plan.Moves) < 2 || third.Replicas != 0 || third.PlannedReplicas != 2 || third.PlannedLeaders != 1 {
		t.Fatalf("the plan is %+v", plan)
	}
	f.expect(map[int32]int{1: 3, 2: 3})
	f.says("Nothing needs to move.", "balance")
	f.expect(map[int32]int{1: 2, 2: 2, 3: 2})
	leaders := []int32{f.Leader("orders", 0).ID(), f.Leader("orders", 1).ID(), f.Leader("orders", 2).ID()}
	slices.Sort(leaders)
	if !slices.Equal(leaders, []int32{1, 2, 3}) {
		t.Fatalf("the leaders are %v", leaders)
	}
}

func TestDecommissionAndUndo(t *testing.T) {
	f := start(t, testkit.Setting("balancer.interval.ms", "20"))
	f.Fails(cli.ExitFailure, "no broker 9", "decommission", "9")
	f.Fails(cli.ExitUsage, "BROKER must be a number", "decommission", "two")
	f.says("orders-0   1,2   1,3  decommission", "decommission", "2", "--dry-run")
	f.Terminal("n\n").Fails(cli.ExitFailure, "not confirmed", "decommission", "2")
	f.expect(map[int32]int{1: 3, 2: 3})

	f.says("Broker 2 holds no replica. Stop it", "decommission", "2")
	f.expect(map[int32]int{1: 3, 3: 3})
	f.Fails(cli.ExitFailure, "no other broker can take 3 of broker 1's replicas", "decommission", "1")
	f.Fails(cli.ExitFailure, "decommissioned", "move", "orders", "0", "--to", "2")

	f.says("may hold replicas", "decommission", "2", "--undo")
	f.OK("balance", "--unpin", "orders")
	f.expect(map[int32]int{1: 2, 2: 2, 3: 2})
}

func TestDecommissionRemovesABrokerThatIsDown(t *testing.T) {
	f := start(t, testkit.Setting("balancer.enable", "false"))
	f.Leader("orders", 0)
	f.Broker(2).Kill()
	f.says("was removed from the cluster", "decommission", "2")
	f.expect(map[int32]int{1: 3, 3: 3})
	f.Fails(cli.ExitFailure, "no broker 2", "decommission", "2")
}

func TestMove(t *testing.T) {
	f := start(t)
	f.Fails(cli.ExitUsage, "either --to or --cancel", "move", "orders", "0")
	f.Fails(cli.ExitFailure, "no partition 7", "move", "orders", "7", "--to", "1")
	f.Terminal("n\n").Fails(cli.ExitFailure, "not confirmed", "move", "orders", "0", "--to", "3")
	f.says("orders-0 is on brokers 3,1.", "move", "orders", "0", "--to", "3,1")
	if leader := f.Leader("orders", 0).ID(); leader != 3 {
		t.Fatalf("broker %d leads", leader)
	}

	f.Broker(3).Stop()
	f.Fails(cli.ExitFailure, "its new broker is down", "move", "orders", "1", "--to", "3,1", "--timeout", "1s")
	f.says("orders-1 stays on brokers 1,2.", "move", "orders", "1", "--cancel")
	f.expect(map[int32]int{1: 3, 2: 2})
}

func TestElect(t *testing.T) {
	f := start(t)
	f.Leader("orders", 0)
	f.says("No election is needed.", "elect")
	f.Fails(cli.ExitUsage, "needs a TOPIC and a PARTITION", "elect", "--unclean")
	if err := f.admin.Reassign(t.Context(), map[client.TopicPartition][]int32{{Topic: "orders", Partition: 1}: {2, 1}}); err != nil {
		t.Fatal(err)
	}
	f.Leader("orders", 1)
	var elections []election
	f.JSON(&elections, "elect", "orders")
	if !slices.Equal(elections, []election{{"orders", 1, 1, 2}}) {
		t.Fatalf("the elections are %+v", elections)
	}

	f.Broker(1).Stop()
	f.Fails(cli.ExitFailure, "orders-0", "elect")
	f.says("No election is needed.", "elect", "orders", "0", "--unclean")
}

func TestANewControllerCarriesOnWithThePlan(t *testing.T) {
	f := start(t, testkit.Setting("balancer.interval.ms", "20"), testkit.Setting("balancer.max.moves", "1"))
	if err := f.admin.CreateTopic(t.Context(), client.TopicSpec{Name: "wide", Assignment: slices.Repeat([][]int32{{1}}, 12)}); err != nil {
		t.Fatal(err)
	}
	if err := unpin(t.Context(), &cli.Session{Admin: f.admin}, []string{"orders", "wide"}); err != nil {
		t.Fatal(err)
	}
	err := poll(t.Context(), func() (bool, error) {
		now, err := takeSnapshot(t.Context(), f.admin)
		return slices.ContainsFunc(now.Partitions, func(p balance.Partition) bool { return holds(&p, 3) }), err
	})
	if err != nil {
		t.Fatal(err)
	}
	controller := f.Controller()
	controller.Kill()
	controller.Restart()
	f.OK("balance")
	var end report
	f.JSON(&end, "balance", "--dry-run")
	for _, b := range end.Brokers {
		if b.Replicas != 6 || b.Leaders != 5 {
			t.Fatalf("the brokers have %+v", end.Brokers)
		}
	}
}
