package assign

import (
	"cmp"
	"encoding/binary"
	"slices"
	"sort"

	"github.com/troupe-mq/troupe/messages"
)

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
