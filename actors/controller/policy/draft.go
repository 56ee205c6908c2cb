package policy

import (
	"context"
	"iter"
	"log/slog"
	"slices"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/settings"
)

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
