// Package workload is the clients of a simulated cluster. They speak the Kafka
// protocol over the simulated network, follow the rules that stock clients follow,
// and tell the history all that they do and see.
//
// This package is the broker's own and may change in any release.
package workload

import (
	"fmt"
	"slices"
	"time"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/testkit/history"
	"github.com/troupe-mq/troupe/testkit/internal/sched"
	"github.com/troupe-mq/troupe/testkit/sim/internal/simnet"
	"github.com/troupe-mq/troupe/testkit/sim/internal/trace"
)

// Plan says which clients a run has.
type Plan struct {
	Brokers int32
	// Guarantees is the durability that the brokers' settings promise for every topic.
	Guarantees history.Settings
	Topics     []TopicPlan
	// Producers has an entry for each producer outside transactions.
	Producers []history.Delivery
	// Transactors counts the transactional producers.
	Transactors int
	Consumers   int
	// ClassicMembers and IncrementalMembers are the sizes of a group of each protocol.
	ClassicMembers, IncrementalMembers int
	Admin                              bool
	// Pace is the longest that a client idles between operations.
	Pace time.Duration
	// AllowDataLoss says that faults may exceed the guarantees, and BitFlips that they may corrupt files.
	AllowDataLoss, BitFlips bool
}

// TopicPlan describes a topic.
type TopicPlan struct {
	Name       string
	Partitions int32
	Replicas   int16
	// Compacted and Retention repeat what Config says.
	Compacted, Retention bool
	Config               [][2]string
	// Transient topics are deleted and made again, so clients name them by ID.
	Transient bool
}

// Workload is the clients of one run.
type Workload struct {
	*trace.Trace
	plan    Plan
	net     *simnet.Net
	history *history.History
	process *sched.Process
	// committedImage gives the registry's metadata. It is for checking responses, never for routing.
	committedImage func() *metadata.Image

	topics  []*topic // includes deleted topics
	groups  []*group
	clients []*client
	writers []*client
	started bool
	// ending tells the clients to finish what they have begun, and return.
	ending    bool
	movesHeld bool
	// producerIDs maps each ID given out to its transactional ID, if it has one.
	producerIDs map[int64]string
	focus       *partition
	focusUntil  time.Duration
	// A fetch that is sent before uncheckedUntil may get a damaged batch.
	uncheckedUntil time.Duration
}

type topic struct {
	TopicPlan
	id         messages.UUID
	partitions []*partition
	deleted    bool
}

type partition struct {
	*history.Partition
	topic *topic
	index int32
	name  string
	// knownCommitted is an offset that the high watermark is known to have reached.
	knownCommitted int64
	// trimmed is the highest offset that DeleteRecords has been asked for.
	trimmed int64
}

func (p *partition) id() messages.PartitionID {
	return messages.PartitionID{Topic: p.topic.id, Index: p.index}
}

// Start makes the topics, and then starts the clients.
func Start(plan Plan, t *trace.Trace, net *simnet.Net, h *history.History, committedImage func() *metadata.Image) *Workload {
	w := &Workload{Trace: t, plan: plan, net: net, history: h, committedImage: committedImage, process: t.Loop.NewProcess(), producerIDs: map[int64]string{}}
	w.spawn("admin", func(c *client) {
		for _, t := range plan.Topics {
			c.createTopic(t)
		}
		w.startClients()
		for plan.Admin && c.idle(3*time.Second) {
			c.changeCluster()
		}
	})
	return w
}

func (w *Workload) startClients() {
	w.started = true
	for i, delivery := range w.plan.Producers {
		w.writers = append(w.writers, w.spawn(fmt.Sprint("producer ", i), func(c *client) { c.runProducer(delivery) }))
	}
	for i := range w.plan.Consumers {
		w.spawn(fmt.Sprint("consumer ", i), (*client).runConsumer)
	}
	w.spawnGroup("classic", "classic", w.plan.ClassicMembers, func(c *client, g *group, _ int) { c.runClassicMember(g) })
	w.spawnGroup("incremental", "member", w.plan.IncrementalMembers, func(c *client, g *group, _ int) { c.runIncrementalMember(g) })
	w.writers = append(w.writers, w.spawnGroup("transactional", "txn", w.plan.Transactors, (*client).runTransactor)...)
}

// Started reports whether the topics are made and the clients at work.
func (w *Workload) Started() bool { return w.started }

// Burst makes the producers write at once, and prefer one partition for a second. A fault is only dangerous while
// records are in flight, so producers write little between bursts, which saves time.
func (w *Workload) Burst(id messages.PartitionID) {
	if p := w.find(id); p != nil {
		w.focus, w.focusUntil = p, w.Loop.Elapsed()+time.Second
	}
	for _, c := range w.writers {
		c.idlesToSkip = 2
		c.Wake()
	}
}

// End has the clients finish what they have begun.
func (w *Workload) End() {
	w.ending = true
	for _, c := range w.clients {
		c.Wake()
	}
}

// Busy names the clients that have not finished.
func (w *Workload) Busy() (names []string) {
	for _, c := range w.clients {
		if !c.Done() {
			names = append(names, c.name)
		}
	}
	return names
}

// Recorded gives the history of a partition, or nil if no client knows of it.
func (w *Workload) Recorded(id messages.PartitionID) *history.Partition {
	if p := w.find(id); p != nil {
		return p.Partition
	}
	return nil
}

// find gives the partition with that ID, or nil if its topic is deleted or the admin has not yet seen it.
func (w *Workload) find(id messages.PartitionID) *partition {
	for _, p := range w.live() {
		if p.id() == id {
			return p
		}
	}
	return nil
}

// live lists the partitions of the topics that exist.
func (w *Workload) live() (partitions []*partition) {
	for _, t := range w.topics {
		if !t.deleted {
			partitions = append(partitions, t.partitions...)
		}
	}
	return partitions
}

// permanent lists the partitions of the topics that are never deleted.
func (w *Workload) permanent() []*partition {
	return slices.DeleteFunc(w.live(), func(p *partition) bool { return p.topic.Transient })
}

// target chooses a partition to write to.
func (w *Workload) target() *partition {
	if w.Loop.Elapsed() < w.focusUntil && !w.focus.topic.deleted && !w.Loop.OneIn(8) {
		return w.focus
	}
	return sched.Pick(w.Loop, w.live()...)
}

func (w *Workload) grow(t *topic, count int) {
	settings := w.plan.Guarantees
	settings.Compacted, settings.Retention = t.Compacted, t.Retention
	for index := int32(len(t.partitions)); int(index) < count; index++ {
		name := messages.PartitionName(t.Name, index)
		if t.Transient {
			name += "/" + t.id.String()
		}
		t.partitions = append(t.partitions, &partition{Partition: w.history.Partition(name, settings), topic: t, index: index, name: name})
	}
}
