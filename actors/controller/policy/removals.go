package policy

import (
	"cmp"
	"maps"
	"slices"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
)

// folder is one replica's place on one broker. It has at most one pending removal,
// and none while the replica is assigned.
type folder struct {
	node      messages.NodeID
	partition messages.PartitionID
}

func folderOf(r metadata.Removal) folder { return folder{r.Node, r.Partition} }

func (d *Draft) pendingRemovals() map[folder]metadata.Removal {
	if d.removals == nil {
		d.removals = make(map[folder]metadata.Removal, len(d.base.Removals))
		for _, r := range d.base.Removals {
			d.removals[folderOf(r)] = r
		}
	}
	return d.removals
}

// ConfirmRemovals ends the orders that a broker has carried out. Confirming an
// earlier order for a folder leaves a later one standing.
func (d *Draft) ConfirmRemovals(done []metadata.Removal) {
	pending := d.pendingRemovals()
	for _, r := range done {
		if pending[folderOf(r)] == r {
			delete(pending, folderOf(r))
		}
	}
}

// orderRemoval passes over an unregistered broker, which would never confirm.
func (d *Draft) orderRemoval(node messages.NodeID, id messages.PartitionID, topic string) {
	if d.Broker(node) != nil {
		d.pendingRemovals()[folder{node, id}] = metadata.Removal{Node: node, Partition: id, TopicName: topic, Sequence: d.sequence()}
	}
}

// cancelRemoval is for a replica that is assigned again. Whether or not its old
// folder survives, it is outside the ISR and must catch up like any new replica.
func (d *Draft) cancelRemoval(node messages.NodeID, id messages.PartitionID) {
	delete(d.pendingRemovals(), folder{node, id})
}

func (d *Draft) forgetRemovals(node messages.NodeID) {
	maps.DeleteFunc(d.pendingRemovals(), func(f folder, _ metadata.Removal) bool { return f.node == node })
}

func (d *Draft) removalChanges() (ended, added []metadata.Removal) {
	if d.removals == nil {
		return nil, nil
	}
	for _, r := range d.base.Removals {
		if d.removals[folderOf(r)] != r {
			ended = append(ended, r)
		}
	}
	for _, r := range d.removals {
		if r.Sequence == d.sequence() {
			added = append(added, r)
		}
	}
	slices.SortFunc(added, func(a, b metadata.Removal) int {
		return cmp.Or(a.Partition.Compare(b.Partition), cmp.Compare(a.Node, b.Node))
	})
	return ended, added
}
