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
	// Promise is what the brokers' settings promise for every topic.
	Promise history.Settings
	Topics  []TopicPlan
	// Producers has an entry for each producer outside transactions.
	Producers []history.Delivery
	// Transactors counts the transactional producers.
	Transactors int
	Consumers   int
	// ClassicMembers and IncrementalMembers are the sizes of a group of each protocol.
	ClassicMembers, IncrementalMembers int
	Admin                              bool
	// Pace is the longest that a client rests.
	Pace time.Duration
	// Reckless says that committed records may be lost, and Rot that bits may flip.
	Reckless, Rot bool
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
	// truth is the registry's metadata. It is for judging answers, never for routing.
	truth func() *metadata.Image

	topics  []*topic // every life of every topic
	groups  []*group
	clients []*client
	writers []*client
	started bool
	// ending tells the clients to finish what they have begun, and return.
	ending     bool
	movesEnded bool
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
	// seen is an offset that the high watermark is known to have reached.
	seen int64
	// trimmed is the highest offset that DeleteRecords has been asked for.
	trimmed int64
}

func (p *partition) id() messages.PartitionID {
	return messages.PartitionID{Topic: p.topic.id, Index: p.index}
}

// Start makes the topics, and then starts the clients.
func Start(plan Plan, t *trace.Trace, net *simnet.Net, h *history.History, truth func() *metadata.Image) *Workload {
	w := &Workload{Trace: t, plan: plan, net: net, history: h, truth: truth, process: t.Loop.NewProcess(), producerIDs: map[int64]string{}}
	w.spawn("admin", func(c *client) {
		for _, t := range plan.Topics {
			c.createTopic(t)
		}
		w.startClients()
		for plan.Admin && c.rest(3*time.Second) {
			c.administer()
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
	if w.plan.ClassicMembers > 0 {
		g := w.newGroup("classic")
		for i := range w.plan.ClassicMembers {
			w.spawn(fmt.Sprint("classic ", i), func(c *client) { c.runClassicMember(g) })
		}
	}
	if w.plan.IncrementalMembers > 0 {
		g := w.newGroup("incremental")
		for i := range w.plan.IncrementalMembers {
			w.spawn(fmt.Sprint("member ", i), func(c *client) { c.runIncrementalMember(g) })
		}
	}
	if w.plan.Transactors > 0 {
		g := w.newGroup("transactional")
		for i := range w.plan.Transactors {
			// The third shares the first one's ID, so that they fence each other.
			w.writers = append(w.writers, w.spawn(fmt.Sprint("txn ", i), func(c *client) { c.runTransactor(fmt.Sprint("txn-", i%2), g) }))
		}
	}
}

// Started reports whether the topics are made and the clients at work.
func (w *Workload) Started() bool { return w.started }

// Burst has the producers write at once, and for a moment prefer one partition.
// Records in flight are what make a fault dangerous, and between faults they
// only cost time.
func (w *Workload) Burst(id messages.PartitionID) {
	for _, p := range w.live() {
		if p.id() == id {
			w.focus, w.focusUntil = p, w.Loop.Elapsed()+time.Second
		}
	}
	for _, c := range w.writers {
		c.eager = 2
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
	for _, p := range w.live() {
		if p.id() == id {
			return p.Partition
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

// lasting lists the partitions of the topics that are never deleted.
func (w *Workload) lasting() []*partition {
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
	settings := w.plan.Promise
	settings.Compacted, settings.Retention = t.Compacted, t.Retention
	for index := int32(len(t.partitions)); int(index) < count; index++ {
		name := messages.PartitionName(t.Name, index)
		if t.Transient {
			name += "/" + t.id.String()
		}
		t.partitions = append(t.partitions, &partition{Partition: w.history.Partition(name, settings), topic: t, index: index, name: name})
	}
}
