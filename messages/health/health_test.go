package health_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/health"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/stats"
)

// cluster is three sound brokers, of which 1 is the controller and 2 was asked.
type cluster struct{ health.Observations }

func sound() *cluster {
	at := metadata.Position{Sequence: 10, Hash: [16]byte{1}}
	image := metadata.Image{ClusterID: "ours", Position: at, Controller: 1, Topics: metadata.NewTopics(&metadata.Topic{
		ID: messages.UUID{1}, Name: "orders",
		Partitions: []*metadata.Partition{{Replicas: []int32{1, 2, 3}, ISR: []int32{1, 2, 3}, MinISR: 2, Leader: 1}},
	})}
	answers := map[messages.NodeID]health.Answer{}
	for id := messages.NodeID(1); id <= 3; id++ {
		image.Brokers = append(image.Brokers, &metadata.Broker{ID: id})
		answers[id] = health.Answer{Status: &stats.Broker{RegistryCheck: &stats.RegistryCheck{Claimed: true, Controller: 1, ClusterID: "ours", Head: at, Stored: at}}}
	}
	return &cluster{health.Observations{Broker: 2, Image: metadata.NewImage(image), Answers: answers}}
}

func (c *cluster) partition() *metadata.Partition {
	return slices.Collect(c.Image.Topics.All())[0].Partitions[0]
}

// registryChecks changes those of the brokers named, or of all.
func (c *cluster) registryChecks(change func(*stats.RegistryCheck), ids ...messages.NodeID) {
	for id, answer := range c.Answers {
		if len(ids) == 0 || slices.Contains(ids, id) {
			change(answer.Status.RegistryCheck)
		}
	}
}

func (c *cluster) old(ids ...messages.NodeID) {
	for _, id := range ids {
		c.Answers[id].Status.RegistryCheck = nil
	}
}

// onlyTheController leaves broker 1 with all the data, and the others fenced.
func (c *cluster) onlyTheController() {
	c.Broker, c.partition().Replicas, c.partition().ISR = 1, []int32{1}, []int32{1}
	for _, b := range c.Image.Brokers[1:] {
		b.Fenced = true
		delete(c.Answers, b.ID)
	}
}

func refused(p *stats.RegistryCheck) { *p = stats.RegistryCheck{Error: "ACL not found"} }

var errSilent = errors.New("no answer")

