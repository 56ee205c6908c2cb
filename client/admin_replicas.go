package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/client/internal/cluster"
	"github.com/troupe-mq/troupe/messages/diagnostics"
)

// Reassignment is a move of a partition that is under way.
type Reassignment struct {
	// Replicas includes the brokers in Adding and those in Removing, until the move ends.
	Replicas, Adding, Removing []int32
}

func partitionError(topic string, partition int32, code int16, message *string) error {
	if err := cluster.Err(code, message); err != nil {
		return fmt.Errorf("%v: %w", TopicPartition{topic, partition}, err)
	}
	return nil
}

// Reassign starts moving partitions to the given brokers, preferred leader first. A nil list cancels a
// partition's move. Each partition succeeds or fails separately, and the error names those that failed.
func (a *Admin) Reassign(ctx context.Context, replicas map[TopicPartition][]int32) error {
	request := kmsg.NewPtrAlterPartitionAssignmentsRequest()
	for name, partitions := range partitionsByTopic(maps.Keys(replicas)) {
		topic := kmsg.AlterPartitionAssignmentsRequestTopic{Topic: name}
		for _, partition := range partitions {
			topic.Partitions = append(topic.Partitions,
				kmsg.AlterPartitionAssignmentsRequestTopicPartition{Partition: partition, Replicas: replicas[TopicPartition{name, partition}]})
		}
		request.Topics = append(request.Topics, topic)
	}
	return askAny(ctx, a, "reassigning", request, &request.TimeoutMillis, func(r *kmsg.AlterPartitionAssignmentsResponse) error {
		var errs []error
		for _, t := range r.Topics {
			for _, p := range t.Partitions {
				errs = append(errs, partitionError(t.Topic, p.Partition, p.ErrorCode, p.ErrorMessage))
			}
		}
		return cmp.Or(cluster.Err(r.ErrorCode, r.ErrorMessage), errors.Join(errs...))
	})
}

// Reassignments returns the moves that are under way.
func (a *Admin) Reassignments(ctx context.Context) (map[TopicPartition]Reassignment, error) {
	request := kmsg.NewPtrListPartitionReassignmentsRequest()
	var moves map[TopicPartition]Reassignment
	err := askAny(ctx, a, "listing reassignments", request, &request.TimeoutMillis, func(r *kmsg.ListPartitionReassignmentsResponse) error {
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

// ElectPreferredLeaders makes each partition's first replica its leader. With no partitions it does so for
// all. It is no error if that replica already leads.
func (a *Admin) ElectPreferredLeaders(ctx context.Context, partitions ...TopicPartition) error {
	return a.elect(ctx, 0, partitions)
}

// ElectUncleanLeader elects an out-of-sync replica for a partition that has no leader. The records that this
// replica lacks are lost. A partition with a leader keeps it.
func (a *Admin) ElectUncleanLeader(ctx context.Context, partition TopicPartition) error {
	return a.elect(ctx, 1, []TopicPartition{partition})
}

// AcceptLoss is [Admin.ElectUncleanLeader] for partitions in which every replica that had all the records has
// lost data. A partition that is only waiting for a broker to return is left as it is, with the error
// kerr.EligibleLeadersNotAvailable. Kafka has no such request.
func (a *Admin) AcceptLoss(ctx context.Context, partitions ...TopicPartition) error {
	return a.elect(ctx, diagnostics.AcceptLossElection, partitions)
}

func (a *Admin) elect(ctx context.Context, kind int8, partitions []TopicPartition) error {
	request := kmsg.NewPtrElectLeadersRequest()
	request.ElectionType = kind
	for name, partitions := range partitionsByTopic(slices.Values(partitions)) {
		request.Topics = append(request.Topics, kmsg.ElectLeadersRequestTopic{Topic: name, Partitions: partitions})
	}
	return askAny(ctx, a, "electing leaders", request, &request.TimeoutMillis, func(r *kmsg.ElectLeadersResponse) error {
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
			return cluster.Permanent(err) // a broker that is down may stay so for long
		}
		return err
	})
}
