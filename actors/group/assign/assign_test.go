package assign_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/troupe-mq/troupe/actors/group/assign"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
)

func topic(name byte, partitions int) *metadata.Topic {
	return &metadata.Topic{ID: messages.UUID{name}, Name: string(name), Partitions: make([]*metadata.Partition, partitions)}
}

func show(result [][]messages.PartitionID) string {
	var members []string
	for _, partitions := range result {
		var names []string
		for _, p := range partitions {
			names = append(names, fmt.Sprintf("%c%d", p.Topic[0], p.Index))
		}
		members = append(members, strings.Join(names, " "))
	}
	return strings.Join(members, " | ")
}

func TestRangeCutsTopicsAlikeWithStaticMembersFirst(t *testing.T) {
	both := []*metadata.Topic{topic('a', 5), topic('b', 5)}
	got := show(assign.Range([]assign.Member{{Topics: both}, {InstanceID: "y", Topics: both}, {InstanceID: "x", Topics: both}, {}}))
	if want := "a4 b4 | a2 a3 b2 b3 | a0 a1 b0 b1 | "; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestUniformSpreadsEachTopic(t *testing.T) {
	both := []*metadata.Topic{topic('a', 4), topic('b', 4)}
	first := assign.Uniform([]assign.Member{{Topics: both}})
	got := show(assign.Uniform([]assign.Member{{Topics: both, Previous: first[0]}, {Topics: both}}))
	if want := "a0 a1 b0 b1 | a2 a3 b2 b3"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

// evolve assigns, again and again, to a group whose members and topics change.
func evolve(t *rapid.T, deal assign.Func, sameTopics bool, check func(members []assign.Member, result [][]messages.PartitionID)) {
	var members []assign.Member
	for range 6 {
		topics := make([]*metadata.Topic, 4)
		for i := range topics {
			topics[i] = topic('a'+byte(i), rapid.IntRange(1, 12).Draw(t, "partitions"))
		}
		members = slices.DeleteFunc(members, func(assign.Member) bool { return rapid.IntRange(0, 4).Draw(t, "leaves") == 0 })
		members = append(members, make([]assign.Member, rapid.IntRange(0, 4).Draw(t, "joiners"))...)
		owners := map[messages.PartitionID]int{}
		for i := range members {
			members[i].Topics = slices.DeleteFunc(slices.Clone(topics), func(*metadata.Topic) bool { return !sameTopics && rapid.Bool().Draw(t, "skips") })
			for _, topic := range members[i].Topics {
				for index := range topic.Partitions {
					owners[messages.PartitionID{Topic: topic.ID, Index: int32(index)}] = 0
				}
			}
		}
		result := deal(members)
		for i, partitions := range result {
			for _, p := range partitions {
				if _, exists := owners[p]; !exists || !subscribes(members[i], p) {
					t.Fatalf("member %d has %v: %s", i, p, show(result))
				}
				owners[p]++
			}
		}
		for p, n := range owners {
			if n != 1 {
				t.Fatalf("%v has %d owners: %s", p, n, show(result))
			}
		}
		check(members, result)
		for i := range members {
			members[i].Previous = result[i]
		}
		if again := deal(members); show(again) != show(result) {
			t.Fatalf("with no change, %s became %s", show(result), show(again))
		}
	}
}

func subscribes(m assign.Member, p messages.PartitionID) bool {
	return slices.ContainsFunc(m.Topics, func(t *metadata.Topic) bool { return t.ID == p.Topic })
}

func TestRangeGivesEachPartitionOneOwner(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) { evolve(t, assign.Range, false, func([]assign.Member, [][]messages.PartitionID) {}) })
}

func TestUniformIsBalanced(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		evolve(t, assign.Uniform, rapid.Bool().Draw(t, "same topics"), func(members []assign.Member, result [][]messages.PartitionID) {
			for _, partitions := range result {
				for j, other := range members {
					if len(result[j]) < len(partitions)-1 && slices.ContainsFunc(partitions, func(p messages.PartitionID) bool { return subscribes(other, p) }) {
						t.Fatalf("member %d could take more: %s", j, show(result))
					}
				}
			}
		})
	})
}

func TestUniformMovesAsFewAsPossible(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		evolve(t, assign.Uniform, true, func(members []assign.Member, result [][]messages.PartitionID) {
			all := slices.Concat(result...)
			kept, best, larger := 0, 0, 0
			for i, m := range members {
				valid := slices.DeleteFunc(slices.Clone(m.Previous), func(p messages.PartitionID) bool { return !slices.Contains(all, p) })
				best += min(len(valid), len(all)/len(members))
				if len(valid) > len(all)/len(members) && larger < len(all)%len(members) {
					larger++
				}
				kept += len(slices.DeleteFunc(valid, func(p messages.PartitionID) bool { return !slices.Contains(result[i], p) }))
			}
			if kept != best+larger {
				t.Fatalf("%d partitions stayed, of a possible %d: %s", kept, best+larger, show(result))
			}
		})
	})
}