var cases = []struct {
	name     string
	fault    func(*cluster)
	failover health.Failover
	summary  string
}{
	{"all is well", func(*cluster) {}, health.Possible, ""},
	{"a move is filling a replica", func(c *cluster) { c.partition().ISR, c.partition().Adding = []int32{1, 2}, []int32{3} }, health.Possible, ""},
	{"a lone broker", func(c *cluster) { c.onlyTheController(); c.Image.Brokers = c.Image.Brokers[:1] }, health.SingleBroker, ""},
	{"the others were decommissioned", func(c *cluster) { c.onlyTheController(); c.Decommissioned = []int32{2, 3} }, health.SingleBroker, ""},
	{"the others are down and empty", (*cluster).onlyTheController, health.Impossible, "no other broker can take over"},

	{"no quorum", func(c *cluster) { c.registryChecks(refused); c.ControllerErr = errSilent }, health.Impossible, "brokers 1, 2 and 3 cannot use the registry"},
	{"the controller cannot write", func(c *cluster) { c.registryChecks(refused, 1) }, health.Impossible, "broker 1 cannot use the registry"},
	{"one other cannot", func(c *cluster) { c.registryChecks(refused, 3) }, health.Possible, "broker 3 cannot use the registry"},
	{"no other can", func(c *cluster) { c.registryChecks(refused, 2, 3) }, health.Impossible, "brokers 2 and 3 cannot use the registry, no other broker can take over"},
	{"a claim has lapsed", func(c *cluster) { c.registryChecks(func(p *stats.RegistryCheck) { p.Claimed = false }, 3) }, health.Possible, "broker 3 cannot use the registry"},

	{"wiped", func(c *cluster) {
		c.registryChecks(func(p *stats.RegistryCheck) { *p = stats.RegistryCheck{Stored: p.Stored} })
	}, health.Impossible, "the registry was wiped"},
	{"founded again", func(c *cluster) { c.registryChecks(func(p *stats.RegistryCheck) { p.ClusterID = "theirs" }) }, health.Impossible, "the registry holds another cluster"},
	{"rolled back", func(c *cluster) { c.registryChecks(func(p *stats.RegistryCheck) { p.Stored.Sequence++ }, 3) }, health.Impossible, "the registry was rolled back"},
	{"rolled back and rewritten", func(c *cluster) { c.registryChecks(func(p *stats.RegistryCheck) { p.Head.Hash[0]++ }) }, health.Impossible, "the registry was rolled back"},
	{"a broken log", func(c *cluster) { c.registryChecks(func(p *stats.RegistryCheck) { p.Damage = "it ends early" }) }, health.Impossible, "the registry's metadata is damaged"},

	{"a free lock", func(c *cluster) { c.registryChecks(func(p *stats.RegistryCheck) { p.Controller = messages.NoNode }) }, health.Impossible, "no controller"},
	{"a halted controller", func(c *cluster) { c.ControllerErr = errSilent }, health.Impossible, "the controller does not answer"},
	{"a deposed controller still answers", func(c *cluster) { c.registryChecks(func(p *stats.RegistryCheck) { p.Controller = 3 }) }, health.Impossible, "the controller does not answer"},
	{"the controller gives no status", func(c *cluster) { delete(c.Answers, 1) }, health.Impossible, "the controller does not answer, broker 1 failing"},
	{"the asked broker is behind", func(c *cluster) { c.registryChecks(func(p *stats.RegistryCheck) { p.Head.Sequence++ }, 3) }, health.Possible, "broker 2 is out of date"},

	{"a silent broker", func(c *cluster) { c.Answers[3] = health.Answer{Err: errSilent} }, health.Possible, "broker 3 failing"},
	{"a stopping broker", func(c *cluster) { c.Image.Broker(3).Draining = true }, health.Possible, "broker 3 stopping"},
	{"a hung disk", func(c *cluster) { c.Answers[3].Status.Disk.Error = "silent" }, health.Possible, "broker 3 failing"},
	{"a full disk", func(c *cluster) { c.Answers[3].Status.Disk.State = metadata.DiskFull }, health.Possible, "broker 3 full"},
	{"the successors' disks fail", func(c *cluster) {
		c.Answers[2].Status.Disk.State, c.Answers[3].Status.Disk.State = metadata.DiskFailing, metadata.DiskFailing
	}, health.Impossible, "broker 2 failing, broker 3 failing, no other broker can take over"},
	{"an in-sync replica is damaged", func(c *cluster) {
		c.Answers[3].Status.Unusable = []messages.PartitionID{{Topic: messages.UUID{1}}}
	}, health.Possible, "broker 3 cannot use replicas that count as in sync"},
	{"a broker is down", func(c *cluster) {
		c.Image.Broker(3).Fenced, c.partition().ISR = true, []int32{1, 2}
		delete(c.Answers, 3)
	}, health.Possible, "1 partition under-replicated, broker 3 down"},
	{"no leader", func(c *cluster) {
		c.partition().Leader, c.partition().ISR, c.partition().LastKnown = messages.NoNode, nil, []int32{1}
	}, health.Possible, "1 partition offline"},
	{"lost data", func(c *cluster) {
		c.partition().Leader, c.partition().ISR, c.partition().Lost = messages.NoNode, nil, []metadata.Loss{{Node: 1}}
	}, health.Possible, "1 partition offline, 1 partition waiting for an operator"},

	{"one old broker", func(c *cluster) { c.old(3) }, health.Possible, ""},
	{"an old controller", func(c *cluster) { c.old(1) }, health.Untested, ""},
	{"old successors", func(c *cluster) { c.Broker = 1; c.old(2, 3) }, health.Untested, ""},
	{"an old controller has halted", func(c *cluster) { c.old(1, 3); c.ControllerErr = errSilent }, health.Impossible, "the controller does not answer"},
	{"one new broker sees a wipe", func(c *cluster) { c.registryChecks(func(p *stats.RegistryCheck) { p.ClusterID = "" }); c.old(1, 3) }, health.Impossible, "the registry was wiped"},
	{"a client's evidence", func(c *cluster) { c.Broker = messages.NoNode; c.old(1, 2, 3) }, health.Untested, ""},
	{"a client finds no controller", func(c *cluster) {
		c.Broker, c.ControllerErr = messages.NoNode, errSilent
		c.old(1, 2, 3)
	}, health.Impossible, "the controller does not answer"},
}

