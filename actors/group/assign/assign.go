// Package assign assigns the partitions of a consumer group to its members.
//
// This package is the broker's own and may change in any release.
package assign

import (
	"cmp"
	"encoding/binary"
	"slices"
	"sort"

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

// maxPasses bounds the search for balance. One pass is enough when all members
// have the same subscription.
const maxPasses = 64

// Uniform evens out the number of partitions that members own, and otherwise
// leaves partitions where they were. In the result no member could pass one of
// its partitions to a subscriber that has two fewer. With equal subscriptions it
// also moves as few partitions as any balanced assignment can.
//
// It first decides how many partitions each member gets from each pool, and only then which ones, so that
// an intermediate step moves no partition.
func Uniform(members []Member) [][]messages.PartitionID {
	pools := makePools(members)
	load := make([]int, len(members))
	for _, p := range pools {
		for i, m := range p.members {
			load[m] += p.share[i]
		}
	}
	for pass, changed := 0, true; changed && pass < maxPasses; pass++ {
		changed = false
		for _, p := range pools {
			changed = p.balance(load) || changed
		}
	}
	result := make([][]messages.PartitionID, len(members))
	for _, p := range pools {
		p.assign(result)
	}
	return sorted(result)
}

// pool is the partitions of all topics that have the same subscribers. members, kept and share have an
// element for each subscriber.
type pool struct {
	members []int
	size    int
	// kept is what each subscriber had before, and free is the rest.
	kept [][]messages.PartitionID
	free []messages.PartitionID
	// share is how many each is to get.
	share []int
}

// makePools gives the pools, those with the fewest subscribers first.
func makePools(members []Member) []*pool {
	owner := make(map[messages.PartitionID]int)
	for m, member := range members {
		for _, p := range member.Previous {
			owner[p] = m
		}
	}
	var pools []*pool
	bySubscribers := make(map[string]*pool)
	for _, a := range subscribersByTopic(members) {
		var key []byte
		for _, m := range a.members {
			key = binary.AppendUvarint(key, uint64(m))
		}
		p := bySubscribers[string(key)]
		if p == nil {
			p = &pool{members: a.members, kept: make([][]messages.PartitionID, len(a.members)), share: make([]int, len(a.members))}
			bySubscribers[string(key)] = p
			pools = append(pools, p)
		}
		p.size += len(a.topic.Partitions)
		for index := range a.topic.Partitions {
			id := messages.PartitionID{Topic: a.topic.ID, Index: int32(index)}
			m, owned := owner[id]
			if i, subscribed := slices.BinarySearch(p.members, m); owned && subscribed {
				p.kept[i] = append(p.kept[i], id)
				p.share[i]++
			} else {
				p.free = append(p.free, id)
			}
		}
	}
	slices.SortStableFunc(pools, func(a, b *pool) int { return cmp.Compare(len(a.members), len(b.members)) })
	return pools
}

// balance sets the shares so that the subscribers' total loads, counting what they have from other pools,
// are as even as possible. It reports whether a share changed.
func (p *pool) balance(load []int) bool {
	lowest := load[p.members[0]] - p.share[0]
	for i, m := range p.members {
		load[m] -= p.share[i]
		lowest = min(lowest, load[m])
	}
	needed := func(targetLoad int) (total int) {
		for _, m := range p.members {
			total += max(targetLoad-load[m], 0)
		}
		return total
	}
	targetLoad := lowest + sort.Search(p.size, func(rise int) bool { return needed(lowest+rise+1) > p.size })

	share, left := make([]int, len(p.members)), p.size
	for i, m := range p.members {
		share[i] = max(targetLoad-load[m], 0)
		left -= share[i]
	}
	// The remainder gives some members one more, preferably those who had it before.
	for _, unchanged := range []bool{true, false} {
		for i, m := range p.members {
			if left > 0 && load[m]+share[i] == targetLoad && (p.share[i] > share[i]) == unchanged {
				share[i]++
				left--
			}
		}
	}
	for i, m := range p.members {
		load[m] += share[i]
	}
	changed := !slices.Equal(share, p.share)
	p.share = share
	return changed
}

// assign picks the partitions for each share. Topics differ in traffic, so a member that has too many
// gives up some of each topic, and those that have too few take turns at the free ones.
func (p *pool) assign(result [][]messages.PartitionID) {
	var underfilled []int
	for i, kept := range p.kept {
		if len(kept) > p.share[i] {
			slices.SortStableFunc(kept, func(a, b messages.PartitionID) int { return cmp.Compare(a.Index, b.Index) })
			p.free = append(p.free, kept[p.share[i]:]...)
			p.kept[i] = kept[:p.share[i]]
		} else if len(kept) < p.share[i] {
			underfilled = append(underfilled, i)
		}
	}
	slices.SortFunc(p.free, messages.PartitionID.Compare)
	for len(underfilled) > 0 {
		for _, i := range underfilled {
			p.kept[i], p.free = append(p.kept[i], p.free[0]), p.free[1:]
		}
		underfilled = slices.DeleteFunc(underfilled, func(i int) bool { return len(p.kept[i]) == p.share[i] })
	}
	for i, m := range p.members {
		result[m] = append(result[m], p.kept[i]...)
	}
}
