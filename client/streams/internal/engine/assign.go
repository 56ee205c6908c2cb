package engine

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/troupe-mq/troupe/client/internal/assign"
	"github.com/troupe-mq/troupe/client/internal/member"
)

// assignor deals out whole tasks: whoever gets partition N of one input of a stage gets
// that of the others. It is sticky and cooperative, so that state moves as little as it can.
//
// Its name is a digest of which topics go together. Copies that disagree on that could
// split a task between them, and a coordinator refuses them a place in one group.
func assignor(p *Plan, known layout) *member.Assignor {
	stages := map[string][]string{}
	var shape []string
	for _, s := range p.Stages {
		topics := slices.Sorted(slices.Values(p.topics(s)))
		stages[topics[0]], shape = topics, append(shape, strings.Join(topics, ","))
	}
	slices.Sort(shape)
	digest := sha256.Sum256([]byte(strings.Join(shape, " ")))
	return &member.Assignor{
		Name: fmt.Sprintf("streams-%x", digest[:8]), Cooperative: true,
		Deal: func(members []assign.Member, sizes map[string]int32) []assign.Share {
			// A broker may not have heard yet of a topic that was just made.
			return deal(stages, members, func(topic string) int32 { return max(sizes[topic], known[topic]) })
		},
	}
}

// deal lets the key of each stage stand for all its topics.
func deal(stages map[string][]string, members []assign.Member, size func(string) int32) []assign.Share {
	widths := map[string]int32{}
	proxies := make([]assign.Member, len(members))
	for i, m := range members {
		proxies[i] = assign.Member{ID: m.ID, InstanceID: m.InstanceID, Generation: m.Generation, Owned: assign.Share{}}
		for stage, topics := range stages {
			if slices.Contains(m.Topics, stage) {
				proxies[i].Topics = append(proxies[i].Topics, stage)
			}
			for _, topic := range topics {
				widths[stage] = max(widths[stage], size(topic))
				proxies[i].Owned[stage] = append(proxies[i].Owned[stage], m.Owned[topic]...)
			}
		}
	}
	shares := make([]assign.Share, len(members))
	for i, tasks := range assign.CooperativeSticky(proxies, widths) {
		shares[i] = assign.Share{}
		for stage, partitions := range tasks {
			for _, topic := range stages[stage] {
				for _, partition := range partitions {
					if partition < size(topic) {
						shares[i][topic] = append(shares[i][topic], partition)
					}
				}
			}
		}
	}
	return shares
}
