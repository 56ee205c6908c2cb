//go:build integration && long

package cluster

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

// The brokers have the default settings, and a Java group reads along.
func TestBalancingTwoGigabytes(t *testing.T) {
	s := startSpare(t)
	first := &rig.Cluster{Brokers: s.Brokers[:3]}
	first.CreateTopic("steady", 6, 3, "min.insync.replicas=2")
	stop := filepath.Join(t.TempDir(), "stop")
	app := rig.NewProcess(t, "java", rig.Java(rig.CompileJava(t, "testdata/Steady.java"), "Steady", first.Bootstrap(), "steady", stop)...)
	app.Launch()
	app.AwaitLog("progress\n")

	if spread := joinAndDecommission(s, 2048*mib, 50*mib, 2*mib); spread > 30*time.Second {
		t.Errorf("a nearly empty topic took %v to be spread", spread)
	}
	rig.Check(t, os.WriteFile(stop, nil, 0o644))
	rig.Check(t, app.Wait())
	totals := regexp.MustCompile(`(?m)^sent (\d+), acknowledged (\d+), read (\d+), repeats 0, errors 0, rebalances 0$`).FindStringSubmatch(app.Log())
	if totals == nil || totals[1] != totals[2] || totals[1] != totals[3] {
		t.Fatal("the Java application saw an error, or not each record once")
	}
	t.Log(totals[0])
}

func TestBalancingKafka(t *testing.T) {
	s := &fixture{t, rig.NewKafka(t, rig.KafkaConfig{Nodes: 2}).Start()}
	s.CreateTopic("small", 8, 1)
	t.Log(s.troupe("decommission", "2"))
	for _, b := range s.Brokers {
		b.Await("broker 2 to be empty", func() error {
			state, err := b.Topic("small")
			for _, p := range state.Partitions {
				if slices.Contains(p.Replicas, 2) {
					return fmt.Errorf("it has partition %d", p.Partition)
				}
			}
			return err
		})
	}
	t.Log(s.troupe("balance", "--dry-run"), s.troupe("balance"))
	rig.Eventually(t, "an even spread", func() error { return s.even("small", 1) })
	t.Log(s.troupe("move", "small", "0", "--to", "2,1"), s.troupe("elect"))
	rig.Eventually(t, "broker 2 to lead", func() error {
		if s.leader("small", 0) != s.Broker(2) {
			return errors.New("another does")
		}
		return nil
	})
}

func TestBalancingWithKafkasThrottle(t *testing.T) {
	s := startSpare(t, "balancer.throttle.bytes.per.second=-1")
	s.Brokers = s.Brokers[:3]
	s.CreateTopic("lone", 1, 1)
	from := s.leader("lone", 0)
	for range 100 {
		rig.Check(t, write(from, "lone", -1, string(make([]byte, 50_000))))
	}
	to := s.other(from)
	plan := filepath.Join(t.TempDir(), "plan.json")
	rig.Check(t, os.WriteFile(plan, fmt.Appendf(nil, `{"version":1,"partitions":[{"topic":"lone","partition":0,"replicas":[%d]}]}`, to.ID), 0o644))
	tool := func(args ...string) string {
		return rig.Output(t, "", rig.Tool(t, "reassign.ReassignPartitionsCommand", append(args, "--bootstrap-server", s.Bootstrap(), "--reassignment-json-file", plan)...)...)
	}
	tool("--execute", "--throttle", "1000")
	if said, copied := tool("--verify"), s.bytes(to, "lone"); !strings.Contains(said, "still in progress") || copied > 1_000_000 {
		t.Fatalf("at 1,000 bytes a second, %d were copied: %s", copied, said)
	}
	tool("--execute", "--additional", "--throttle", "50000000")
	rig.Eventually(t, "the move to end", func() error {
		if said := tool("--verify"); !strings.Contains(said, "is completed") || !strings.Contains(said, "Clearing broker-level throttles") {
			return errors.New(said)
		}
		return nil
	})
}
