package kafkaapi

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/wire"
)

// replica finds a partition's local replica, which decides for itself whether it
// leads. topic may be nil.
func (g *Gateway) replica(topic *metadata.Topic, index int32) (messages.Mailbox, messages.Code) {
	if topic.Partition(index) == nil {
		return nil, kerr.UnknownTopicOrPartition.Code
	}
	if mailbox := g.backend.Replica(messages.PartitionID{Topic: topic.ID, Index: index}); mailbox != nil {
		return mailbox, 0
	}
	return nil, kerr.NotLeaderForPartition.Code
}

// address gives where this connection's client reaches a broker. broker may be nil.
func (c *connection) address(broker *metadata.Broker) (node wire.Node, ok bool) {
	if broker != nil {
		for _, endpoint := range broker.Endpoints {
			if endpoint.Listener == c.origin.Listener {
				return wire.Node{ID: broker.ID, Host: endpoint.Host, Port: endpoint.Port, Rack: broker.Rack}, true
			}
		}
	}
	return wire.Node{}, false
}

// liveAddress is address for a broker that is not fenced.
func (c *connection) liveAddress(view *metadata.View, id messages.NodeID) (node wire.Node, ok bool) {
	if broker := view.Broker(id); broker != nil && !broker.Fenced {
		return c.address(broker)
	}
	return wire.Node{}, false
}

// leaderHint names the leader to a client that was refused with code, which saves it a Metadata
// request, and adds the leader's address to nodes. partition may be nil.
func (c *connection) leaderHint(view *metadata.View, partition *metadata.Partition, code messages.Code, nodes *[]wire.Node) wire.Leader {
	if partition == nil {
		return wire.Leader{}
	}
	// A client sent back here before the replica is ready would retry without a pause.
	moved := code == kerr.NotLeaderForPartition.Code && partition.Leader != view.Self
	if !moved && code != kerr.FencedLeaderEpoch.Code {
		return wire.Leader{}
	}
	node, ok := c.liveAddress(view, partition.Leader)
	if !ok {
		return wire.Leader{}
	}
	if !slices.Contains(*nodes, node) {
		*nodes = append(*nodes, node)
	}
	return wire.Leader{Known: true, ID: partition.Leader, Epoch: partition.LeaderEpoch}
}

// timeout converts a request's timeout for a replica, to which zero means none.
func timeout(millis int32) time.Duration { return time.Duration(max(millis, 1)) * time.Millisecond }

func isolation(level int8) messages.Isolation {
	if level == 1 {
		return messages.ReadCommitted
	}
	return messages.ReadUncommitted
}

// nullable gives nil for an empty string.
func nullable(s string) *string {
	if s == "" {
		return nil
	}
	return &s
}
