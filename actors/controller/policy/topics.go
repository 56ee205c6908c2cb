package policy

import (
	"log/slog"
	"slices"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
)

// CreateTopic adds a topic, which has no partitions yet, and returns the ID that it has given it.
func (d *Draft) CreateTopic(t metadata.Topic) messages.UUID {
	t.ID = messages.NewUUID(d.policy.random)
	d.Topics, d.created[CollisionKey(t.Name)] = d.Topics.With(&t), t.Name
	return t.ID
}

// AddPartitions gives a topic one more partition for each assignment. The balancer leaves pinned ones where they are.
func (d *Draft) AddPartitions(id messages.UUID, assignments []nodes, pinned bool) {
	t := d.edit(id)
	for _, replicas := range assignments {
		d.totals.add(replicas, 1)
		isr := filter(replicas, d.active)
		r := partitionEdit{id: messages.PartitionID{Topic: id}}
		r.Partition = metadata.Partition{Replicas: replicas, ISR: isr, Leader: isr[0], MinISR: d.minISR(id, len(replicas)), Pinned: pinned}
		d.preferBetterDisks(&r)
		if len(r.ISR) < int(r.MinISR) {
			// Nothing commits below the minimum, so the others hold every committed record too.
			r.Eligible = without(replicas, r.ISR...)
		}
		t.Partitions = append(t.Partitions, new(r.Partition))
	}
}

// DeleteTopic deletes a topic, and orders its replicas' folders to be deleted.
func (d *Draft) DeleteTopic(t *metadata.Topic) {
	var orders []metadata.Removal
	for index, p := range partitions(t) {
		orders = append(orders, d.removals(t, index, p.Replicas)...)
	}
	d.Topics, d.Removals = d.Topics.Without(t), d.Removals.With(orders...)
	d.totals.addTopic(t, nil, -1)
	d.Note(slog.LevelInfo, "deleted a topic", "topic", t.Name)
}

// SetTopicConfig replaces the settings that a topic overrides.
func (d *Draft) SetTopicConfig(id messages.UUID, config map[string]string) {
	t := d.edit(id)
	t.Config = config
	delete(d.resolved, id)
	for index := range partitions(t) {
		d.update(messages.PartitionID{Topic: id, Index: index}, nil)
	}
	d.Note(slog.LevelInfo, "changed a topic's settings", "topic", t.Name, "settings", config)
}

// ConfirmRemovals drops the removals that a broker has carried out. Confirming an earlier removal of a
// folder does not drop a later one.
func (d *Draft) ConfirmRemovals(done []metadata.Removal) {
	d.Removals = d.Removals.Without(slices.DeleteFunc(slices.Clone(done), func(r metadata.Removal) bool {
		pending, _ := d.Removals.Get(r)
		return pending != r
	})...)
}

// removals returns orders to delete a partition's folder on some brokers. It leaves out
// unregistered brokers, which would never confirm.
func (d *Draft) removals(t *metadata.Topic, index int32, from nodes) (orders []metadata.Removal) {
	for _, node := range from {
		if d.Broker(node) != nil {
			id := messages.PartitionID{Topic: t.ID, Index: index}
			orders = append(orders, metadata.Removal{Node: node, Partition: id, TopicName: t.Name, Sequence: d.sequence()})
		}
	}
	return orders
}
