package policy

import (
	"slices"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
)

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
