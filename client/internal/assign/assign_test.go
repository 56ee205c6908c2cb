package assign

import (
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestEagerAssignors(t *testing.T) {
	both := []string{"a", "b", "missing"}
	members := []Member{{ID: "2", Topics: both}, {ID: "1", Topics: []string{"b", "b"}}, {ID: "3", InstanceID: "static", Topics: both}}
	partitions := map[string]int32{"a": 3, "b": 4}
	if got, want := fmt.Sprint(Range(members, partitions)), "[map[a:[2] b:[3]] map[b:[2]] map[a:[0 1] b:[0 1]]]"; got != want {
		t.Errorf("range dealt %s, want %s", got, want)
	}
	if got, want := fmt.Sprint(RoundRobin(members, partitions)), "[map[a:[1] b:[1]] map[b:[0 3]] map[a:[0 2] b:[2]]]"; got != want {
		t.Errorf("round robin dealt %s, want %s", got, want)
	}
}

func TestStickyResolvesCompetingClaims(t *testing.T) {
	topics := []string{"a"}
	got := CooperativeSticky([]Member{
		{ID: "stale", Topics: topics, Generation: 1, Owned: Assignment{"a": {0, -1, 99}, "gone": {0}}},
		{ID: "x", Topics: topics, Generation: 2, Owned: Assignment{"a": {0, 1}}},
		{ID: "y", Topics: topics, Generation: 2, Owned: Assignment{"a": {1, 2, 2}}},
	}, map[string]int32{"a": 3})
	if want := "[map[] map[a:[0]] map[a:[2]]]"; fmt.Sprint(got) != want {
		t.Errorf("dealt %v, want %s", got, want)
	}
}

func size(assignment Assignment) (n int) {
	for _, partitions := range assignment {
		n += len(partitions)
	}
	return n
}

// Members come and go. No partition passes between two in one round, two rounds
// deal everything evenly, and a member that loses a partition gains none.
func TestStickyRebalances(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		count := rapid.Int32Range(0, 12)
		partitions := map[string]int32{"a": count.Draw(t, "a"), "b": count.Draw(t, "b"), "c": count.Draw(t, "c")}
		var members []Member
		for step := range 10 {
			if len(members) > 1 && rapid.Bool().Draw(t, "leave") {
				i := rapid.IntRange(0, len(members)-1).Draw(t, "who")
				members = slices.Delete(members, i, i+1)
			} else {
				members = append(members, Member{ID: fmt.Sprint(step), Topics: []string{"a", "b", "c"}})
			}
			before := slices.Clone(members)
			for range 2 {
				assignments := CooperativeSticky(members, partitions)
				for m, assignment := range assignments {
					for other := range members {
						if other != m && (overlap(assignment, members[other].Owned) > 0 || overlap(assignment, assignments[other]) > 0) {
							t.Fatalf("%v were dealt %v", members, assignments)
						}
					}
				}
				for m := range members {
					members[m].Owned = assignments[m]
				}
			}
			var loads []int
			total := 0
			for m, member := range members {
				loads, total = append(loads, size(member.Owned)), total+size(member.Owned)
				if overlap(member.Owned, before[m].Owned) != min(size(member.Owned), size(before[m].Owned)) {
					t.Fatalf("%v became %v", before, members)
				}
			}
			if total != int(partitions["a"]+partitions["b"]+partitions["c"]) || slices.Max(loads)-slices.Min(loads) > 1 {
				t.Fatalf("%v ended as %v", partitions, members)
			}
		}
	})
}

func TestStickyWithUnlikeSubscriptions(t *testing.T) {
	got := CooperativeSticky([]Member{
		{ID: "1", Topics: []string{"a"}},
		{ID: "2", Topics: []string{"a", "b"}},
		{ID: "3", Topics: []string{"a", "b", "c"}},
	}, map[string]int32{"a": 2, "b": 2, "c": 2})
	if want := "[map[a:[0 1]] map[b:[0 1]] map[c:[0 1]]]"; fmt.Sprint(got) != want {
		t.Errorf("dealt %v, want %s", got, want)
	}
}

func overlap(a, b Assignment) (n int) {
	for topic, partitions := range a {
		for _, p := range partitions {
			if slices.Contains(b[topic], p) {
				n++
			}
		}
	}
	return n
}
