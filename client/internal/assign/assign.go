// Package assign holds the assignors that the leader of a classic consumer group runs. Range and RoundRobin
// match the results of Java's, and CooperativeSticky keeps the same guarantees as Java's.
package assign

import (
	"cmp"
	"maps"
	"slices"
)

// Assignment is a set of partitions, by topic.
type Assignment map[string][]int32

// Member is what one consumer told the group.
type Member struct {
	ID string
	// InstanceID is empty unless the member is static.
	InstanceID string
	Topics     []string
	// Owned is what the member still holds from its assignment in Generation.
	Owned      Assignment
	Generation int32
}

// Func assigns partitions, given how many each topic has. It returns an assignment for each member, in order.
type Func func(members []Member, partitions map[string]int32) []Assignment

// Range gives each subscriber a contiguous range of each topic, so topics of one size are assigned alike.
func Range(members []Member, partitions map[string]int32) []Assignment {
	assignments := emptyAssignments(len(members))
	for topic, subscribed := range subscribersByTopic(members, sortedMembers(members)) {
		// The first members get one more each when the partitions do not divide evenly.
		count, next := int(partitions[topic]), int32(0)
		for i, m := range subscribed {
			for range (count + len(subscribed) - 1 - i) / len(subscribed) {
				assignments[m][topic] = append(assignments[m][topic], next)
				next++
			}
		}
	}
	return assignments
}

// RoundRobin assigns all partitions in turn, skipping the members that do not subscribe to the topic.
func RoundRobin(members []Member, partitions map[string]int32) []Assignment {
	assignments, order := emptyAssignments(len(members)), sortedMembers(members)
	subscribers := subscribersByTopic(members, order)
	turn := 0
	for _, topic := range slices.Sorted(maps.Keys(subscribers)) {
		wants := make([]bool, len(members))
		for _, m := range subscribers[topic] {
			wants[m] = true
		}
		for partition := range partitions[topic] {
			for !wants[order[turn%len(order)]] {
				turn++
			}
			m := order[turn%len(order)]
			assignments[m][topic] = append(assignments[m][topic], partition)
			turn++
		}
	}
	return assignments
}

func emptyAssignments(n int) []Assignment {
	assignments := make([]Assignment, n)
	for i := range assignments {
		assignments[i] = Assignment{}
	}
	return assignments
}

// sortedMembers returns the members' indexes in a stable order. Static members come first, by instance ID, so
// that restarting one moves no partition.
func sortedMembers(members []Member) []int {
	order := make([]int, len(members))
	for i := range order {
		order[i] = i
	}
	slices.SortFunc(order, func(i, j int) int {
		a, b := members[i], members[j]
		if (a.InstanceID == "") != (b.InstanceID == "") {
			return cmp.Compare(b.InstanceID, a.InstanceID)
		}
		return cmp.Or(cmp.Compare(a.InstanceID, b.InstanceID), cmp.Compare(a.ID, b.ID))
	})
	return order
}

// subscribersByTopic lists each topic's subscribers, once each and in the given order.
func subscribersByTopic(members []Member, order []int) map[string][]int {
	all := map[string][]int{}
	for _, m := range order {
		for _, topic := range members[m].Topics {
			if subscribed := all[topic]; len(subscribed) == 0 || subscribed[len(subscribed)-1] != m {
				all[topic] = append(subscribed, m)
			}
		}
	}
	return all
}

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
