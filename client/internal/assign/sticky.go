package assign

import (
	"cmp"
	"maps"
	"slices"
)

// What stands in a list of owners in place of a member's position.
const (
	unowned  = -1
	disputed = -2
)

// CooperativeSticky evens out the load and moves as little as it can. A partition
// that must move is given to nobody: its owner sees that, lets go and joins again,
// and the next round deals it.
func CooperativeSticky(members []Member, partitions map[string]int32) []Share {
	subscribers := audiences(members, ranked(members))
	// Topics with few subscribers go first, while those still have room.
	topics := slices.SortedFunc(maps.Keys(subscribers), func(a, b string) int {
		return cmp.Or(cmp.Compare(len(subscribers[a]), len(subscribers[b])), cmp.Compare(a, b))
	})
	d := deal{shares: emptyShares(len(members)), load: make([]int, len(members))}
	owners, free := map[string][]int{}, Share{}
	for _, topic := range topics {
		owners[topic] = ownersOf(members, topic, partitions[topic])
		for partition, m := range owners[topic] {
			if m >= 0 && slices.Contains(subscribers[topic], m) {
				d.give(m, topic, int32(partition))
			} else {
				free[topic] = append(free[topic], int32(partition))
			}
		}
	}
	for _, topic := range topics {
		for _, partition := range free[topic] {
			d.give(d.lightest(subscribers[topic]), topic, partition)
		}
	}
	// Every move lowers the sum of the squares of the loads, so this ends.
	for moved := true; moved; {
		moved = d.level(topics, subscribers)
	}
	for m, share := range d.shares {
		for topic, dealt := range share {
			dealt = slices.DeleteFunc(dealt, func(p int32) bool { return owners[topic][p] != m && owners[topic][p] != unowned })
			slices.Sort(dealt)
			share[topic] = dealt
			if len(dealt) == 0 {
				delete(share, topic)
			}
		}
	}
	return d.shares
}

// ownersOf settles the claims to a topic's partitions: the latest generation wins.
func ownersOf(members []Member, topic string, count int32) []int {
	owners, generations := slices.Repeat([]int{unowned}, int(count)), make([]int32, count)
	for m, member := range members {
		for _, p := range member.Owned[topic] {
			switch {
			case p < 0 || p >= count || owners[p] == m:
			case owners[p] == unowned || member.Generation > generations[p]:
				owners[p], generations[p] = m, member.Generation
			case member.Generation == generations[p]:
				owners[p] = disputed
			}
		}
	}
	return owners
}

type deal struct {
	shares []Share
	load   []int
}

func (d deal) give(m int, topic string, partition int32) {
	d.shares[m][topic] = append(d.shares[m][topic], partition)
	d.load[m]++
}

func (d deal) lightest(audience []int) int {
	return slices.MinFunc(audience, func(a, b int) int { return cmp.Compare(d.load[a], d.load[b]) })
}

// level moves one partition across the widest gap in load that a move can narrow,
// and reports whether there was one. Among equal gaps it picks the topic of which
// the giver has most beyond the taker, which spreads each topic too.
func (d deal) level(topics []string, subscribers map[string][]int) bool {
	var best struct {
		topic                  string
		from, to, gap, surplus int
	}
	for _, topic := range topics {
		to := d.lightest(subscribers[topic])
		for _, from := range subscribers[topic] {
			gap := d.load[from] - d.load[to]
			if gap < max(2, best.gap) || len(d.shares[from][topic]) == 0 {
				continue
			}
			if surplus := len(d.shares[from][topic]) - len(d.shares[to][topic]); gap > best.gap || surplus > best.surplus {
				best.topic, best.from, best.to, best.gap, best.surplus = topic, from, to, gap, surplus
			}
		}
	}
	if best.gap == 0 {
		return false
	}
	// The last is one that was just dealt, if there is any, and so costs nothing to move.
	held := d.shares[best.from][best.topic]
	d.shares[best.from][best.topic] = held[:len(held)-1]
	d.load[best.from]--
	d.give(best.to, best.topic, held[len(held)-1])
	return true
}
