package policy

import (
	"log/slog"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/diagnostics"
)

// The election types of ElectLeaders.
const (
	preferredElection = 0
	uncleanElection   = 1
)

// maxRebalanceMoves bounds how many partitions one Rebalance disturbs.
const maxRebalanceMoves = 1000

// Rebalance hands leadership back to preferred replicas that are in sync, if
// auto.leader.rebalance.enable allows.
func (d *Draft) Rebalance() {
	if !d.Settings.AutoLeaderRebalance {
		return
	}
	moved := 0
	for id, p := range d.allPartitions() {
		if moved < maxRebalanceMoves && p.Leader != p.Replicas[0] && d.electPreferred(id) == nil {
			moved++
		}
	}
	if moved > 0 {
		d.note(slog.LevelInfo, "returned leadership to preferred replicas", "partitions", moved)
	}
}

func (d *Draft) electPreferred(id messages.PartitionID) *refusal {
	p := d.Partition(id)
	preferred := p.Replicas[0]
	switch {
	case p.Leader == preferred:
		return refuse(kerr.ElectionNotNeeded, "The preferred replica leads already.")
	case !slices.Contains(p.ISR, preferred):
		return refuse(kerr.PreferredLeaderNotAvailable, "The preferred replica, on broker %d, is not in sync.", preferred)
	case d.byDisk(preferred, p.Leader) > 0:
		return refuse(kerr.PreferredLeaderNotAvailable, "The disk of the preferred replica, on broker %d, is %v.", preferred, d.Broker(preferred).DiskState)
	case d.strands(id, p, preferred):
		return refuse(kerr.PreferredLeaderNotAvailable, "Too few replicas have room on their disks for min.insync.replicas.")
	}
	d.update(id, func(r *revision) { r.Leader = preferred })
	return nil
}

// force elects the running replica with the newest log.
func (d *Draft) force(id messages.PartitionID) *refusal {
	if d.Partition(id).Leader != messages.NoNode {
		return refuse(kerr.ElectionNotNeeded, "The partition has a leader.")
	}
	s := d.survey(id)
	if opening := filter(s.silent, d.active); len(opening) > 0 {
		return refuse(kerr.ReplicaNotAvailable, "Broker %d runs, and has yet to say how far its log reaches. Try again, or stop it to go on without it.", opening[0])
	}
	if s.bestActive == messages.NoNode {
		return refuse(kerr.EligibleLeadersNotAvailable, "No running broker has an intact replica. Start one, or salvage a damaged log as docs/recovery.md describes.")
	}
	d.electUnclean(id, s.bestActive, s, "an operator forced the election")
	return nil
}

// acceptLoss is force for a partition that has no candidate left.
func (d *Draft) acceptLoss(id messages.PartitionID) *refusal {
	if p := d.Partition(id); p.Leader == messages.NoNode && !p.AwaitsOperator() {
		return refuse(kerr.EligibleLeadersNotAvailable, "Brokers %v may have all its records. Start them, or force the election of this partition by name.", with(p.Eligible, p.LastKnown...))
	}
	return d.force(id)
}

func (d *Draft) electLeaders(request *kmsg.ElectLeadersRequest) kmsg.Response {
	response := kmsg.NewPtrElectLeadersResponse()
	elect := d.electPreferred
	switch request.ElectionType {
	case preferredElection:
	case uncleanElection:
		elect = d.force
	case diagnostics.AcceptLossElection:
		elect = d.acceptLoss
	default:
		response.ErrorCode = kerr.InvalidRequest.Code
		return response
	}
	topics, everything := request.Topics, request.Topics == nil
	if everything {
		for t := range d.Topics.All() {
			topics = append(topics, kmsg.ElectLeadersRequestTopic{Topic: t.Name, Partitions: indexes(t)})
		}
	}
	for _, asked := range topics {
		topic := kmsg.NewElectLeadersResponseTopic()
		topic.Topic = asked.Topic
		for _, index := range asked.Partitions {
			id, refused := d.findPartition(asked.Topic, index)
			if refused == nil {
				refused = elect(id)
			}
			result := kmsg.NewElectLeadersResponseTopicPartition()
			result.Partition = index
			result.ErrorCode, result.ErrorMessage = refused.fields()
			if !everything || result.ErrorCode != kerr.ElectionNotNeeded.Code {
				topic.Partitions = append(topic.Partitions, result)
			}
		}
		response.Topics = append(response.Topics, topic)
	}
	return response
}
