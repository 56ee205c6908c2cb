package kafkaapi

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages/wire"
)

// The answer for a name can be thousands of times its size, so a frame's cap does not
// bound a response. With these limits it follows the size of what the broker holds.
const (
	maxNames   = 1 << 18
	maxRepeats = 100
)

// subject is something that a request asks about.
type subject struct {
	owner, topic string
	id           [16]byte
	index        int32
}

// census counts the names in a request.
type census struct {
	seen    map[subject]struct{}
	repeats int
}

func (c *census) exceeded() bool { return len(c.seen) > maxNames || c.repeats > maxRepeats }

func (c *census) add(n subject) {
	if _, repeated := c.seen[n]; repeated {
		c.repeats++
	} else if !c.exceeded() {
		if c.seen == nil {
			c.seen = make(map[subject]struct{})
		}
		c.seen[n] = struct{}{}
	}
}

func (c *census) addKeys(keys []string) {
	for _, key := range keys {
		c.add(subject{owner: key})
	}
}

func (c *census) addPartitions(of subject, indexes []int32) {
	for _, of.index = range indexes {
		c.add(of)
	}
}

// checkNames refuses a request that would multiply the broker's state in its answer.
func checkNames(request kmsg.Request) error {
	var c census
	switch r := request.(type) {
	case *kmsg.FindCoordinatorRequest:
		c.addKeys(r.CoordinatorKeys)
	case *kmsg.DescribeGroupsRequest:
		c.addKeys(r.Groups)
	case *kmsg.ConsumerGroupDescribeRequest:
		c.addKeys(r.Groups)
	case *kmsg.DeleteGroupsRequest:
		c.addKeys(r.Groups)
	case *kmsg.DescribeTransactionsRequest:
		c.addKeys(r.TransactionalIDs)
	case *kmsg.DescribeConfigsRequest:
		for _, resource := range r.Resources {
			c.add(subject{owner: resource.ResourceName, index: int32(resource.ResourceType)})
		}
	case *kmsg.DescribeProducersRequest:
		for _, topic := range r.Topics {
			c.addPartitions(subject{topic: topic.Topic}, topic.Partitions)
		}
	case *kmsg.OffsetFetchRequest:
		for _, topic := range r.Topics {
			c.addPartitions(subject{topic: topic.Topic}, topic.Partitions)
		}
		for _, group := range r.Groups {
			c.add(subject{owner: group.Group})
			for _, topic := range group.Topics {
				c.addPartitions(subject{owner: group.Group, topic: topic.Topic, id: topic.TopicID}, topic.Partitions)
			}
		}
	}
	if c.exceeded() {
		return fmt.Errorf("%w: %s asks about over %d names, or repeats over %d", wire.ErrMalformed, kmsg.NameForKey(request.Key()), maxNames, maxRepeats)
	}
	return nil
}
