package health

import (
	"fmt"
	"slices"
	"strings"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/coordination"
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

// Wait says why one partition has no leader, and what to do about it.
type Wait struct {
	Topic     string `json:"topic" msgpack:"topic"`
	Partition int32  `json:"partition" msgpack:"partition"`
	Why       string `json:"why" msgpack:"why"`
	Next      string `json:"next" msgpack:"next"`
}

// Explain gives the wait of a partition that has no leader.
func Explain(image *metadata.Image, t *metadata.Topic, index int32) Wait {
	p, w := t.Partitions[index], Wait{Topic: t.Name, Partition: index}
	elect := fmt.Sprintf("'troupe cluster elect %s %d --unclean'", t.Name, index)
	down := slices.DeleteFunc(slices.Clone(p.Replicas), func(id messages.NodeID) bool {
		b := image.Broker(id)
		return b == nil || b.Active()
	})
	switch {
	case p.AwaitsOperator():
		w.Why = "Every replica that had all its records has lost data."
		if lost := p.LostNodes(); len(lost) > 0 {
			w.Why = "Every replica that had all its records has lost data, on " + brokers(lost) + "."
		}
		if len(down) > 0 {
			w.Next = "Start " + brokers(down) + ". "
		}
		w.Next += "If a volume is missing or a folder was replaced, stop that broker, put the real one back and start it. If it still waits, or to accept the loss, run " + elect + "."
	case len(p.Eligible) > 0:
		w.Why = "All its records are known to be only on " + brokers(p.Eligible) + "."
		w.Next = "Start " + brokers(p.Eligible) + ". If that data is gone for good, " + elect + " goes on with what the other replicas have."
	case len(down) > 0:
		w.Why = "No running replica is known to have all its records."
		w.Next = "Start " + brokers(down) + ". If that data is gone for good, " + elect + " goes on with what the other replicas have."
	default:
		w.Why = "Its logs are still opening, or those that have all its records are damaged."
		w.Next = "If this lasts, look for 'a log is damaged' in the output of " + brokers(p.LastKnown) + ", and see 'Salvaging a damaged log' in docs/recovery.md."
		if len(p.Replicas) > len(p.LastKnown) {
			w.Next += " To go on with what the other replicas have, run " + elect + "."
		}
	}
	return w
}

func offlineProblems(image *metadata.Image) (problems []Problem) {
	var all, lost int
	var waits, losses []Wait
	// Users' topics are named first, since an internal one has enough partitions to fill a list.
	for _, internal := range []bool{false, true} {
		for t := range image.Topics.All() {
			for i, p := range t.Partitions {
				if p.Leader != messages.NoNode || coordination.IsInternalTopic(t.Name) != internal {
					continue
				}
				list := &waits
				all++
				if p.AwaitsOperator() {
					list = &losses
					lost++
				}
				if len(*list) < maxNamed {
					*list = append(*list, Explain(image, t, int32(i)))
				}
			}
		}
	}
	if all > 0 {
		next := "Take the step that is shown for each."
		if lost == all {
			next = "See the next problem."
		}
		problems = append(problems, Problem{
			Kind: PartitionsOffline, Urgent: true, Summary: partitions(all) + " offline", Waits: waits,
			Detail: "A partition with no leader can be neither read nor written.", Next: next,
		})
	}
	if lost > 0 {
		problems = append(problems, Problem{
			Kind: DataLost, Urgent: true, Summary: partitions(lost) + " waiting for an operator", Waits: losses,
			Detail: "Replicas have lost data, and an election now could make that loss final.",
			Next:   "Put the missing data back, or accept the loss: for one partition as shown, or for all of them with 'troupe cluster elect --unclean --all'.",
		})
	}
	return problems
}
