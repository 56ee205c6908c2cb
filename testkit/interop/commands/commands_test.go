//go:build integration

// Package commands runs the troupe binary's client commands against Kafka.
package commands

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

func TestCommandsWorkAgainstKafka(t *testing.T) {
	kafka := rig.StartKafka(t, rig.KafkaConfig{Settings: []string{"group.initial.rebalance.delay.ms=0", "offsets.topic.num.partitions=1"}})
	troupe := rig.TroupePath(t)
	squeeze := func(text string) string { return strings.Join(strings.Fields(text), " ") }
	// The records are stamped in 1970, so their age in seconds begins as the Unix time does.
	age := fmt.Sprint(time.Now().Unix())[:3]
	for _, step := range []struct{ command, input, want string }{
		{"topic create t --partitions 2 --replicas 1 --set retention.ms=-1", "", "Created topic t with 2 partitions"},
		{"produce t --json --partition 1", `{"value":"a","timestamp":1}` + "\n" + `{"value":"b","timestamp":1}`, ""},
		{"topic describe t", "", "1 1 1 1 - 0 0 2 77 B SETTING SET BY VALUE retention.ms topic -1"},
		{"topic list", "", "t 2 1 2 77 B ok"},
		{"consume t --until-end", "", "a b"},
		{"consume t --group g --max 1", "", "a"},
		{"group list", "", "g classic Empty 0 1 t"},
		{"group describe g", "", "t 0 - 0 0 0s - - - t 1 1 2 1"},
		{"group describe g --json", "", `"lag": 1, "lag_seconds": ` + age},
		{"group reset g --to-latest", "", "skip 1."},
		{"group delete g", "", "Deleted group g."},
		{"topic alter t --partitions 3 --reset retention.ms", "", "has 3 partitions"},
		{"cluster status --check", "", kafka.Bootstrap() + " - up"},
		{"cluster config --set log.retention.ms=7200000", "", "for the cluster"},
		{"cluster config retention", "", "log.retention.ms cluster 7200000 (2h)"},
		{"bench --records 100 --round-trips 3 --partitions 1", "", "send to receipt 3"},
		{"topic delete t", "", "Deleted topic t."},
	} {
		argv := append(append([]string{troupe}, strings.Fields(step.command)...), "-b", kafka.Bootstrap())
		rig.Eventually(t, step.command, func() error {
			// We retry only while a change is not yet visible. A command that fails ends the test at once.
			if out := rig.Output(t, step.input, argv...); !strings.Contains(squeeze(out), step.want) {
				return fmt.Errorf("it printed\n%swant %q", out, step.want)
			}
			return nil
		})
	}
}
