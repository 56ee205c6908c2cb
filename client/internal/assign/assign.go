// Package assign holds the assignors that the leader of a classic consumer group
// runs. They give the results, or keep the promises, of Java's of the same name.
package assign

import (
	"cmp"
	"maps"
	"slices"
)

// Share is a set of partitions, by topic.
type Share map[string][]int32

// Member is what one consumer told the group.
type Member struct {
	ID string
	// InstanceID is empty unless the member is static.
	InstanceID string
	Topics     []string
	// Owned is what it still holds from Generation.
	Owned      Share
	Generation int32
}

// Func deals out topics, of which it is given the numbers of partitions. The
// result has a share for each member, in the same order.
type Func func(members []Member, partitions map[string]int32) []Share

// Range gives each subscriber a run of each topic, so that topics with equally
// many partitions are dealt alike.
func Range(members []Member, partitions map[string]int32) []Share {
	shares := emptyShares(len(members))
	for topic, audience := range audiences(members, ranked(members)) {
		each, extra := int(partitions[topic])/len(audience), int(partitions[topic])%len(audience)
		next := int32(0)
		for i, m := range audience {
			count := each
			if i < extra {
				count++
			}
			for range count {
				shares[m][topic] = append(shares[m][topic], next)
				next++
			}
		}
	}
	return shares
}

// RoundRobin deals all partitions in turn, passing over members that do not subscribe.
func RoundRobin(members []Member, partitions map[string]int32) []Share {
	shares, order := emptyShares(len(members)), ranked(members)
	subscribers := audiences(members, order)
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
			shares[m][topic] = append(shares[m][topic], partition)
			turn++
		}
	}
	return shares
}

func emptyShares(n int) []Share {
	shares := make([]Share, n)
	for i := range shares {
		shares[i] = Share{}
	}
	return shares
}

// ranked orders the members' positions. Static members come first, by the name
// that outlasts a restart, so that a restart moves nothing.
func ranked(members []Member) []int {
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

// audiences lists each topic's subscribers, once each and in the given order.
func audiences(members []Member, order []int) map[string][]int {
	all := map[string][]int{}
	for _, m := range order {
		for _, topic := range members[m].Topics {
			if audience := all[topic]; len(audience) == 0 || audience[len(audience)-1] != m {
				all[topic] = append(audience, m)
			}
		}
	}
	return all
}
