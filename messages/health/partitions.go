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

func withoutSpare(image *metadata.Image) (n int) {
	for t := range image.Topics.All() {
		for _, p := range t.Partitions {
			if len(p.Replicas)-len(p.Adding) <= max(int(p.MinISR), 1) {
				n++
			}
		}
	}
	return n
}

func laggingProblems(image *metadata.Image) (problems []Problem) {
	var lagging, refusing int
	for t := range image.Topics.All() {
		for _, p := range t.Partitions {
			if !Lagging(p) {
				continue
			}
			lagging++
			if len(p.ISR) < int(p.MinISR) {
				refusing++
			}
		}
	}
	if lagging > 0 {
		detail := "Reads and writes go on."
		if refusing > 0 {
			detail = fmt.Sprintf("Writes with acks=all are refused on %s below min.insync.replicas.", partitions(refusing))
		}
		problems = append(problems, Problem{
			Kind: UnderReplicated, Urgent: refusing > 0, Summary: partitions(lagging) + " under-replicated",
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
