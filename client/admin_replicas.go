package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/client/internal/cluster"
	"github.com/troupe-mq/troupe/messages/diagnostics"
)

// Reassignment is a move of a partition that is under way.
type Reassignment struct {
	// Replicas has the brokers of both Adding and Removing, until the move ends.
	Replicas, Adding, Removing []int32
}

func partitionError(topic string, partition int32, code int16, message *string) error {
	if err := cluster.Err(code, message); err != nil {
		return fmt.Errorf("%v: %w", TopicPartition{topic, partition}, err)
	}
	return nil
}

// Reassign starts to move partitions to the given brokers, preferred leader first. A
// nil list cancels a partition's move. Each partition is judged by itself, and the
// error names those that were refused.
func (a *Admin) Reassign(ctx context.Context, replicas map[TopicPartition][]int32) error {
	request := kmsg.NewPtrAlterPartitionAssignmentsRequest()
	for name, partitions := range partitionsByTopic(replicas) {
		topic := kmsg.AlterPartitionAssignmentsRequestTopic{Topic: name}
		for _, partition := range partitions {
			topic.Partitions = append(topic.Partitions,
				kmsg.AlterPartitionAssignmentsRequestTopicPartition{Partition: partition, Replicas: replicas[TopicPartition{name, partition}]})
		}
		request.Topics = append(request.Topics, topic)
	}
	return change(ctx, a, "reassigning", request, &request.TimeoutMillis, func(r *kmsg.AlterPartitionAssignmentsResponse) error {
		var errs []error
		for _, t := range r.Topics {
			for _, p := range t.Partitions {
				errs = append(errs, partitionError(t.Topic, p.Partition, p.ErrorCode, p.ErrorMessage))
			}
		}
		return cmp.Or(cluster.Err(r.ErrorCode, r.ErrorMessage), errors.Join(errs...))
	})
}

// Reassignments gives the moves that are under way.
func (a *Admin) Reassignments(ctx context.Context) (map[TopicPartition]Reassignment, error) {
	request := kmsg.NewPtrListPartitionReassignmentsRequest()
	var moves map[TopicPartition]Reassignment
	err := change(ctx, a, "listing reassignments", request, &request.TimeoutMillis, func(r *kmsg.ListPartitionReassignmentsResponse) error {
		if err := cluster.Err(r.ErrorCode, r.ErrorMessage); err != nil {
			return err
		}
		moves = map[TopicPartition]Reassignment{}
		for _, t := range r.Topics {
			for _, p := range t.Partitions {
				moves[TopicPartition{t.Topic, p.Partition}] = Reassignment{p.Replicas, p.AddingReplicas, p.RemovingReplicas}
			}
		}
		return nil
	})
	return moves, err
}

// ElectPreferredLeaders gives each partition back to its first replica. With no
// partitions it does so for all. One that is led by it already is no error.
func (a *Admin) ElectPreferredLeaders(ctx context.Context, partitions ...TopicPartition) error {
	return a.elect(ctx, 0, partitions)
}

// ElectUncleanLeader gives a partition without a leader to a replica that is out of
// sync. The records that this replica lacks are lost. A partition with a leader keeps it.
func (a *Admin) ElectUncleanLeader(ctx context.Context, partition TopicPartition) error {
	return a.elect(ctx, 1, []TopicPartition{partition})
}

// AcceptLoss is [Admin.ElectUncleanLeader] for partitions in which every replica that had all
// records has lost data. One that only waits for a broker keeps waiting, and gives
// kerr.EligibleLeadersNotAvailable. Kafka has no such request.
func (a *Admin) AcceptLoss(ctx context.Context, partitions ...TopicPartition) error {
	return a.elect(ctx, diagnostics.AcceptLossElection, partitions)
}

func (a *Admin) elect(ctx context.Context, kind int8, partitions []TopicPartition) error {
	set := map[TopicPartition]bool{}
	for _, tp := range partitions {
		set[tp] = true
	}
	request := kmsg.NewPtrElectLeadersRequest()
	request.ElectionType = kind
	for name, partitions := range partitionsByTopic(set) {
		request.Topics = append(request.Topics, kmsg.ElectLeadersRequestTopic{Topic: name, Partitions: partitions})
	}
	return change(ctx, a, "electing leaders", request, &request.TimeoutMillis, func(r *kmsg.ElectLeadersResponse) error {
		var errs []error
		for _, t := range r.Topics {
			for _, p := range t.Partitions {
				if p.ErrorCode != kerr.ElectionNotNeeded.Code {
					errs = append(errs, partitionError(t.Topic, p.Partition, p.ErrorCode, p.ErrorMessage))
				}
			}
		}
		err := cmp.Or(cluster.Err(r.ErrorCode, nil), errors.Join(errs...))
		if errors.Is(err, kerr.PreferredLeaderNotAvailable) || errors.Is(err, kerr.EligibleLeadersNotAvailable) {
			return cluster.Final(err) // a broker that is down may stay so for long
		}
		return err
	})
}
