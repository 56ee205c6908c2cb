package policy

import (
	"cmp"
	"context"
	"iter"
	"log/slog"
	"maps"
	"slices"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/settings"
)

// Draft is an image and the decisions made on it so far. Each decision sees the
// ones before it. Nobody else sees any of them until the delta commits, so an
// answer that a decision gives must be held back until then.
type Draft struct {
	policy *Policy
	base   *metadata.Image
	// settings leaves out this broker's own dynamic layer: decisions are the cluster's.
	settings *settings.Broker

	generation int64
	level      metadata.FeatureLevel
	clusterID  string
	controller *messages.NodeID
	producerID int64
	// brokers is in order of ID. It is replaced, never changed in place.
	brokers []*metadata.Broker
	configs map[messages.NodeID]map[string]string
	access  metadata.Access

	// edited has the draft's own copy of each topic in editOrder, or nil if it is deleted.
	edited    map[messages.UUID]*metadata.Topic
	editOrder []messages.UUID
	created   map[string]messages.UUID
	resolved  map[messages.UUID]*settings.Topic
	standings map[messages.PartitionID]standing

	// These two are built when first needed.
	removals map[folder]metadata.Removal
	tally    *census

	events []event
}

type event struct {
	level   slog.Level
	message string
	attrs   []any
}

func (d *Draft) note(level slog.Level, message string, attrs ...any) {
	d.events = append(d.events, event{level, message, attrs})
}

// Log writes what the draft decided. Call it once the delta has committed.
func (d *Draft) Log(logger *slog.Logger) {
	for _, e := range d.events {
		logger.Log(context.Background(), e.level, e.message, e.attrs...)
	}
}

// Changed reports whether the draft has anything to commit.
func (d *Draft) Changed() bool { return d.Delta() != nil }

// Delta gives what the decisions changed, or nil if they changed nothing.
func (d *Draft) Delta() *metadata.Delta {
	delta := &metadata.Delta{
		Generation: d.generation,
		Sequence:   d.sequence(),
		Previous:   d.base.Position.Hash,
		Level:      d.level,
		ClusterID:  d.clusterID,
		Controller: d.controller,
	}
	if d.producerID != d.base.NextProducerID {
		delta.NextProducerID = d.producerID
	}
	for _, b := range d.brokers {
		if b != d.base.Broker(b.ID) {
			delta.Brokers = append(delta.Brokers, b)
		}
	}
	for _, b := range d.base.Brokers {
		if d.Broker(b.ID) == nil {
			delta.Unregistered = append(delta.Unregistered, b.ID)
		}
	}
	for _, id := range d.editOrder {
		before, after := d.base.TopicByID(id), d.edited[id]
		if after != nil {
			if change := topicChange(before, after); change.Header != nil || change.Partitions != nil {
				delta.Topics = append(delta.Topics, change)
			}
		} else if before != nil {
			delta.DeletedTopics = append(delta.DeletedTopics, id)
		}
	}
	for _, node := range slices.Sorted(maps.Keys(d.configs)) {
		if !maps.Equal(d.configs[node], d.base.Configs[node]) {
			delta.Configs = append(delta.Configs, metadata.ConfigChange{Node: node, Values: d.configs[node]})
		}
	}
	delta.EndedRemovals, delta.Removals = d.removalChanges()
	delta.Access = d.access.Since(&d.base.Access)

	changes := len(delta.Brokers) + len(delta.Unregistered) + len(delta.Topics) + len(delta.DeletedTopics) +
		len(delta.Configs) + len(delta.EndedRemovals) + len(delta.Removals)
	if changes == 0 && d.level == d.base.Level && delta.Controller == nil && delta.NextProducerID == 0 && delta.Access == nil {
		return nil
	}
	return delta
}

func topicChange(before, after *metadata.Topic) metadata.TopicChange {
	change := metadata.TopicChange{ID: after.ID}
	if before == nil || before.DefaultReplication != after.DefaultReplication || !maps.Equal(before.Config, after.Config) {
		change.Header = &metadata.Topic{Name: after.Name, Config: after.Config, DefaultReplication: after.DefaultReplication}
	}
	for index, p := range partitions(after) {
		if p != before.Partition(index) {
			change.Partitions = append(change.Partitions, metadata.PartitionChange{Index: index, State: p})
		}
	}
	return change
}

