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
