package assign

import (
	"cmp"
	"maps"
	"slices"
)

// In a list of owners, these take the place of a member's index.
const (
	unowned  = -1
	disputed = -2
)

// CooperativeSticky balances the load and moves as few partitions as it can. A partition that must move is
// assigned to nobody. Its owner then revokes it and rejoins, and the next rebalance assigns it.
func CooperativeSticky(members []Member, partitions map[string]int32) []Assignment {
	subscribers := subscribersByTopic(members, sortedMembers(members))
	// Topics with few subscribers go first, while those still have room.
	topics := slices.SortedFunc(maps.Keys(subscribers), func(a, b string) int {
		return cmp.Or(cmp.Compare(len(subscribers[a]), len(subscribers[b])), cmp.Compare(a, b))
	})
	d := balance{assignments: emptyAssignments(len(members)), load: make([]int, len(members))}
	owners, free := map[string][]int{}, Assignment{}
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
			d.give(d.leastLoaded(subscribers[topic]), topic, partition)
		}
	}
	// Every move lowers the sum of the squares of the loads, so this ends.
	for moved := true; moved; {
		moved = d.moveOne(topics, subscribers)
	}
	for m, assignment := range d.assignments {
		for topic, assigned := range assignment {
			assigned = slices.DeleteFunc(assigned, func(p int32) bool { return owners[topic][p] != m && owners[topic][p] != unowned })
			slices.Sort(assigned)
			assignment[topic] = assigned
			if len(assigned) == 0 {
				delete(assignment, topic)
			}
		}
	}
	return d.assignments
}

// ownersOf finds the owner of each of a topic's partitions. Among competing claims, the latest generation
// wins.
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

type balance struct {
	assignments []Assignment
	load        []int
}

func (d balance) give(m int, topic string, partition int32) {
	d.assignments[m][topic] = append(d.assignments[m][topic], partition)
	d.load[m]++
}

func (d balance) leastLoaded(subscribed []int) int {
	return slices.MinFunc(subscribed, func(a, b int) int { return cmp.Compare(d.load[a], d.load[b]) })
}

// moveOne moves one partition between the two members whose loads differ most, and reports whether any move
// helped. On a tie it picks the topic that is spread most unevenly between them.
func (d balance) moveOne(topics []string, subscribers map[string][]int) bool {
	var best struct {
		topic                  string
		from, to, gap, surplus int
	}
	for _, topic := range topics {
		to := d.leastLoaded(subscribers[topic])
		for _, from := range subscribers[topic] {
			gap := d.load[from] - d.load[to]
			if gap < max(2, best.gap) || len(d.assignments[from][topic]) == 0 {
				continue
			}
			if surplus := len(d.assignments[from][topic]) - len(d.assignments[to][topic]); gap > best.gap || surplus > best.surplus {
				best.topic, best.from, best.to, best.gap, best.surplus = topic, from, to, gap, surplus
			}
		}
	}
	if best.gap == 0 {
		return false
	}
	// The last partition is a newly assigned one, if there is any, and moving that costs nothing.
	held := d.assignments[best.from][best.topic]
	d.assignments[best.from][best.topic] = held[:len(held)-1]
	d.load[best.from]--
	d.give(best.to, best.topic, held[len(held)-1])
	return true
}
