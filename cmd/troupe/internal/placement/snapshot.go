// Package placement has the commands that decide where replicas live and which of them
// lead: cluster balance, decommission, move and elect.
package placement

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/cli"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/balance"
	"github.com/troupe-mq/troupe/messages/diagnostics"
	"github.com/troupe-mq/troupe/messages/settings"
)

// controllerWaitMillis is how long one request may wait for a controller, before it is sent again.
const controllerWaitMillis = 5000

// snapshot is the state of a cluster at one moment.
type snapshot struct {
	balance.Cluster
	// troupe says that this is the consistent view of Troupe's balancer. For Kafka, a snapshot
	// is put together from several answers, which may be of different moments.
	troupe bool
}

func takeSnapshot(ctx context.Context, admin *client.Admin) (s snapshot, err error) {
	request := kmsg.NewPtrListPartitionReassignmentsRequest()
	request.TimeoutMillis, request.Topics = controllerWaitMillis, []kmsg.ListPartitionReassignmentsRequestTopic{}
	diagnostics.Ask(&request.UnknownTags)
	err = admin.Do(ctx, request, func(answer kmsg.Response) error {
		response := answer.(*kmsg.ListPartitionReassignmentsResponse)
		s.Cluster, s.troupe = diagnostics.Get[balance.Cluster](&response.UnknownTags)
		if !s.troupe && diagnostics.Asked(&response.UnknownTags) {
			return errors.New("the broker sent the balancer's state in a form that this release cannot read")
		}
		return refusal(response.ErrorCode, response.ErrorMessage)
	})
	if err == nil && !s.troupe {
		s.Cluster, err = snapshotOfKafka(ctx, admin)
	}
	return s, err
}

func snapshotOfKafka(ctx context.Context, admin *client.Admin) (c balance.Cluster, err error) {
	info, err := admin.Cluster(ctx)
	if err != nil {
		return c, err
	}
	topics, err := admin.Topics(ctx)
	if err != nil {
		return c, err
	}
	moves, err := admin.Reassignments(ctx)
	if err != nil {
		return c, err
	}
	c.MaxMoves = int(settings.Default().Balancer.MaxMoves)
	for _, b := range info.Brokers {
		c.Brokers = append(c.Brokers, balance.Broker{ID: b.ID, Rack: b.Rack})
	}
	for _, t := range topics {
		for _, known := range t.Partitions {
			p := balance.Partition{Topic: t.Name, Index: known.Partition, Replicas: known.Replicas}
			if known.Leader >= 0 {
				p.ISR = known.ISR
			}
			if m, moving := moves[client.TopicPartition{Topic: t.Name, Partition: p.Index}]; moving {
				p.Adding, p.Removing = m.Adding, m.Removing
				p.Replicas = slices.DeleteFunc(m.Replicas, func(id int32) bool { return slices.Contains(m.Removing, id) })
			}
			c.Partitions = append(c.Partitions, p)
		}
	}
	return c, nil
}

// assign reassigns partitions on the balancer's behalf; see [diagnostics.Ask].
func assign(ctx context.Context, admin *client.Admin, moves []balance.Move) error {
	if len(moves) == 0 {
		return nil
	}
	request := kmsg.NewPtrAlterPartitionAssignmentsRequest()
	// A plan that rests on an outdated snapshot must not change a replication factor.
	request.TimeoutMillis, request.AllowReplicationFactorChange = controllerWaitMillis, false
	diagnostics.Ask(&request.UnknownTags)
	for _, m := range moves {
		request.Topics = append(request.Topics, kmsg.AlterPartitionAssignmentsRequestTopic{
			Topic: m.Topic, Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{{Partition: m.Index, Replicas: m.To}},
		})
	}
	return admin.Do(ctx, request, func(answer kmsg.Response) error {
		response := answer.(*kmsg.AlterPartitionAssignmentsResponse)
		errs := []error{refusal(response.ErrorCode, response.ErrorMessage)}
		for _, t := range response.Topics {
			for _, p := range t.Partitions {
				// A topic that was deleted meanwhile needs no move.
				if err := refusal(p.ErrorCode, p.ErrorMessage); err != nil && !errors.Is(err, kerr.UnknownTopicOrPartition) {
					errs = append(errs, fmt.Errorf("%s: %w", messages.PartitionName(t.Topic, p.Partition), err))
				}
			}
		}
		return errors.Join(errs...)
	})
}

// refusal gives the error for a code, with the broker's own message if it sent one.
func refusal(code int16, message *string) error {
	err := kerr.ErrorForCode(code)
	if err != nil && message != nil && *message != "" {
		return cli.Reword(err, *message)
	}
	return err
}

// holds reports whether a broker has a replica of a partition, if only until a move ends.
func holds(p *balance.Partition, broker int32) bool {
	return slices.Contains(p.Replicas, broker) || slices.Contains(p.Removing, broker)
}
