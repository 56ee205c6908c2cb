package workload

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/testkit/sim/internal/trace"
)

type leader struct {
	node, epoch int32
}

// The kinds of coordinator, as FindCoordinator numbers them.
const (
	groupCoordinator int8 = iota
	transactionCoordinator
)

// metadata asks some broker about a topic. It gives nil if that broker is silent
// or does not know it.
func (c *client) metadata(name string) *kmsg.MetadataResponseTopic {
	request := versioned(c, 10, kmsg.NewPtrMetadataRequest())
	request.Topics = []kmsg.MetadataRequestTopic{{Topic: &name}}
	response := call[*kmsg.MetadataResponse](c, c.anyBroker(), request, 0)
	if response == nil {
		return nil
	}
	if len(response.Brokers) == 0 || len(response.Topics) != 1 {
		c.Fail("%s asked about one topic, and got %s", c.name, trace.Describe(response))
		return nil
	}
	t := &response.Topics[0]
	if !c.expect(kmsg.Metadata, name, t.ErrorCode) {
		return nil
	}
	return t
}

// leaderOf gives the leader that the client knows of, or asks once. The answer
// may be stale, as it may for any client.
func (c *client) leaderOf(p *partition) (leader, bool) {
	if l, known := c.leaders[p.id()]; known {
		return l, true
	}
	if t := c.metadata(p.topic.Name); t != nil {
		for _, q := range t.Partitions {
			if q.Leader != messages.NoNode {
				c.leaders[messages.PartitionID{Topic: t.TopicID, Index: q.Partition}] = leader{q.Leader, q.LeaderEpoch}
			}
		}
	}
	l, known := c.leaders[p.id()]
	return l, known
}

// isCurrentLeader reports whether l still has the latest leader epoch.
func (c *client) isCurrentLeader(p *partition, l leader) bool {
	now := c.committedImage().Partition(p.id())
	return now != nil && now.LeaderEpoch == l.epoch
}

func (c *client) forgetLeader(p *partition) { delete(c.leaders, p.id()) }

// callCoordinator sends a request to the coordinator of key, which it looks up if need be. It gives nil if there
// is no coordinator or no response.
func callCoordinator[R kmsg.Response](c *client, kind int8, key string, request kmsg.Request, held time.Duration) (response R) {
	node, known := c.coordinators[key]
	if !known {
		find := versioned(c, 4, kmsg.NewPtrFindCoordinatorRequest())
		find.CoordinatorType, find.CoordinatorKeys = kind, []string{key}
		found := call[*kmsg.FindCoordinatorResponse](c, c.anyBroker(), find, 0)
		if found == nil || !c.expect(kmsg.FindCoordinator, key, found.Coordinators[0].ErrorCode) {
			return response
		}
		node = found.Coordinators[0].NodeID
		c.coordinators[key] = node
	}
	response, answered := c.await(c.send(node, request), held).(R)
	if !answered {
		delete(c.coordinators, key)
	}
	return response
}

// expectFromCoordinator is expect, but also forgets a coordinator that has moved.
func (c *client) expectFromCoordinator(api kmsg.Key, key string, code messages.Code, allowed ...*kerr.Error) bool {
	switch code {
	case 0:
		c.failures = 0
	case kerr.NotCoordinator.Code, kerr.CoordinatorNotAvailable.Code, kerr.RequestTimedOut.Code:
		delete(c.coordinators, key)
	}
	return c.expect(api, key, code, allowed...)
}
