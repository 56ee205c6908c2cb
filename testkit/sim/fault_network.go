package sim

import (
	"time"

	"github.com/troupe-mq/troupe/testkit/internal/sched"
	"github.com/troupe-mq/troupe/testkit/sim/internal/simnet"
)

// links gives a rule for each link from one host to any other, or from any to it.
func (w *world) links(host simnet.Host, outward bool, traffic simnet.Traffic, delay time.Duration) (rules []simnet.Rule) {
	for other := range w.plan.Brokers + 1 {
		rule := simnet.Rule{From: other, To: host, Traffic: traffic, Delay: delay}
		if outward {
			rule.From, rule.To = host, other
		}
		if other != host {
			rules = append(rules, rule)
		}
	}
	return rules
}

// impose applies rules, and gives the function that lifts them.
func (f *fault) impose(rules ...simnet.Rule) (lift func()) {
	f.report("%v", rules)
	undo := f.net.Impose(rules...)
	return func() {
		f.report("ends %v", rules)
		undo()
	}
}

func (f *fault) delay() {
	longest := f.Loop.Between(20*time.Millisecond, 3*time.Second)
	defer f.impose(f.links(f.victim().id, f.Loop.OneIn(2), simnet.AllTraffic, longest)...)()
	f.burst()
	f.linger()
}

func (f *fault) breakConnections() {
	b := f.victim()
	for range 1 + f.Loop.Rand.IntN(4) {
		traffic := sched.Pick(f.Loop, simnet.Kafka, simnet.Peers, simnet.AllTraffic)
		f.report("%v of %s", traffic, b.name)
		f.net.Break(b.id, traffic)
		f.burst()
	}
}

func (f *fault) cutOneWay() {
	rules := f.links(f.victim().id, f.Loop.OneIn(2), simnet.AllTraffic, 0)
	if !f.Loop.OneIn(3) {
		rules = []simnet.Rule{sched.Pick(f.Loop, rules...)}
	}
	defer f.impose(rules...)()
	f.burst()
	f.linger()
}

// isolate often leaves the clients and the registry connected, so that a deposed
// leader is still asked to serve.
func (f *fault) isolate() {
	b, traffic := f.victim(), sched.Pick(f.Loop, simnet.AllTraffic, simnet.Peers, simnet.Peers, simnet.Control, simnet.Replication)
	defer f.impose(append(f.links(b.id, true, traffic, 0), f.links(b.id, false, traffic, 0)...)...)()
	if b.life != nil && f.Loop.OneIn(2) {
		f.report("%s cannot reach the registry", b.name)
		defer b.life.link.Cut()()
	}
	f.burst()
	f.linger()
	f.linger()
}
