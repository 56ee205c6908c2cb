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
// It first settles how many partitions each member gets from each pool, and only
// then which, so that no partition moves for the sake of a step on the way.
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
			changed = p.level(load) || changed
		}
	}
	result := make([][]messages.PartitionID, len(members))
	for _, p := range pools {
		p.deal(result)
	}
	return sorted(result)
}

// pool is the partitions of all topics that have the same subscribers. Its slices
// have an element for each of them.
type pool struct {
	members []int
	size    int
	// kept is what each subscriber had before, and free is the rest.
	kept [][]messages.PartitionID
	free []messages.PartitionID
	// share is how many each is to get.
	share []int
}

// makePools gives the pools with the least choice of owner first.
func makePools(members []Member) []*pool {
	owner := make(map[messages.PartitionID]int)
	for m, member := range members {
		for _, p := range member.Previous {
			owner[p] = m
		}
	}
	var pools []*pool
	bySubscribers := make(map[string]*pool)
	for _, a := range audiences(members) {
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

// level pours the pool over its subscribers as water over uneven ground, the
// ground being what they have from other pools. It reports whether a share changed.
func (p *pool) level(load []int) bool {
	lowest := load[p.members[0]] - p.share[0]
	for i, m := range p.members {
		load[m] -= p.share[i]
		lowest = min(lowest, load[m])
	}
	volume := func(height int) (total int) {
		for _, m := range p.members {
			total += max(height-load[m], 0)
		}
		return total
	}
	height := lowest + sort.Search(p.size, func(rise int) bool { return volume(lowest+rise+1) > p.size })

	share, left := make([]int, len(p.members)), p.size
	for i, m := range p.members {
		share[i] = max(height-load[m], 0)
		left -= share[i]
	}
	// What is left raises some members by one: first those for whom that is no change.
	for _, unchanged := range []bool{true, false} {
		for i, m := range p.members {
			if left > 0 && load[m]+share[i] == height && (p.share[i] > share[i]) == unchanged {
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

// deal picks the partitions for each share. Topics differ in traffic, so members
// give up partitions across their topics, and take them in turns.
func (p *pool) deal(result [][]messages.PartitionID) {
	var hungry []int
	for i, kept := range p.kept {
		if len(kept) > p.share[i] {
			slices.SortStableFunc(kept, func(a, b messages.PartitionID) int { return cmp.Compare(a.Index, b.Index) })
			p.free = append(p.free, kept[p.share[i]:]...)
			p.kept[i] = kept[:p.share[i]]
		} else if len(kept) < p.share[i] {
			hungry = append(hungry, i)
		}
	}
	slices.SortFunc(p.free, messages.PartitionID.Compare)
	for len(hungry) > 0 {
		for _, i := range hungry {
			p.kept[i], p.free = append(p.kept[i], p.free[0]), p.free[1:]
		}
		hungry = slices.DeleteFunc(hungry, func(i int) bool { return len(p.kept[i]) == p.share[i] })
	}
	for i, m := range p.members {
		result[m] = append(result[m], p.kept[i]...)
	}
}
