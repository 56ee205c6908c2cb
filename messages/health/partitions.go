package health

import (
	"fmt"
	"slices"
	"strings"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
)

// maxNamed bounds the partitions that one problem names.
const maxNamed = 5

// Lagging reports whether a partition that has a leader has a replica out of sync.
// One that a move is still filling does not count.
func Lagging(p *metadata.Partition) bool {
	return p.Leader != messages.NoNode && slices.ContainsFunc(p.Replicas, func(id messages.NodeID) bool {
		return !slices.Contains(p.ISR, id) && !slices.Contains(p.Adding, id)
	})
}

// partitionCounts is what one pass over the partitions finds.
type partitionCounts struct {
	// belowMinISR counts only partitions that are lagging too.
	noSpare, lagging, belowMinISR int
	hasReplicas                   map[messages.NodeID]bool
}

func countPartitions(image *metadata.Image) partitionCounts {
	c := partitionCounts{hasReplicas: make(map[messages.NodeID]bool)}
	for t := range image.Topics.All() {
		for _, p := range t.Partitions {
			for _, id := range p.Replicas {
				c.hasReplicas[id] = true
			}
			if len(p.Replicas)-len(p.Adding) <= max(int(p.MinISR), 1) {
				c.noSpare++
			}
			if Lagging(p) {
				c.lagging++
				if len(p.ISR) < int(p.MinISR) {
					c.belowMinISR++
				}
			}
		}
	}
	return c
}

func (c partitionCounts) problems() (problems []Problem) {
	if c.lagging > 0 {
		detail := "Reads and writes go on."
		if c.belowMinISR > 0 {
			detail = fmt.Sprintf("Writes with acks=all are refused on %s below min.insync.replicas.", partitions(c.belowMinISR))
		}
		problems = append(problems, Problem{
			Kind: UnderReplicated, Urgent: c.belowMinISR > 0, Summary: partitions(c.lagging) + " under-replicated",
			Detail: detail, Next: "Start the brokers that are down, and wait until their replicas have caught up.",
		})
	}
	return problems
}

func partitions(n int) string {
	if n == 1 {
		return "1 partition"
	}
	return fmt.Sprint(n, " partitions")
}

func partitionNames(image *metadata.Image, ids []messages.PartitionID) string {
	var names []string
	for _, id := range ids[:min(len(ids), maxNamed)] {
		topic := id.Topic.String()
		if t := image.TopicByID(id.Topic); t != nil {
			topic = t.Name
		}
		names = append(names, fmt.Sprint(topic, "-", id.Index))
	}
	if more := len(ids) - len(names); more > 0 {
		names = append(names, fmt.Sprint("and ", more, " more"))
	}
	return strings.Join(names, ", ")
}
