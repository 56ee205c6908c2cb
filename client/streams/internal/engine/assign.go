package engine

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/troupe-mq/troupe/client/internal/assign"
	"github.com/troupe-mq/troupe/client/internal/member"
)

// assignor assigns whole tasks: the member that gets partition N of one input of a subtopology also gets it
// of the others. It is sticky and cooperative, so that state moves as little as possible.
//
// Its name is a digest of which topics belong together. Copies that disagree on that could split a task
// between them, and a coordinator does not admit members with different assignor names to one group.
func assignor(p *Plan, known partitionCounts) *member.Assignor {
	subtopologies := map[string][]string{}
	var shape []string
	for _, s := range p.Subtopologies {
		topics := slices.Sorted(slices.Values(p.topics(s)))
		subtopologies[topics[0]], shape = topics, append(shape, strings.Join(topics, ","))
	}
	slices.Sort(shape)
	digest := sha256.Sum256([]byte(strings.Join(shape, " ")))
	return &member.Assignor{
		Name: fmt.Sprintf("streams-%x", digest[:8]), Cooperative: true,
		Assign: func(members []assign.Member, sizes map[string]int32) []assign.Assignment {
			// A broker may not have heard yet of a topic that was just made.
			return assignTasks(subtopologies, members, func(topic string) int32 { return max(sizes[topic], known[topic]) })
		},
	}
}

// assignTasks assigns the first topic of each subtopology, and gives the others' partitions to the same
// members.
func assignTasks(subtopologies map[string][]string, members []assign.Member, size func(string) int32) []assign.Assignment {
	widths := map[string]int32{}
	proxies := make([]assign.Member, len(members))
	for i, m := range members {
		proxies[i] = assign.Member{ID: m.ID, InstanceID: m.InstanceID, Generation: m.Generation, Owned: assign.Assignment{}}
		for subtopology, topics := range subtopologies {
			if slices.Contains(m.Topics, subtopology) {
				proxies[i].Topics = append(proxies[i].Topics, subtopology)
			}
			for _, topic := range topics {
				widths[subtopology] = max(widths[subtopology], size(topic))
				proxies[i].Owned[subtopology] = append(proxies[i].Owned[subtopology], m.Owned[topic]...)
			}
		}
	}
	assignments := make([]assign.Assignment, len(members))
	for i, tasks := range assign.CooperativeSticky(proxies, widths) {
		assignments[i] = assign.Assignment{}
		for subtopology, partitions := range tasks {
			for _, topic := range subtopologies[subtopology] {
				for _, partition := range partitions {
					if partition < size(topic) {
						assignments[i][topic] = append(assignments[i][topic], partition)
					}
				}
			}
		}
	}
	return assignments
}
