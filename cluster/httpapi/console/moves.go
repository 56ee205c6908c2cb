package console

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages"
)

type moveAnswer struct {
	Topic string `json:"topic"`
	partitionAnswer
	Adding   []messages.NodeID `json:"adding"`
	Removing []messages.NodeID `json:"removing"`
	// ByBalancer is false for a move that an operator asked for.
	ByBalancer bool `json:"byBalancer"`
}

func listMoves(c *call) (any, error) {
	// Kafka asks the same for ListPartitionReassignments.
	if err := c.RequireCluster(kmsg.ACLOperationDescribe); err != nil {
		return nil, err
	}
	var all []topicPartition
	for t := range c.View.Topics.All() {
		for index, p := range t.Partitions {
			if p.Reassigning() {
				all = append(all, topicPartition{t, int32(index)})
			}
		}
	}
	moves, page := paginate(c, all, topicPartition.key)
	s := c.replicaStates(topicsIn(moves)...)
	return list[moveAnswer]{mapped(moves, func(m topicPartition) moveAnswer {
		p := m.topic.Partitions[m.index]
		return moveAnswer{m.topic.Name, c.describePartition(m.topic, m.index, s), sorted(p.Adding), sorted(p.Removing), p.Balancing}
	}), page, s.unreachable}, nil
}
