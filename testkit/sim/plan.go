package sim

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/troupe-mq/troupe/messages/settings"
	"github.com/troupe-mq/troupe/testkit/history"
	"github.com/troupe-mq/troupe/testkit/internal/sched"
	"github.com/troupe-mq/troupe/testkit/sim/internal/trace"
	"github.com/troupe-mq/troupe/testkit/sim/internal/workload"
)

// plan is all that a seed decides before its run begins. Each seed has only some of the clients and faults,
// because a few kinds that repeat reach deeper states than many that undo each other's effects.
type plan struct {
	workload.Plan
	static   map[string]string
	settings *settings.Broker
	faults   []*faultKind
	// Faults start for duration, at most gap apart. With earlyFaults they start while the cluster still forms.
	duration, gap time.Duration
	earlyFaults   bool
	// latency and diskLatency are the longest that a frame and a piece of background work take. If stalls is not
	// 0, one actor message in that many is delayed.
	latency, diskLatency time.Duration
	stalls               int
	maxOpenFiles         int
	// lastJoinsLate says that the last broker joins while the clients are at work.
	lastJoinsLate bool
	// upgrades says that the brokers begin at the first feature level, and are upgraded before the faults start.
	upgrades bool
}

func drawPlan(l *sched.Loop, fault string) plan {
	p := plan{
		duration:     l.Between(8*time.Second, 16*time.Second),
		gap:          sched.Pick(l, 1500*time.Millisecond, 3*time.Second, 5*time.Second),
		earlyFaults:  l.OneIn(10),
		latency:      sched.Pick(l, 200*time.Microsecond, 2*time.Millisecond, 10*time.Millisecond),
		diskLatency:  sched.Pick(l, 200*time.Microsecond, 5*time.Millisecond, 50*time.Millisecond),
		maxOpenFiles: sched.Pick(l, 0, 0, 4),
		stalls:       sched.Pick(l, 0, 10, 100),
	}
	p.Brokers = sched.Pick[int32](l, 1, 2, 3, 3, 3, 3, 3, 3, 3, 4, 4, 4, 4, 5)
	p.AllowDataLoss = l.OneIn(8)
	p.Guarantees = history.Settings{
		MinISR:          min(sched.Pick(l, 1, 1, 2, 2, 2, 2, 2, 3), int(p.Brokers)),
		FlushEveryWrite: l.OneIn(5),
		UncleanElection: p.AllowDataLoss && l.OneIn(3),
	}
	p.drawClients(l)
	p.drawTopics(l)
	p.drawSettings(l)
	p.upgrades = !p.earlyFaults && !p.lastJoinsLate && l.OneIn(12)
	for _, kind := range faultKinds {
		if l.OneIn(kind.rarity) || fault != "" && strings.Contains(kind.name, fault) {
			p.faults = append(p.faults, kind)
			p.BitFlips = p.BitFlips || kind.flipsBits
		}
	}
	if len(p.faults) == 0 {
		p.faults = faultKinds[:1]
	}
	return p
}

func (p *plan) drawClients(l *sched.Loop) {
	some := func(oneIn, most int) int {
		if !l.OneIn(oneIn) {
			return 0
		}
		return 1 + l.Rand.IntN(most)
	}
	p.Pace = sched.Pick(l, 700*time.Millisecond, 1500*time.Millisecond)
	p.Producers = []history.Delivery{history.Idempotent, history.Idempotent}
	if l.OneIn(3) {
		p.Producers = append(p.Producers, sched.Pick(l, history.AtLeastOnce, history.BestEffort))
	}
	p.Consumers, p.ClassicMembers, p.Admin = some(1, 2), some(3, 3), l.OneIn(2)
	p.IncrementalMembers, p.Transactors = some(4, 3), some(3, 3)
	if p.Transactors > 0 {
		p.Producers = p.Producers[1:]
	}
}

