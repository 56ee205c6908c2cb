package console

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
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
	if err := c.needCluster(kmsg.ACLOperationDescribe); err != nil {
		return nil, err
	}
	type move struct {
		topic *metadata.Topic
		index int32
	}
	var all []move
	for t := range c.view.Topics.All() {
		for index, p := range t.Partitions {
			if moving(p) {
				all = append(all, move{t, int32(index)})
			}
		}
	}
	moves, page, err := paginate(c, all, func(m move) string { return partitionKey(m.topic.Name, m.index) })
	if err != nil {
		return nil, err
	}
	s := c.survey(slices.Compact(mapped(moves, func(m move) *metadata.Topic { return m.topic }))...)
	return list[moveAnswer]{mapped(moves, func(m move) moveAnswer {
		p := m.topic.Partitions[m.index]
		return moveAnswer{m.topic.Name, c.describePartition(m.topic, m.index, s), sorted(p.Adding), sorted(p.Removing), p.Balancing}
	}), page, s.absent}, nil
}
