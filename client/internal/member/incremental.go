package member

import (
	"context"
	"crypto/rand"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/client/internal/cluster"
	"github.com/troupe-mq/troupe/client/internal/fetch"
)

// The epochs with which a member leaves: for good, or to return under its instance ID.
const leaving, leavingBriefly = -1, -2

// incremental is a term under KIP-848, in which the coordinator deals.
type incremental struct {
	*Member
	id    string
	epoch int32
	// target is what the coordinator last assigned, and owned what the consumer may be reading.
	target, owned []slot
	names         map[[16]byte]string
	failures      int
}

type slot struct {
	topic     [16]byte
	partition int32
}

func newIncremental(m *Member) *incremental {
	return &incremental{Member: m, id: rand.Text(), names: map[[16]byte]string{}}
}

func (n *incremental) serve(ctx context.Context) error {
	// The coordinator names topics by ID.
	if _, err := n.sizes(ctx, n.subscription()); err != nil {
		return err
	}
	for {
		pause, err := n.beat(ctx)
		if err != nil {
			return err
		}
		revoked, wanted := without(n.owned, n.target), without(n.target, n.owned)
		gained := slices.DeleteFunc(slices.Clone(wanted), n.nameless)
		switch {
		case len(revoked) > 0:
			err = n.hand(ctx, Change{Revoke: n.named(revoked)}, pause, n.beat)
			n.owned = without(n.owned, revoked)
		case len(gained) > 0:
			// These count as owned from the offer on. If the coordinator took one back
			// meanwhile and saw it missing, it would pass it on at once.
			n.owned = append(n.owned, gained...)
			err = n.hand(ctx, Change{Assign: n.named(gained)}, pause, n.beat)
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

func (n *incremental) nameless(s slot) bool {
	if n.names[s.topic] == "" {
		for name, topic := range n.config.Cluster.Metadata().Topics {
			if topic.ID == s.topic {
				n.names[s.topic] = name
			}
		}
	}
	return n.names[s.topic] == ""
}

func (n *incremental) named(slots []slot) []fetch.Partition {
	partitions := make([]fetch.Partition, len(slots))
	for i, s := range slots {
		partitions[i] = fetch.Partition{Topic: n.names[s.topic], Partition: s.partition}
	}
	slices.SortFunc(partitions, fetch.Partition.Compare)
	return partitions
}

// beat states everything each time, and so is told the whole assignment each time.
// That way a lost request or response needs no repair.
func (n *incremental) beat(ctx context.Context) (time.Duration, error) {
	if err := n.checkPolls(); err != nil {
		return 0, err
	}
	request := n.heartbeat(n.epoch)
	request.RackID, request.RebalanceTimeoutMillis = optional(n.config.Rack), int32(n.config.PollTimeout.Milliseconds())
	request.SubscribedTopicNames, request.Topics = n.subscription(), []kmsg.ConsumerGroupHeartbeatRequestTopic{}
	owned := map[[16]byte][]int32{}
	for _, s := range n.owned {
		owned[s.topic] = append(owned[s.topic], s.partition)
	}
	for topic, partitions := range owned {
		request.Topics = append(request.Topics, kmsg.ConsumerGroupHeartbeatRequestTopic{TopicID: topic, Partitions: partitions})
	}
	answer, err := n.askBriefly(ctx, request, heartbeatCode)
	response, answered := answer.(*kmsg.ConsumerGroupHeartbeatResponse)
	if err != nil {
		if answered {
			err = cluster.Err(response.ErrorCode, response.ErrorMessage)
		}
		n.failures++
		return n.setback(ctx, err, n.failures-1)
	}
	if response.MemberID != nil {
		n.id = *response.MemberID
	}
	n.epoch, n.failures = response.MemberEpoch, 0
	n.standing.Store(&Standing{n.id, n.epoch})
	if response.Assignment != nil {
		n.target = nil
		for _, topic := range response.Assignment.Topics {
			for _, partition := range topic.Partitions {
				if partition >= 0 {
					n.target = append(n.target, slot{topic.TopicID, partition})
				}
			}
		}
	}
	return max(time.Duration(response.HeartbeatIntervalMillis)*time.Millisecond, 10*time.Millisecond), nil
}

func (n *incremental) heartbeat(epoch int32) *kmsg.ConsumerGroupHeartbeatRequest {
	request := kmsg.NewPtrConsumerGroupHeartbeatRequest()
	request.Group, request.MemberID, request.MemberEpoch, request.InstanceID = n.config.Group, n.id, epoch, optional(n.config.InstanceID)
	return request
}

func heartbeatCode(r kmsg.Response) int16 { return r.(*kmsg.ConsumerGroupHeartbeatResponse).ErrorCode }

func (n *incremental) farewell() (kmsg.Request, func(kmsg.Response) int16) {
	if n.config.InstanceID != "" {
		return n.heartbeat(leavingBriefly), heartbeatCode
	}
	return n.heartbeat(leaving), heartbeatCode
}
