//go:build integration

package cluster

import (
	"slices"
	"strings"
	"testing"

	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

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
