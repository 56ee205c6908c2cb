package policy

import (
	"log/slog"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/balance"
	"github.com/troupe-mq/troupe/messages/metadata"
)

// target gives the assignment that a partition will have once any reassignment is over.
func target(p *metadata.Partition) nodes { return without(p.Replicas, p.Removing...) }

func reassigning(p *metadata.Partition) bool { return len(p.Adding)+len(p.Removing) > 0 }

// reassign begins a reassignment, in place of any under way. A replica that the
// earlier one was adding goes at once, unless an election might need it.
func (r *revision) reassign(assignment nodes) {
	original := without(r.Replicas, r.Adding...)
	needed := among(r.Adding, with(r.complete, r.doubted...))
	r.Adding = without(assignment, original...)
	r.Removing = without(with(original, needed...), assignment...)
	r.Replicas, r.Balancing = with(assignment, r.Removing...), false
}

// reassigned reports whether the old replicas can go: the new ones are in sync,
// and those that stay are enough to take writes.
func (d *Draft) reassigned(r *revision) bool {
	if !reassigning(&r.Partition) || len(without(r.Adding, r.ISR...)) > 0 {
		return false
	}
	staying := target(&r.Partition)
	return len(filter(among(staying, r.ISR), d.active)) >= int(d.minISR(r.id.Topic, len(staying)))
}

func (d *Draft) alterReassignments(request *kmsg.AlterPartitionAssignmentsRequest) kmsg.Response {
	response := kmsg.NewPtrAlterPartitionAssignmentsResponse()
	mayResize := request.Version == 0 || request.AllowReplicationFactorChange
	response.AllowReplicationFactorChange = mayResize
	for _, asked := range request.Topics {
		topic := kmsg.NewAlterPartitionAssignmentsResponseTopic()
		topic.Topic = asked.Topic
		for _, p := range asked.Partitions {
			id, refused := d.findPartition(asked.Topic, p.Partition)
			switch {
			case refused != nil:
			case p.Replicas == nil:
				refused = d.cancelReassignment(id)
			default:
				refused = d.beginReassignment(id, p.Replicas, mayResize, balance.Marked(&request.UnknownTags))
			}
			result := kmsg.NewAlterPartitionAssignmentsResponseTopicPartition()
			result.Partition = p.Partition
			result.ErrorCode, result.ErrorMessage = refused.fields()
			topic.Partitions = append(topic.Partitions, result)
		}
		response.Topics = append(response.Topics, topic)
	}
	return response
}

func (d *Draft) beginReassignment(id messages.PartitionID, assignment nodes, mayResize, forBalancer bool) *refusal {
	if refused := d.checkAssignment(assignment); refused != nil {
		return refused
	}
	before := target(d.Partition(id))
	if refused := d.checkCommissioned(without(assignment, d.Partition(id).Replicas...)); refused != nil {
		return refused
	}
	if factor := len(before); !mayResize && len(assignment) != factor {
		return refuse(kerr.InvalidReplicationFactor, "The replication factor would change from %d to %d, which the request does not allow.", factor, len(assignment))
	}
	switch {
	case forBalancer && slices.Equal(assignment, before):
		d.update(id, func(r *revision) { r.Pinned = false })
		return nil
	case forBalancer:
		d.overrule(id, func(r *revision) { r.rebalance(assignment) })
	default:
		d.overrule(id, func(r *revision) {
			r.reassign(assignment)
			r.Pinned = true
		})
	}
	d.note(slog.LevelInfo, "reassigning a partition", "partition", d.partitionName(id), "replicas", slices.Clone(assignment))
	return nil
}

func (d *Draft) cancelReassignment(id messages.PartitionID) *refusal {
	p := d.Partition(id)
	if !reassigning(p) {
		return refuse(kerr.NoReassignmentInProgress, "The partition is not being reassigned.")
	}
	original := without(p.Replicas, p.Adding...)
	complete := with(p.ISR, p.Eligible...)
	switch kept := len(among(original, complete)); {
	case len(among(p.Adding, with(complete, p.LastKnown...))) == 0:
	case kept == 0:
		return refuse(kerr.InvalidReplicaAssignment, "Cancelling could lose records: none of the original replicas %v is in sync.", original)
	case kept < int(p.MinISR):
		return refuse(kerr.InvalidReplicaAssignment, "Cancelling would leave committed records on fewer brokers than min.insync.replicas, which is %d. "+
			"Wait until more of the original replicas %v are in sync, or move the partition elsewhere.", p.MinISR, original)
	}
	d.overrule(id, func(r *revision) {
		// Without a pin, the balancer would begin its move again.
		r.Pinned, r.Balancing = r.Pinned || r.Balancing, false
		r.Replicas, r.Adding, r.Removing = original, nil, nil
	})
	d.note(slog.LevelInfo, "cancelled a reassignment", "partition", d.partitionName(id), "replicas", original)
	return nil
}

// overrule applies an operator's assignment. A topic whose replication factor the
// operator has chosen grows no more by itself.
func (d *Draft) overrule(id messages.PartitionID, decide func(*revision)) {
	factor := len(target(d.Partition(id)))
	d.update(id, decide)
	if len(target(d.Partition(id))) != factor {
		d.edit(id.Topic).DefaultReplication = false
	}
}

func (d *Draft) checkAssignment(assignment nodes) *refusal {
	if len(assignment) == 0 {
		return refuse(kerr.InvalidReplicaAssignment, "An assignment needs at least one replica.")
	}
	if i := slices.IndexFunc(assignment, func(node messages.NodeID) bool { return d.Broker(node) == nil }); i >= 0 {
		return refuse(kerr.InvalidReplicaAssignment, "The assignment names broker %d, which is not registered.", assignment[i])
	}
	if !distinct(assignment) {
		return refuse(kerr.InvalidReplicaAssignment, "The assignment names a broker more than once.")
	}
	return nil
}

func (d *Draft) listReassignments(request *kmsg.ListPartitionReassignmentsRequest) kmsg.Response {
	response := kmsg.NewPtrListPartitionReassignmentsResponse()
	if balance.Marked(&request.UnknownTags) {
		d.describeBalance(response)
	}
	topics := request.Topics
	if topics == nil {
		for t := range d.Topics.All() {
			topics = append(topics, kmsg.ListPartitionReassignmentsRequestTopic{Topic: t.Name, Partitions: indexes(t)})
		}
	}
	for _, asked := range topics {
		topic := kmsg.NewListPartitionReassignmentsResponseTopic()
		topic.Topic = asked.Topic
		t := d.Topic(asked.Topic)
		for _, index := range asked.Partitions {
			if p := t.Partition(index); p != nil && reassigning(p) {
				result := kmsg.NewListPartitionReassignmentsResponseTopicPartition()
				result.Partition, result.Replicas = index, slices.Clone(p.Replicas)
				result.AddingReplicas, result.RemovingReplicas = slices.Clone(p.Adding), slices.Clone(p.Removing)
				topic.Partitions = append(topic.Partitions, result)
			}
		}
		if len(topic.Partitions) > 0 {
			response.Topics = append(response.Topics, topic)
		}
	}
	return response
}
