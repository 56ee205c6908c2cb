//go:build integration

package control

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/troupe-mq/troupe/cluster/consul"
	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

// startThree gives three brokers under load, each of which leads a partition.
func startThree(t *testing.T, config rig.ConsulConfig) (*rig.Cluster, *load) {
	cluster := rig.StartTroupe(t, rig.TroupeConfig{
		Brokers: 3, Consul: rig.StartConsul(t, config), Settings: []string{"leader.imbalance.check.interval.seconds=1"},
	})
	cluster.CreateTopic(topic, partitions, 3, "min.insync.replicas=2")
	return cluster, startLoad(t, cluster)
}

// roles gives the controller, as Consul's catalog names it, and another broker.
func roles(t *testing.T, cluster *rig.Cluster) (controller, other *rig.Broker) {
	t.Helper()
	health := consulClient(t, cluster.Consul).Health()
	rig.Eventually(t, "a controller", func() error {
		entries, _, err := health.Service(consul.ControllerService, "troupe", true, nil)
		if err != nil || len(entries) != 1 {
			return fmt.Errorf("%d controllers: %w", len(entries), err)
		}
		node, err := strconv.Atoi(entries[0].Service.Meta["node"])
		controller, other = cluster.Broker(int32(node)), cluster.Broker(int32(node%3+1))
		return err
	})
	return controller, other
}

// settle waits until all replicas are in sync and each partition is back with its first.
func settle(t *testing.T, cluster *rig.Cluster) {
	t.Helper()
	cluster.AwaitInSync(topic)
	for _, b := range cluster.Brokers {
		b.Await("the preferred leaders", func() error {
			state, err := b.Topic(topic)
			for _, p := range state.Partitions {
				if p.Leader != p.Replicas[0] || len(p.ISR) != len(p.Replicas) {
					return fmt.Errorf("partition %d has leader %d and ISR %v", p.Partition, p.Leader, p.ISR)
				}
			}
			return err
		})
	}
}

func leaders(t *testing.T, b *rig.Broker) (leaders []string) {
	state, err := b.Topic(topic)
	rig.Check(t, err)
	for _, p := range state.Partitions {
		leaders = append(leaders, fmt.Sprintf("%d in epoch %d", p.Leader, p.LeaderEpoch))
	}
	return leaders
}

func awaitAnyLog(t *testing.T, cluster *rig.Cluster, text string) {
	t.Helper()
	rig.Eventually(t, text, func() error {
		if !slices.ContainsFunc(cluster.Brokers, func(b *rig.Broker) bool { return strings.Contains(b.Log(), text) }) {
			return errors.New("no broker has logged it")
		}
		return nil
	})
}

func restore(t *testing.T, cluster *rig.Cluster, flags ...string) (output string, err error) {
	stdout, stderr, err := rig.Exec("", append([]string{rig.TroupePath(t), "cluster", "restore", "--consul", cluster.Consul.Addr}, flags...)...)
	return stdout + stderr, err
}

func mustRestore(t *testing.T, cluster *rig.Cluster, want string, flags ...string) {
	t.Helper()
	if output, err := restore(t, cluster, flags...); err != nil || !strings.Contains(output, want) {
		t.Fatalf("restore: %v: %s", err, output)
	}
}

func TestLosingABroker(t *testing.T) {
	t.Parallel()
	cluster, load := startThree(t, rig.ConsulConfig{})
	for _, fault := range []struct {
		name       string
		begin, end func(*rig.Broker)
	}{
		{"kill -9", (*rig.Broker).Kill, (*rig.Broker).Start},
		{"SIGSTOP", (*rig.Broker).Pause, (*rig.Broker).Resume},
		{"SIGTERM", func(b *rig.Broker) { rig.Check(t, b.Stop()) }, (*rig.Broker).Start},
		{"kill -9 and a restart at once", func(b *rig.Broker) { b.Kill(); b.Start() }, func(*rig.Broker) {}},
		{"a restart with an empty disk", func(b *rig.Broker) { b.Kill(); b.Wipe(); b.Start() }, func(*rig.Broker) {}},
	} {
		for _, role := range []string{"a leader", "the controller"} {
			victim, other := roles(t, cluster)
			if role == "a leader" {
				victim = other
			}
			fault.begin(victim)
			load.flows(fault.name + " of " + role)
			fault.end(victim)
			settle(t, cluster)
			load.flows("its return")
		}
	}
	load.verify()
}