func TestJudge(t *testing.T) {
	for _, test := range cases {
		t.Run(test.name, func(t *testing.T) {
			c := sound()
			test.fault(c)
			r := health.Evaluate(c.Observations)
			if r.Failover != test.failover || r.Summary() != test.summary || r.Healthy() != (test.summary == "") {
				t.Errorf("got %s and %q, want %s and %q", r.Failover, r.Summary(), test.failover, test.summary)
			}
			for _, p := range r.Problems {
				if p.Next == "" || !slices.Contains(health.Kinds(), p.Kind) {
					t.Errorf("%+v lacks a next step or a metric", p)
				}
			}
			redacted := r.Redacted()
			if text := fmt.Sprint(redacted); redacted.Healthy() != r.Healthy() || strings.Contains(text, "orders") || strings.Contains(text, "ACL") {
				t.Errorf("redacted, it is %s", text)
			}
		})
	}
}

// Whatever faults come together, a report that rules a failover out must fail the check.
func TestNoPairOfFaultsPassesWithoutFailover(t *testing.T) {
	for _, first := range cases {
		for _, second := range cases {
			a, b := sound(), sound()
			first.fault(a)
			second.fault(b)
			a.Answers[1], a.ControllerErr = b.Answers[1], errors.Join(a.ControllerErr, b.ControllerErr)
			if r := health.Evaluate(a.Observations); r.Failover == health.Impossible && r.Healthy() {
				t.Errorf("%q with the controller of %q is healthy", first.name, second.name)
			}
		}
	}
}

func TestMergeAddsOnlyWhatIsNew(t *testing.T) {
	inside, outside := sound(), sound()
	inside.partition().ISR, outside.partition().ISR = []int32{1, 2}, []int32{1, 2}
	inside.Answers[1].Status.Disk.State, outside.Answers[1].Status.Disk.State = metadata.DiskFailing, metadata.DiskFull
	outside.Answers[3] = health.Answer{Err: errSilent}
	r := health.Evaluate(inside.Observations)
	r.Merge(health.Evaluate(outside.Observations))
	if want := "1 partition under-replicated, broker 1 failing, broker 3 failing"; r.Summary() != want {
		t.Errorf("got %q, want %q", r.Summary(), want)
	}
}

func TestAnOfflinePartitionSaysWhatItWaitsFor(t *testing.T) {
	lost := []metadata.Loss{{Node: 2}, {Node: 1}}
	for _, test := range []struct {
		partition metadata.Partition
		down      messages.NodeID
		want      string
	}{
		{metadata.Partition{Eligible: []int32{3}, Lost: lost}, 3, "only on broker 3. Start broker 3."},
		{metadata.Partition{LastKnown: []int32{1}}, 2, "No running replica is known to have all its records. Start broker 2."},
		{metadata.Partition{Lost: lost}, 3, "has lost data, on brokers 1 and 2. Start broker 3. If a volume is missing"},
		{metadata.Partition{Lost: lost}, 0, "has lost data, on brokers 1 and 2. If a volume is missing"},
		{metadata.Partition{LastKnown: []int32{1}}, 0, "'a log is damaged' in the output of broker 1"},
	} {
		c := sound()
		*c.partition() = test.partition
		c.partition().Replicas, c.partition().Leader = []int32{1, 2, 3}, messages.NoNode
		if b := c.Image.Broker(test.down); b != nil {
			b.Fenced = true
		}
		w := health.Explain(c.Image, slices.Collect(c.Image.Topics.All())[0], 0)
		if got := w.Why + " " + w.Next; !strings.Contains(got, test.want) || !strings.Contains(got, "troupe cluster elect orders 0 --unclean") {
			t.Errorf("got %q, want %q and the command", got, test.want)
		}
	}
}

func TestPartitionsWithNoSpareReplicaAreCountedAndHealthy(t *testing.T) {
	for _, c := range []struct {
		replicas []int32
		minISR   int32
		want     int
	}{{[]int32{1}, 1, 1}, {[]int32{1}, 0, 1}, {[]int32{1, 2}, 2, 1}, {[]int32{1, 2}, 1, 0}, {[]int32{1, 2, 3}, 2, 0}} {
		cluster := sound()
		p := cluster.partition()
		p.Replicas, p.ISR, p.MinISR = c.replicas, c.replicas, c.minISR
		if r := health.Evaluate(cluster.Observations); r.NoSpare != c.want || !r.Healthy() || r.Redacted().NoSpare != 0 {
			t.Errorf("%+v: got %+v", c, r)
		}
	}
}
