// Package policy makes the controller's decisions: who is registered, where
// replicas live, who is in sync and who leads. It does no I/O and reads no clock,
// and the same calls on the same image always give the same delta.
//
// A [Draft] starts from an image, takes any number of decisions, and yields one delta. Every
// change to a partition goes through one function, update, which maintains these invariants:
//
//   - A replica in the ISR or the eligible set holds every committed record.
//   - No fenced broker is in an ISR, and an ISR that is not empty has a leader.
//
// If no such replica can lead, [Draft.Recover] compares the replicas' logs. An election that
// may lose records is logged as a warning. A replica that is known to have lost data is
// elected only in these cases:
//
//   - Its log reaches the recorded end of a log that held every committed record.
//   - Every registered replica has answered, its log is the best, and a last known candidate remains.
//   - An operator forces the election.
//
// This package is the broker's own and may change in any release.
package policy

import (
	"context"
	"fmt"
	"iter"
	"log/slog"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/settings"
)

// Policy is the state that one controller keeps between drafts. None of it is stored, so the next controller
// builds it again. A policy and its drafts belong to one goroutine.
type Policy struct {
	static *settings.Broker
	random func() uint64

	// totals and names describe the topics of counted. names has each topic's name under its collision key.
	counted *metadata.Image
	totals  load
	names   map[string]string

	// outages has the partitions that have no leader in scanned, and offline lists them in order of name.
	scanned *metadata.Image
	offline []*outage
	outages map[messages.PartitionID]*outage

	fencings map[messages.NodeID]fencing
}

// New returns the policy for one term as controller.
func New(static *settings.Broker, random func() uint64) *Policy {
	return &Policy{
		static: static, random: random, fencings: map[messages.NodeID]fencing{},
		counted: metadata.EmptyImage(), totals: newLoad(), names: map[string]string{},
		scanned: metadata.EmptyImage(), outages: map[messages.PartitionID]*outage{},
	}
}

// Draft begins the delta that will follow base. Any earlier draft must not be used again.
func (p *Policy) Draft(base *metadata.Image) *Draft {
	p.count(base)
	return &Draft{
		Image:      *base,
		Settings:   p.static.WithDynamic(base.Configs[messages.NoNode], nil),
		policy:     p,
		base:       base,
		totals:     p.totals.clone(),
		created:    map[string]string{},
		resolved:   map[messages.UUID]*settings.Topic{},
		candidates: map[messages.PartitionID]candidates{},
	}
}

// Draft is an image and the decisions made on it so far. Each decision sees the ones before it. They take
// effect only when the delta commits, so the answer to a request must be held back until then.
type Draft struct {
	// Image is a copy of the base image that the decisions have edited. A decision may replace
	// any table in it. Brokers, topics and settings change only through the draft's methods,
	// because partitions depend on them.
	metadata.Image
	// Settings leaves out this broker's own dynamic settings, because decisions apply to the whole cluster.
	Settings *settings.Broker

	policy   *Policy
	base     *metadata.Image
	tookOver bool

	totals load
	// created has the name of each new topic under its collision key.
	created    map[string]string
	resolved   map[messages.UUID]*settings.Topic
	candidates map[messages.PartitionID]candidates

	events []event
}

type event struct {
	level   slog.Level
	message string
	attrs   []any
}

// Note adds a line to what [Draft.Log] will write.
func (d *Draft) Note(level slog.Level, message string, attrs ...any) {
	d.events = append(d.events, event{level, message, attrs})
}

// Log writes what the draft decided. Call it once the delta has committed.
func (d *Draft) Log(logger *slog.Logger) {
	for _, e := range d.events {
		logger.Log(context.Background(), e.level, e.message, e.attrs...)
	}
}

// Delta returns what the decisions changed, or nil if they changed nothing.
func (d *Draft) Delta() *metadata.Delta {
	delta, changed := d.Since(d.base)
	if d.tookOver {
		// A new term is recorded even if the same broker was the last controller.
		delta.Controller = new(d.Controller)
	} else if !changed {
		return nil
	}
	return delta
}

// Base returns the committed image on which the draft began.
func (d *Draft) Base() *metadata.Image { return d.base }

// sequence returns the sequence number of the delta that the draft will yield.
func (d *Draft) sequence() int64 { return d.base.Position.Sequence + 1 }

func (d *Draft) registered() (all nodes) {
	for _, b := range d.Brokers {
		all = append(all, b.ID)
	}
	return all
}

func (d *Draft) active(node messages.NodeID) bool { return d.Broker(node).Active() }

func (d *Draft) partitionName(id messages.PartitionID) string {
	return messages.PartitionName(d.TopicByID(id.Topic).Name, id.Index)
}

// partitions yields the partitions of t, which may be nil.
func partitions(t *metadata.Topic) iter.Seq2[int32, *metadata.Partition] {
	return func(yield func(int32, *metadata.Partition) bool) {
		for i := int32(0); t.Partition(i) != nil && yield(i, t.Partitions[i]); {
			i++
		}
	}
}

// allPartitions yields every partition. The loop body may update the current one.
func (d *Draft) allPartitions() iter.Seq2[messages.PartitionID, *metadata.Partition] {
	return func(yield func(messages.PartitionID, *metadata.Partition) bool) {
		for t := range d.Topics.All() {
			for index, p := range partitions(t) {
				if !yield(messages.PartitionID{Topic: t.ID, Index: index}, p) {
					return
				}
			}
		}
	}
}

// edit returns a copy of an existing topic that the draft may change in place.
func (d *Draft) edit(id messages.UUID) *metadata.Topic {
	t := d.TopicByID(id)
	if t == d.base.TopicByID(id) {
		t = new(*t)
		t.Partitions = slices.Clone(t.Partitions)
		d.Topics = d.Topics.With(t)
	}
	return t
}

func (d *Draft) topicSettings(id messages.UUID) *settings.Topic {
	if d.resolved[id] == nil {
		d.resolved[id] = d.Settings.ForTopic(d.TopicByID(id).Config)
	}
	return d.resolved[id]
}

// Refusal says why a decision was refused, in the terms of a Kafka response. nil means success.
type Refusal struct {
	code    messages.Code
	message string
}

// maxMessageBytes keeps a message that quotes a request within what the protocol's strings hold.
const maxMessageBytes = 1000

// Refuse returns a refusal with a formatted message.
func Refuse(kind *kerr.Error, format string, args ...any) *Refusal {
	message := fmt.Sprintf(format, args...)
	return &Refusal{kind.Code, message[:min(len(message), maxMessageBytes)]}
}

// Fields returns the ErrorCode and the ErrorMessage of a response. r may be nil.
func (r *Refusal) Fields() (messages.Code, *string) {
	if r == nil {
		return 0, nil
	}
	return r.code, &r.message
}