func (p *plan) drawTopics(l *sched.Loop) {
	topic := func(name string) workload.TopicPlan {
		t := workload.TopicPlan{Name: name, Partitions: sched.Pick[int32](l, 1, 1, 2)}
		t.Replicas = int16(min(max(sched.Pick(l, 1, 2, 3, 3, 3, 3, 3, 3, 3, 4), p.Guarantees.MinISR), int(p.Brokers)))
		set := func(key string, value any) { t.Config = append(t.Config, [2]string{key, fmt.Sprint(value)}) }
		set("internal.segment.bytes", sched.Pick(l, 1000, 4000, 16000))
		set("index.interval.bytes", sched.Pick(l, 0, 300, 4096))
		switch l.Rand.IntN(6) {
		case 0:
			t.Retention = true
			set("retention.bytes", sched.Pick(l, 1000, 8000))
		case 1, 2:
			t.Compacted = true
			set("cleanup.policy", "compact")
			set("min.cleanable.dirty.ratio", sched.Pick(l, 0.01, 0.5))
		}
		return t
	}
	p.Topics = append(p.Topics, topic("events"))
	if p.Admin && l.OneIn(2) {
		t := topic("scratch")
		t.Transient = true
		p.Topics = append(p.Topics, t)
	}
}

func (p *plan) drawSettings(l *sched.Loop) {
	p.static = map[string]string{}
	set := func(key string, values ...any) { p.static[key] = fmt.Sprint(sched.Pick(l, values...)) }
	set("min.insync.replicas", p.Guarantees.MinISR)
	set("unclean.leader.election.enable", p.Guarantees.UncleanElection)
	if p.Guarantees.FlushEveryWrite {
		set("log.flush.interval.messages", 1)
	}
	lag := sched.Pick(l, 600, 1500, 1500, 4000)
	set("replica.lag.time.max.ms", lag)
	set("replica.fetch.wait.max.ms", 500, min(lag, 2000))
	set("replica.fetch.backoff.ms", 200, 1000)
	set("replica.fetch.max.bytes", 400, 1<<20, 1<<20)
	set("replica.socket.timeout.ms", 3000, 5000)
	set("unclean.recovery.wait.ms", 1000, 300_000)
	set("leader.imbalance.check.interval.seconds", 3, 300)
	set("log.retention.check.interval.ms", 1000)
	set("log.flush.offset.checkpoint.interval.ms", 1000, 5000, 60_000)
	set("log.cleaner.backoff.ms", 1000)
	set("log.cleaner.delete.retention.ms", 1000)
	set("log.cleaner.dedupe.buffer.size", 1024, 65536)
	set("log.scrub.interval.ms", 5000)
	set("disk.reserve.bytes", 0, 16_000, 64_000)
	set("group.min.session.timeout.ms", 1000)
	set("group.initial.rebalance.delay.ms", 0, 0, 300)
	set("group.consumer.session.timeout.ms", workload.GroupSession.Milliseconds())
	set("group.consumer.heartbeat.interval.ms", 1000)
	set("offsets.commit.timeout.ms", 500, 5000)
	set("transaction.abort.timed.out.transaction.cleanup.interval.ms", 1000)
	set("transaction.state.log.min.isr", p.Guarantees.MinISR)
	for _, prefix := range []string{"offsets.topic.", "transaction.state.log."} {
		set(prefix+"num.partitions", 1, 1, 2)
		set(prefix+"segment.bytes", 2000, 1<<20)
		// The default factor grows with the cluster, so it would guarantee less until all brokers have joined.
		set(prefix+"replication.factor", min(p.Brokers, 3))
	}
	p.drawBalancer(l, set)
	p.settings = settings.Must(p.static)
}

func (p *plan) describe(t *trace.Trace) {
	if t.Timeline == nil {
		return
	}
	t.Note("plan", "%+v", p.Plan)
	for _, key := range slices.Sorted(maps.Keys(p.static)) {
		t.Note("plan", "%s=%s", key, p.static[key])
	}
	for _, kind := range p.faults {
		t.Note("plan", "fault: %s", kind.name)
	}
}
