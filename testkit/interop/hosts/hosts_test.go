//go:build hosts && linux

package hosts

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/testkit/chaos/workload"
	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

// roles are the IDs of the hosts that run the controller and Consul's leader.
type roles struct{ controller, consulLeader int32 }

func (r roles) neither() int32 {
	return slices.DeleteFunc([]int32{1, 2, 3}, func(id int32) bool { return id == r.controller || id == r.consulLeader })[0]
}

func TestCutsLoseNothingAndWritesResume(t *testing.T) {
	if !isolate(t) {
		return
	}
	hosts := wire(t)
	cluster := setUp(t, hosts)
	load := workload.Start(t, cluster, workload.Config{Client: workload.Franz{}, Bootstrap: cluster.Addrs(), Seed: 1, Rate: 2000})

	for _, step := range []struct {
		name   string
		victim func(roles) int32
		cut    func(*host) (mend func())
	}{
		{"a whole host", roles.neither, (*host).cutOff},
		{"the controller's host", func(r roles) int32 { return r.controller }, (*host).cutOff},
		{"the controller's peer links", func(r roles) int32 { return r.controller }, (*host).cutPeers},
		{"the host of Consul's leader", func(r roles) int32 { return r.consulLeader }, (*host).cutOff},
	} {
		before := electPreferredLeaders(t, hosts, cluster)
		victim := hosts[step.victim(before)-1]
		load.AwaitProgress()
		load.LongestWrite()

		mend := step.cut(victim)
		cutAt := time.Now()
		t.Logf("%s: cut off %s: %s (controller: host%d, Consul's leader: host%d)",
			cutAt.Format("15:04:05.000"), step.name, victim.name, before.controller, before.consulLeader)
		awaitAbsence(t, cluster, victim)
		fenced := time.Since(cutAt)
		load.AwaitProgress()
		t.Logf("  it was fenced after %.1f s, and the longest write took %.1f s", fenced.Seconds(), load.LongestWrite().Seconds())

		mend()
		mended := time.Now()
		load.AwaitRecovery()
		t.Logf("  ISRs were full %.1f s after the mend, and the longest write meanwhile took %.1f s", time.Since(mended).Seconds(), load.LongestWrite().Seconds())
	}

	report := load.Audit()
	t.Logf("%d records sent, %d acknowledged, %d polled", report.Sent, report.Acknowledged, report.Polled)
	rig.Check(t, report.Err())
}

// electPreferredLeaders hands each partition back to its preferred leader, so that every host has
// some to lose, and waits until Consul is whole and the brokers agree on the controller.
func electPreferredLeaders(t *testing.T, hosts []*host, cluster *rig.Cluster) (r roles) {
	rig.Eventually(t, "a cluster at rest", func() error {
		for _, h := range hosts {
			peers, err := h.raftPeers()
			if err != nil {
				return err
			}
			leader := regexp.MustCompile(`host(\d) .* leader `).FindStringSubmatch(peers)
			if leader == nil {
				return errors.New("no server leads Consul")
			}
			r.consulLeader = int32(leader[1][0] - '0')
		}
		elect := kmsg.NewPtrElectLeadersRequest()
		elect.Version = 2
		if _, err := rig.Request(cluster.Broker(1).Addr, elect); err != nil {
			return err
		}
		for i, b := range cluster.Brokers {
			metadata, err := b.Metadata(workload.Topics()...)
			if err != nil {
				return err
			}
			if metadata.ControllerID < 1 || i > 0 && metadata.ControllerID != r.controller {
				return errors.New("the brokers disagree on the controller")
			}
			r.controller = metadata.ControllerID
			for _, topic := range metadata.Topics {
				for _, p := range topic.Partitions {
					if p.Leader != p.Replicas[0] {
						return fmt.Errorf("%s-%d is led by %d", *topic.Topic, p.Partition, p.Leader)
					}
				}
			}
		}
		return nil
	})
	return r
}

// awaitAbsence shows that the network cut has taken effect: the others put the victim in no ISR.
func awaitAbsence(t *testing.T, cluster *rig.Cluster, victim *host) {
	rig.Eventually(t, victim.name+" to leave every ISR", func() error {
		metadata, err := cluster.Broker(victim.id%3 + 1).Metadata(workload.Topics()...)
		if err != nil {
			return err
		}
		for _, topic := range metadata.Topics {
			for _, p := range topic.Partitions {
				if slices.Contains(p.ISR, victim.id) {
					return fmt.Errorf("%s-%d has ISR %v", *topic.Topic, p.Partition, p.ISR)
				}
			}
		}
		return nil
	})
}
