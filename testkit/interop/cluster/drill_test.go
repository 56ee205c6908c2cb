//go:build integration

package cluster

import (
	"fmt"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

// production is a running cluster with 200 records, and a backup of each broker at 100.
type production struct {
	*fixture
	backups map[int32]string
}

func startProduction(t *testing.T) *production {
	p := &production{startThree(t, "min.insync.replicas=2"), map[int32]string{}}
	p.CreateTopic(topic, 1, 3)
	p.writeNumbered(topic, 0, 100)
	for _, b := range p.Brokers {
		rig.Check(t, b.Stop())
		p.backups[b.ID] = p.backUp(b.Dir)
		p.Start().AwaitInSync(topic)
	}
	p.writeNumbered(topic, 100, 200)
	return p
}

// drill checks that a copy serves its own records and takes writes, deletes its topic, and
// checks that production has noticed nothing. It gives the copy's cluster ID.
func (p *production) drill(copies ...*rig.Broker) string {
	p.t.Helper()
	before, drill := p.state(), &fixture{p.t, &rig.Cluster{Brokers: copies}}
	drill.Start()
	drill.leader(topic, 0)
	metadata, err := copies[0].Metadata()
	rig.Check(p.t, err)
	for _, b := range metadata.Brokers {
		if address := fmt.Sprint(b.Host, ":", b.Port); !slices.Contains(drill.Addrs(), address) {
			p.t.Fatalf("the drill sends its clients to %s", address)
		}
	}
	drill.wantNumbered(topic, numbered(0, 100))
	drill.writeNumbered(topic, 100, 110)
	rig.Output(p.t, "", rig.TroupePath(p.t), "topic", "delete", topic, "--yes", "-b", copies[0].Addr)

	if diff := cmp.Diff(before, p.state(), cmp.Comparer(func(_, _ kmsg.Tags) bool { return true })); diff != "" {
		p.t.Errorf("production changed (-before +after):\n%s", diff)
	}
	p.wantEverywhere(200)
	p.awaitHealthy()
	return *metadata.ClusterID
}

func (p *production) wantOwnID(drill string) {
	p.t.Helper()
	metadata, err := p.other().Metadata()
	rig.Check(p.t, err)
	if *metadata.ClusterID == drill || p.logged("refused a connection") > 0 {
		p.t.Error("the drill has production's cluster ID, or has dialed it")
	}
}

// launchCopies starts backups on other ports, and waits until they ask for a restore.
func (p *production) launchCopies(consul *rig.Consul, cluster string, nodes ...int32) (copies []*rig.Broker, restore []string) {
	for _, id := range nodes {
		b := p.launchOn(p.backups[id], id, consul, "--cluster", cluster)
		b.Launch()
		copies = append(copies, b)
	}
	keys := consulClient(p.t, consul, "").KV()
	for _, b := range copies {
		b.Await("its node ID", func() error {
			pair, _, err := keys.Get(fmt.Sprint("troupe/", cluster, "/state/members/", b.ID), nil)
			if err == nil && pair == nil {
				err = fmt.Errorf("broker %d has not claimed it", b.ID)
			}
			return err
		})
	}
	return copies, []string{rig.TroupePath(p.t), "cluster", "restore", "--consul", consul.Addr, "--cluster", cluster}
}

func TestADrillWithAPlainRestoreIsHarmless(t *testing.T) {
	p := startProduction(t)
	for cluster, consul := range map[string]*rig.Consul{"troupe": rig.StartConsul(t, rig.ConsulConfig{}), "drill": p.Consul} {
		copies, restore := p.launchCopies(consul, cluster, 3)
		wantLastLine(t, restore, "did not answer", "--as-new")
		rig.Output(t, "", append(restore, "--force")...)
		// The backup was taken with its broker out of the ISR, and alone it is below the minimum.
		copies[0].AwaitReady()
		drill := &fixture{t, &rig.Cluster{Brokers: copies}}
		rig.Output(t, "", rig.TroupePath(t), "topic", "alter", topic, "--set", "min.insync.replicas=1", "-b", copies[0].Addr)
		drill.troupe("elect", topic, "0", "--unclean", "--yes")
		p.drill(copies...)
	}
}

func TestARestoreUnderAMistypedNameCannotReplaceTheClustersHistory(t *testing.T) {
	p := startProduction(t)
	stray := p.Broker(3)
	rig.Check(t, stray.Stop())
	p.backups[3] = stray.Dir
	copies, restore := p.launchCopies(p.Consul, "torupe", 3)
	rig.Output(t, "", append(restore, "--force")...)
	copies[0].AwaitReady()
	rig.Check(t, copies[0].Stop())
	p.writeNumbered(topic, 200, 300)

	p.backups[3] = copies[0].Dir
	copies, restore = p.launchCopies(p.Consul, "troupe", 3)
	restore = append(restore, "--force")
	wantLastLine(t, restore, "broker 3 has metadata from a restore that left out brokers [1 2]", "move their folders away")
	copies[0].Kill()
	rig.Output(t, "", restore...)
	p.putBack(t.TempDir(), stray.Dir)
	p.Start()
	p.wantEverywhere(300)
	p.awaitHealthy()
}

func TestADrillAsANewCluster(t *testing.T) {
	p := startProduction(t)
	wantLastLine(t, []string{rig.TroupePath(t), "cluster", "restore", "--as-new", "--consul", p.Consul.Addr}, "holds a running cluster")

	copies, restore := p.launchCopies(p.Consul, "drill", 1, 3)
	rig.Check(t, lacking(rig.Output(t, "", append(restore, "--as-new")...), "Made cluster", "Brokers [2] are no part of it"))
	// The copies stay the new cluster's across a restart, and no later one joins it.
	for _, b := range copies {
		b.AwaitReady()
	}
	copies[0].Kill()
	wantLastLine(t, p.launchOn(p.backups[2], 2, p.Consul, "--cluster", "drill").Command, "belongs to cluster")
	p.wantOwnID(p.drill(copies...))
}

func TestAMembersBackupOpensAsALoneBroker(t *testing.T) {
	p := startProduction(t)
	lone := p.launchOn(p.backups[2], 2, nil)
	wantLastLine(t, lone.Command, "restore --as-new --data-dir")
	restore := []string{rig.TroupePath(t), "cluster", "restore", "--as-new", "--data-dir"}
	wantLastLine(t, append(restore, p.Broker(2).Dir), "locked by another process")
	wantLastLine(t, append(restore, t.TempDir()), "is no data folder")
	rig.Check(t, lacking(rig.Output(t, "", append(restore, lone.Dir)...), "Made cluster", "--node-id 2"))
	p.wantOwnID(p.drill(lone))
}

// This follows "The whole cluster from a backup" in docs/recovery.md.
func TestTheWholeClusterFromBackups(t *testing.T) {
	p := startProduction(t)
	p.stopInTurn()
	_, err := consulClient(t, p.Consul, "").KV().DeleteTree("troupe/troupe/", nil)
	rig.Check(t, err)
	for _, b := range p.Brokers {
		p.putBack(p.backups[b.ID], b.Dir)
		b.Launch()
	}
	rig.Eventually(t, "the restore", func() error {
		_, stderr, err := rig.Exec("", rig.TroupePath(t), "cluster", "restore", "--consul", p.Consul.Addr)
		if err != nil {
			return fmt.Errorf("%w: %s", err, stderr)
		}
		return nil
	})
	p.Start()
	p.troupe("elect", "--unclean", "--all", "--yes")
	p.wantEverywhere(100)
}
