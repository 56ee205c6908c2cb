package engine

import (
	"fmt"
	"testing"

	"github.com/troupe-mq/troupe/client/internal/assign"
	"github.com/troupe-mq/troupe/client/internal/member"
)

// assignorOf returns the assignor of a topology with a subtopology for each group of topics.
func assignorOf(t *testing.T, known partitionCounts, groups ...[]string) *member.Assignor {
	var g Graph
	for _, topics := range groups {
		var sources []*Node
		for _, topic := range topics {
			sources = append(sources, textSource(&g, topic, false))
		}
		sources[0].Then(nil, sources[1:]...)
	}
	plan, err := Compile(&g, "app")
	expectError(t, err, nil)
	return assignor(plan, known)
}

func TestTasksAreAssignedWhole(t *testing.T) {
	// The brokers do not know "right" yet, and it has fewer partitions than "left".
	a := assignorOf(t, partitionCounts{"right": 3}, []string{"left", "right"})
	topics := []string{"left", "right"}
	got := a.Assign([]assign.Member{{ID: "a", Topics: topics}, {ID: "b", Topics: topics}}, map[string]int32{"left": 4})
	expect(t, "the assignments", fmt.Sprint(got), "[map[left:[0 2] right:[0 2]] map[left:[1 3] right:[1]]]")
}

func TestTaskMovesOnlyAfterItsOwnerHasReleasedAllOfIt(t *testing.T) {
	a, topics, sizes := assignorOf(t, nil, []string{"left", "right"}), []string{"left", "right"}, map[string]int32{"left": 2, "right": 2}
	members := []assign.Member{{ID: "new", Topics: topics}, {ID: "old", Topics: topics, Owned: assign.Assignment{"left": {0}, "right": {0, 1}}}}
	got := a.Assign(members, sizes)
	expect(t, "the first rebalance", fmt.Sprint(got), "[map[] map[left:[0] right:[0]]]")
	members[1].Owned = got[1]
	expect(t, "the second", fmt.Sprint(a.Assign(members, sizes)), "[map[left:[1] right:[1]] map[left:[0] right:[0]]]")
}

func TestAssignorNameSaysWhichTopicsBelongTogether(t *testing.T) {
	name := assignorOf(t, nil, []string{"a", "b"}, []string{"c"}).Name
	expect(t, "the name in another order", assignorOf(t, nil, []string{"c"}, []string{"b", "a"}).Name, name)
	expect(t, "another grouping has the same name", assignorOf(t, nil, []string{"a"}, []string{"b", "c"}).Name == name, false)
}
