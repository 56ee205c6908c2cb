//go:build integration

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

// These tests follow docs/operations.md and docs/recovery.md step by step, with the tools that it names.

func startWithRecords(t *testing.T, want []string) *rig.Cluster {
	t.Parallel()
	c := rig.StartTroupe(t, rig.TroupeConfig{Brokers: 3, Settings: []string{"min.insync.replicas=2"}})
	c.CreateTopic("t", 1, 3)
	write(t, connect(t, c), "t", 0, want...)
	return c
}

func tool(t *testing.T, b *rig.Broker, class string, args ...string) string {
	return rig.Output(t, "", rig.Tool(t, class, append(args, "--bootstrap-server", b.Addr)...)...)
}

func awaitDescribed(t *testing.T, b *rig.Broker, what string, done func(replicas, isr int, leader int32) bool) {
	t.Helper()
	rig.Eventually(t, what, func() error {
		partitions, err := describe(b.Addr, "t")
		if err == nil && !done(len(partitions[0].Replicas), len(partitions[0].ISR), partitions[0].Leader) {
			err = fmt.Errorf("it is %+v", partitions[0])
		}
		return err
	})
}

func TestWholeClusterFromOneBrokersBackup(t *testing.T) {
	want := numbered("saved", 10)
	c := startWithRecords(t, want)
	member := join(t, c, "g", "t")
	rig.Check(t, member.CommitRecords(bounded(t), poll(t, member, 10)[3]))
	member.Close()

	saved, backup := c.Broker(2), filepath.Join(t.TempDir(), "backup")
	rig.Check(t, saved.Stop())
	rig.Check(t, os.CopyFS(backup, os.DirFS(saved.Dir)))
	saved.Start()
	write(t, connect(t, c), "t", 0, "after the backup")

	for _, b := range c.Brokers {
		b.Kill()
		b.Wipe()
	}
	rig.Output(t, "", rig.ConsulPath(t), "kv", "delete", "-http-addr", c.Consul.Addr, "-recurse", "troupe/troupe/")
	rig.Check(t, os.CopyFS(saved.Dir, os.DirFS(backup)))
	saved.Launch()
	restore := []string{rig.TroupePath(t), "cluster", "restore", "--consul", c.Consul.Addr}
	if _, refusal, err := rig.Exec("", restore...); err == nil || !strings.Contains(refusal, "--force") {
		t.Fatalf("without --force: %q, %v", refusal, err)
	}
	rig.Output(t, "", append(restore, "--force")...)
	c.Start()
	rig.Output(t, "", rig.TroupePath(t), "cluster", "elect", "--unclean", "--all", "-b", saved.Addr)

	awaitDescribed(t, saved, "three copies", func(_, isr int, _ int32) bool { return isr == 3 })
	write(t, connect(t, c), "t", 0, "after the restore")
	want = append(want, "after the restore")
	equal(t, "the log", valuesOf(read(t, c, "t", 0, len(want))), want)
	equal(t, "the group", valuesOf(poll(t, join(t, c, "g", "t"), 7)), want[4:])
}

func TestRetiringANodeID(t *testing.T) {
	want := numbered("v", 10)
	c := startWithRecords(t, want)
	first := c.Broker(1)
	moves := filepath.Join(t.TempDir(), "moves.json")
	rig.Check(t, os.WriteFile(moves, []byte(`{"version":1,"partitions":[{"topic":"t","partition":0,"replicas":[1,2]}]}`), 0o600))
	tool(t, first, "reassign.ReassignPartitionsCommand", "--reassignment-json-file", moves, "--execute")
	awaitDescribed(t, first, "the move", func(replicas, _ int, _ int32) bool { return replicas == 2 })
	rig.Check(t, c.Broker(3).Stop())
	tool(t, first, "ClusterTool", "unregister", "--id", "3")

	// With two brokers left, a new topic's default replication factor is two.
	if made := must(admin(t, c).CreateTopic(bounded(t), 1, -1, nil, "new"))(t); made.ReplicationFactor != 2 {
		t.Errorf("a new topic has %d replicas", made.ReplicationFactor)
	}
	if left := tool(t, first, "TopicCommand", "--describe", "--under-replicated-partitions"); strings.TrimSpace(left) != "" {
		t.Errorf("under-replicated: %s", left)
	}
	equal(t, "the log", valuesOf(read(t, c, "t", 0, len(want))), want)
}

func TestForcingAnElection(t *testing.T) {
	want := numbered("v", 10)
	c := startWithRecords(t, want)
	stale := c.Broker(1)
	rig.Check(t, stale.Stop())
	write(t, connect(t, c), "t", 0, "lost")
	c.Broker(2).Kill()
	c.Broker(3).Kill()
	stale.Start()
	awaitDescribed(t, stale, "no leader", func(_, _ int, leader int32) bool { return leader == -1 })
	if listed := tool(t, stale, "TopicCommand", "--describe", "--unavailable-partitions"); !strings.Contains(listed, "Topic: t") {
		t.Errorf("unavailable: %q", listed)
	}

	tool(t, stale, "LeaderElectionCommand", "--election-type", "unclean", "--topic", "t", "--partition", "0")
	stale.AwaitLog("possible data loss")
	c.Start()
	write(t, connect(t, c), "t", 0, "forced")
	equal(t, "the log", valuesOf(read(t, c, "t", 0, 11)), append(want, "forced"))
}