func TestConsulOutageMovesNoLeader(t *testing.T) {
	t.Parallel()
	cluster, load := startThree(t, rig.ConsulConfig{Durable: true})
	before := leaders(t, cluster.Broker(1))
	cluster.Consul.Kill()
	for _, b := range cluster.Brokers {
		b.AwaitLog("cannot reach Consul at " + cluster.Consul.Addr)
	}
	load.flows("Consul's death")
	cluster.Consul.Start()
	cluster.CreateTopic("after-death", 1, 3)

	// A Consul that hangs goes unnoticed for some seconds, longer than its checks last.
	cluster.Consul.Pause()
	awaitAnyLog(t, cluster, "deadline exceeded")
	load.flows("Consul's pause")
	cluster.Consul.Resume()
	cluster.CreateTopic("after-pause", 1, 3)
	if after := leaders(t, cluster.Broker(1)); !slices.Equal(after, before) {
		t.Errorf("the leaders were %q and are %q", before, after)
	}
	load.verify()
}

func TestRestoreAfterConsulIsWiped(t *testing.T) {
	t.Parallel()
	cluster, load := startThree(t, rig.ConsulConfig{})
	mustRestore(t, cluster, "nothing to restore")
	wipe := func() {
		cluster.Consul.Kill()
		cluster.Consul.Start()
	}
	wipe()
	awaitAnyLog(t, cluster, "metadata is frozen")
	load.flows("the wipe")
	mustRestore(t, cluster, "as generation 1")
	cluster.CreateTopic("after", 1, 3)
	load.flows("the restore")

	rig.Check(t, cluster.Broker(3).Stop())
	wipe()
	if output, err := restore(t, cluster); err == nil || !strings.Contains(output, "brokers [3] did not answer") {
		t.Fatalf("restore without a broker: %v: %s", err, output)
	}
	mustRestore(t, cluster, "as generation 2", "--force")
	cluster.Start()
	settle(t, cluster)
	load.flows("the forced restore")
	load.verify()
}

func TestRestoreAfterConsulIsRolledBack(t *testing.T) {
	t.Parallel()
	cluster, load := startThree(t, rig.ConsulConfig{Durable: true})
	rollBack := backUp(t, cluster.Consul)
	controller, _ := roles(t, cluster)
	controller.Kill()
	cluster.Start()
	cluster.CreateTopic("newer", 1, 3)
	settle(t, cluster)
	rollBack()
	awaitAnyLog(t, cluster, "metadata is frozen")
	load.flows("the rollback")
	mustRestore(t, cluster, "topics: 2")
	cluster.CreateTopic("after", 1, 3)
	cluster.AwaitInSync("newer")
	load.flows("the restore")
	load.verify()
}

func TestSingleBrokerBecomesACluster(t *testing.T) {
	t.Parallel()
	lone := rig.StartTroupe(t, rig.TroupeConfig{})
	lone.CreateTopic(topic, partitions, -1)
	load := startLoad(t, lone)
	load.stop()
	first := lone.Broker(1)
	rig.Check(t, first.Stop())

	cluster := rig.NewTroupe(t, rig.TroupeConfig{Brokers: 3})
	cluster.Brokers[0], load.cluster = first, cluster
	first.UseConsul(cluster.Consul)
	first.Launch()
	first.AwaitLog("troupe cluster restore")
	mustRestore(t, cluster, "the copy of broker 1")
	cluster.Start().AwaitInSync(topic)
	rig.Check(t, first.Stop())
	load.verify()
}

func TestMistakesAtStartGetOneClearLine(t *testing.T) {
	t.Parallel()
	cluster := rig.StartTroupe(t, rig.TroupeConfig{Brokers: 2})
	foreign := rig.StartTroupe(t, rig.TroupeConfig{})
	rig.Check(t, foreign.Broker(1).Stop())
	twin := rig.NewTroupe(t, rig.TroupeConfig{Consul: cluster.Consul}).Broker(1)
	foreign.Broker(1).UseConsul(cluster.Consul)
	rig.Check(t, cluster.Broker(2).Stop())
	member := cluster.Broker(2).Command

	for want, command := range map[string][]string{
		"node ID 1 is in use by the broker at": twin.Command,
		"belongs to cluster":                   foreign.Broker(1).Command,
		"start the broker with --consul":       member[:slices.Index(member, "--consul")],
	} {
		_, stderr, err := rig.Exec("", command...)
		lines := strings.Split(strings.TrimSpace(stderr), "\n")
		if err == nil || !strings.Contains(lines[len(lines)-1], want) {
			t.Errorf("want %q, got %v:\n%s", want, err, stderr)
		}
	}
	cluster.Start().CreateTopic("unharmed", 1, 2)
}
