package sim

import (
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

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

// applyRules applies network rules until undo is called.
func (f *fault) applyRules(rules ...simnet.Rule) (undo func()) {
	f.report("%v", rules)
	remove := f.net.Apply(rules...)
	return func() {
		f.report("ends %v", rules)
		remove()
	}
}

func (f *fault) delay() {
	longest := f.Loop.Between(20*time.Millisecond, 3*time.Second)
	defer f.applyRules(f.links(f.victim().id, f.Loop.OneIn(2), simnet.AllTraffic, longest)...)()
	f.burst()
	f.waitLong()
}

// messageKind is a kind of Kafka request, or of peer message.
type messageKind struct {
	peer   bool
	number uint16
}

func (k messageKind) String() string {
	if k.peer {
		return fmt.Sprint("peer message of kind ", k.number)
	}
	return kmsg.NameForKey(int16(k.number))
}

func (w *world) onSend(to *simnet.Socket, frame []byte) {
	var kind messageKind
	switch {
	case to.Traffic == simnet.Control:
		kind = messageKind{true, binary.BigEndian.Uint16(frame[len(frame)-2:])}
	case to.Traffic == simnet.Kafka && to.Host != simnet.Clients:
		kind = messageKind{false, binary.BigEndian.Uint16(frame[4:])}
	default:
		return
	}
	// Kinds that are sent before the workload starts are seldom sent again, so a fault would wait for them in
	// vain.
	if w.workload != nil && w.workload.Started() && !slices.Contains(w.sentKinds, kind) {
		w.sentKinds = append(w.sentKinds, kind)
	}
	w.signal(event{kind: sentMessage, message: kind, to: to})
}

// delayOneMessage holds one message until its sender may have timed out, retried and moved on. Each kind of
// message is equally likely to be chosen, however rarely it is sent.
func (f *fault) delayOneMessage() {
	if len(f.sentKinds) == 0 {
		return
	}
	kinds := [...]messageKind{sched.Pick(f.Loop, f.sentKinds...), sched.Pick(f.Loop, f.sentKinds...)}
	var release func()
	f.workload.Burst(f.target)
	if !f.await(3*time.Second, func(e event) bool {
		if e.kind == sentMessage && slices.Contains(kinds[:], e.message) {
			f.report("a %v from %d to %d", e.message, e.to.Remote(), e.to.Host)
			release = f.net.Hold(e.to)
		}
		return release != nil
	}) {
		return
	}
	f.wait(time.Second, 10*time.Second)
	f.burst()
	f.report("it arrives")
	release()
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
	defer f.applyRules(rules...)()
	f.burst()
	f.waitLong()
}

// isolate often leaves the clients and the registry connected, so that a deposed
// leader is still asked to serve.
func (f *fault) isolate() {
	b, traffic := f.victim(), sched.Pick(f.Loop, simnet.AllTraffic, simnet.Peers, simnet.Peers, simnet.Control, simnet.Replication)
	defer f.applyRules(append(f.links(b.id, true, traffic, 0), f.links(b.id, false, traffic, 0)...)...)()
	if b.proc != nil && f.Loop.OneIn(2) {
		f.report("%s cannot reach the registry", b.name)
		defer b.proc.link.Cut()()
	}
	f.burst()
	f.waitLong()
	f.waitLong()
}
