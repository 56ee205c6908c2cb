package health

import (
	"fmt"
	"slices"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/coordination"
	"github.com/troupe-mq/troupe/messages/metadata"
)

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