// sequence is that of the delta that the draft will yield.
func (d *Draft) sequence() int64 { return d.base.Position.Sequence + 1 }

// Broker gives a node's registration as the draft has it, or nil.
func (d *Draft) Broker(node messages.NodeID) *metadata.Broker {
	if i, found := d.findBroker(node); found {
		return d.brokers[i]
	}
	return nil
}

// Brokers gives the registrations as the draft has them, in order of ID.
func (d *Draft) Brokers() []*metadata.Broker { return d.brokers }

func (d *Draft) findBroker(node messages.NodeID) (int, bool) {
	return slices.BinarySearchFunc(d.brokers, node, func(b *metadata.Broker, id messages.NodeID) int { return cmp.Compare(b.ID, id) })
}

func (d *Draft) putBroker(b metadata.Broker) {
	i, found := d.findBroker(b.ID)
	d.brokers = slices.Clone(d.brokers)
	if found {
		d.brokers[i] = &b
	} else {
		d.brokers = slices.Insert(d.brokers, i, &b)
	}
}

func (d *Draft) active(node messages.NodeID) bool { return d.Broker(node).Active() }

func (d *Draft) topic(id messages.UUID) *metadata.Topic {
	if t, edited := d.edited[id]; edited {
		return t
	}
	return d.base.TopicByID(id)
}

func (d *Draft) topicNamed(name string) *metadata.Topic {
	if id, created := d.created[name]; created {
		return d.topic(id)
	}
	if t := d.base.Topic(name); t != nil {
		return d.topic(t.ID)
	}
	return nil
}

func (d *Draft) partition(id messages.PartitionID) *metadata.Partition {
	return d.topic(id.Topic).Partition(id.Index)
}

func (d *Draft) partitionName(id messages.PartitionID) string {
	return messages.PartitionName(d.topic(id.Topic).Name, id.Index)
}

// topics yields the image's topics, then those that the draft created.
func (d *Draft) topics() iter.Seq[*metadata.Topic] {
	return func(yield func(*metadata.Topic) bool) {
		for _, t := range d.base.Topics {
			t = d.topic(t.ID)
			if t != nil && !yield(t) {
				return
			}
		}
		for _, id := range d.editOrder {
			if t := d.edited[id]; t != nil && d.base.TopicByID(id) == nil && !yield(t) {
				return
			}
		}
	}
}

func partitions(t *metadata.Topic) iter.Seq2[int32, *metadata.Partition] {
	return func(yield func(int32, *metadata.Partition) bool) {
		for i, p := range t.Partitions {
			if !yield(int32(i), p) {
				return
			}
		}
	}
}

// allPartitions yields every partition. The loop may update the one in hand.
func (d *Draft) allPartitions() iter.Seq2[messages.PartitionID, *metadata.Partition] {
	return func(yield func(messages.PartitionID, *metadata.Partition) bool) {
		for t := range d.topics() {
			for index, p := range partitions(t) {
				if !yield(messages.PartitionID{Topic: t.ID, Index: index}, p) {
					return
				}
			}
		}
	}
}

// edit gives a copy of an existing topic that the draft may change in place.
func (d *Draft) edit(id messages.UUID) *metadata.Topic {
	if t := d.edited[id]; t != nil {
		return t
	}
	t := *d.base.TopicByID(id)
	t.Partitions = slices.Clone(t.Partitions)
	d.putTopic(id, &t)
	return &t
}

func (d *Draft) putTopic(id messages.UUID, t *metadata.Topic) {
	if _, edited := d.edited[id]; !edited {
		d.editOrder = append(d.editOrder, id)
	}
	d.edited[id] = t
}

func (d *Draft) topicSettings(id messages.UUID) *settings.Topic {
	if d.resolved[id] == nil {
		d.resolved[id] = d.settings.ForTopic(d.topic(id).Config)
	}
	return d.resolved[id]
}

func (d *Draft) dynamicConfig(node messages.NodeID) map[string]string {
	if values, changed := d.configs[node]; changed {
		return values
	}
	return d.base.Configs[node]
}
