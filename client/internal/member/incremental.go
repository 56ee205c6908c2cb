package member

import (
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/client/internal/cluster"
	"github.com/troupe-mq/troupe/client/internal/fetch"
)

// The epochs with which a member leaves: for good, or to return under its instance ID.
const leaveEpoch, staticLeaveEpoch = -1, -2

// incremental is a session under KIP-848, in which the coordinator assigns the partitions.
type incremental struct {
	*Member
	id    string
	epoch int32
	// target is what the coordinator last assigned, and owned what the consumer may be reading.
	target, owned []partitionID
	names         map[[16]byte]string
	failures      int
}

type partitionID struct {
	topic     [16]byte
	partition int32
}

func (n *incremental) serve(ctx context.Context) error {
	// The coordinator names topics by ID.
	if _, err := n.partitionCounts(ctx, n.subscription()); err != nil {
		return err
	}
	for {
		pause, err := n.heartbeat(ctx)
		if err != nil {
			return err
		}
		revoked, wanted := without(n.owned, n.target), without(n.target, n.owned)
		gained := slices.DeleteFunc(slices.Clone(wanted), n.topicUnknown)
		switch {
		case len(revoked) > 0:
			err = n.handOver(ctx, Change{Revoke: n.named(revoked)}, pause, n.heartbeat)
			n.owned = without(n.owned, revoked)
		case len(gained) > 0:
			// These are reported as owned from the offer on. Otherwise, if the coordinator revoked one
			// meanwhile, it would take it as released and give it to another member at once.
			n.owned = append(n.owned, gained...)
			err = n.handOver(ctx, Change{Assign: n.named(gained)}, pause, n.heartbeat)
		case len(wanted) > 0:
			n.config.Cluster.Refresh()
			err = cluster.Sleep(ctx, min(pause, reportPause/4))
		default:
			err = cluster.Sleep(ctx, pause)
		}
		if err != nil {
			return err
		}
	}
}

func (n *incremental) topicUnknown(s partitionID) bool {
	if n.names[s.topic] == "" {
		for name, topic := range n.config.Cluster.Metadata().Topics {
			if topic.ID == s.topic {
				n.names[s.topic] = name
			}
		}
	}
	return n.names[s.topic] == ""
}

func (n *incremental) named(ids []partitionID) []fetch.Partition {
	partitions := make([]fetch.Partition, len(ids))
	for i, s := range ids {
		partitions[i] = fetch.Partition{Topic: n.names[s.topic], Partition: s.partition}
	}
	slices.SortFunc(partitions, fetch.Partition.Compare)
	return partitions
}

// heartbeat sends the member's full state, to which the coordinator replies with the full assignment. So a
// lost request or response needs no recovery.
func (n *incremental) heartbeat(ctx context.Context) (time.Duration, error) {
	if err := n.checkPolls(); err != nil {
		return 0, err
	}
	request := n.newRequest(n.epoch)
	request.RackID, request.RebalanceTimeoutMillis = optional(n.config.Rack), cluster.Millis(n.config.PollTimeout)
	request.SubscribedTopicNames, request.Topics = n.subscription(), []kmsg.ConsumerGroupHeartbeatRequestTopic{}
	owned := map[[16]byte][]int32{}
	for _, s := range n.owned {
		owned[s.topic] = append(owned[s.topic], s.partition)
	}
	for topic, partitions := range owned {
		request.Topics = append(request.Topics, kmsg.ConsumerGroupHeartbeatRequestTopic{TopicID: topic, Partitions: partitions})
	}
	response, err := sendHeartbeat(ctx, n.Member, request, heartbeatError)
	if err != nil {
		n.failures++
		return n.handleError(ctx, err, n.failures-1)
	}
	if response.MemberID != nil {
		n.id = *response.MemberID
	}
	n.epoch, n.failures = response.MemberEpoch, 0
	n.identity.Store(&Identity{n.id, n.epoch})
	if response.Assignment != nil {
		n.target = nil
		for _, topic := range response.Assignment.Topics {
			for _, partition := range topic.Partitions {
				if partition >= 0 {
					n.target = append(n.target, partitionID{topic.TopicID, partition})
				}
			}
		}
	}
	return max(time.Duration(response.HeartbeatIntervalMillis)*time.Millisecond, 10*time.Millisecond), nil
}

func (n *incremental) newRequest(epoch int32) *kmsg.ConsumerGroupHeartbeatRequest {
	request := kmsg.NewPtrConsumerGroupHeartbeatRequest()
	request.Group, request.MemberID, request.MemberEpoch, request.InstanceID = n.config.Group, n.id, epoch, optional(n.config.InstanceID)
	return request
}

func heartbeatError(r *kmsg.ConsumerGroupHeartbeatResponse) error {
	return cluster.Err(r.ErrorCode, r.ErrorMessage)
}

func (n *incremental) leave(ctx context.Context) error {
	request := n.newRequest(leaveEpoch)
	if n.config.InstanceID != "" {
		request.MemberEpoch = staticLeaveEpoch
	}
	return askShared(ctx, n.Member, request, heartbeatError)
}
