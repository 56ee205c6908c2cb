// Package assign assigns the partitions of a consumer group to its members.
//
// This package is the broker's own and may change in any release.
package assign

import (
	"cmp"
	"slices"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
)

// Member is one consumer.
type Member struct {
	// InstanceID is empty unless the member is static.
	InstanceID string
	// Topics is what it subscribes to, each once.
	Topics []*metadata.Topic
	// Previous is its last assignment.
	Previous []messages.PartitionID
}

// Func gives every partition of every subscribed topic to exactly one subscriber.
// The result has a sorted list for each member, and depends only on the argument.
type Func func(members []Member) [][]messages.PartitionID

// ByName has the assignors under their names in group.remote.assignor.
var ByName = map[string]Func{"uniform": Uniform, "range": Range}

// topicSubscribers is a topic and the positions of its subscribers, in rising order.
type topicSubscribers struct {
	topic   *metadata.Topic
	members []int
}

// subscribersByTopic lists the subscribed topics in order of name.
func subscribersByTopic(members []Member) []topicSubscribers {
	var all []topicSubscribers
	position := make(map[messages.UUID]int)
	for m, member := range members {
		for _, topic := range member.Topics {
			i, known := position[topic.ID]
			if !known {
				i, position[topic.ID] = len(all), len(all)
				all = append(all, topicSubscribers{topic: topic})
			}
			all[i].members = append(all[i].members, m)
		}
	}
	slices.SortFunc(all, func(a, b topicSubscribers) int { return cmp.Compare(a.topic.Name, b.topic.Name) })
	return all
}

func sorted(result [][]messages.PartitionID) [][]messages.PartitionID {
	for _, partitions := range result {
		slices.SortFunc(partitions, messages.PartitionID.Compare)
	}
	return result
}

// Range cuts each topic into consecutive runs, one for each subscriber. Topics
// with the same subscribers and size are cut alike, which joins rely on. Static
// members come first, in order of instance ID, so a restart moves nothing.
func Range(members []Member) [][]messages.PartitionID {
	result := make([][]messages.PartitionID, len(members))
	for _, a := range subscribersByTopic(members) {
		slices.SortStableFunc(a.members, func(i, j int) int {
			x, y := members[i].InstanceID, members[j].InstanceID
			if x == "" || y == "" {
				return cmp.Compare(y, x)
			}
			return cmp.Compare(x, y)
		})
		left, index := len(a.topic.Partitions), int32(0)
		for i, m := range a.members {
			remaining := len(a.members) - i
			share := (left + remaining - 1) / remaining
			for range share {
				result[m] = append(result[m], messages.PartitionID{Topic: a.topic.ID, Index: index})
				index++
			}
			left -= share
		}
	}
	return sorted(result)
}
