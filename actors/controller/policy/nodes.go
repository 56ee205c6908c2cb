package policy

import (
	"slices"

	"github.com/troupe-mq/troupe/messages"
)

// nodes is an ordered set of brokers. Images share these slices, so none of the
// functions here changes one in place.
type nodes = []messages.NodeID

func filter(set nodes, keep func(messages.NodeID) bool) nodes {
	var kept nodes
	for _, node := range set {
		if keep(node) {
			kept = append(kept, node)
		}
	}
	return kept
}

func without(set nodes, drop ...messages.NodeID) nodes {
	return filter(set, func(node messages.NodeID) bool { return !slices.Contains(drop, node) })
}

// intersect returns the members of set that are also in others, in the order of set.
func intersect(set, others nodes) nodes {
	return filter(set, func(node messages.NodeID) bool { return slices.Contains(others, node) })
}

func with(set nodes, add ...messages.NodeID) nodes { return slices.Concat(set, without(add, set...)) }

func distinct(set nodes) bool {
	return len(slices.Compact(slices.Sorted(slices.Values(set)))) == len(set)
}
