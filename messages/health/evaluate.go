package health

import (
	"fmt"
	"slices"
	"strings"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/stats"
)

// Observations is what one broker, or a client, has found out about a cluster.
type Observations struct {
	// Broker is the one that gathered it, or NoNode for a client.
	Broker messages.NodeID
	// Image is the metadata as the gatherer has it.
	Image          *metadata.Image
	Decommissioned []messages.NodeID
	// Answers has one for each broker that is not fenced. A missing one counts as a failure.
	Answers map[messages.NodeID]Answer
	// ControllerErr says why the controller that Image names has not answered a request.
	ControllerErr error
}

// Answer is a broker's status, or the reason why there is none.
type Answer struct {
	Status *stats.Broker
	Err    error
}

// Evaluate gives the report. Problems of the registry and the controller come first,
// because nothing else is repaired while they last.
func Evaluate(e Observations) Report {
	counts := countPartitions(e.Image)
	r := Report{Broker: e.Broker, Problems: []Problem{}, NoSpare: counts.noSpare}
	if e.Broker != messages.NoNode {
		r.Level, r.SupportedLevel = e.Image.Level.OrFirst(), metadata.SupportedLevel
	}
	c := newControlPlane(e)
	r.Problems = append(r.Problems, slices.Concat(c.problems(), offlineProblems(e.Image), counts.problems())...)
	for _, b := range e.Image.Brokers {
		r.Problems = append(r.Problems, brokerProblems(e, b, counts.hasReplicas[b.ID])...)
	}
	r.Failover, r.Untested = c.failover(), c.untested
	if c.lacksSuccessor() {
		r.Problems = append(r.Problems, Problem{
			Kind: NoSuccessor, Urgent: true, Summary: "no other broker can take over",
			Detail: fmt.Sprintf("If broker %d stops, the cluster has no controller.", e.Image.Controller),
			Next:   "Start or repair another broker before you stop this one.",
		})
	}
	return r
}

func brokerProblems(e Observations, b *metadata.Broker, hasReplicas bool) (problems []Problem) {
	add := func(kind Kind, state, detail, next string) {
		problems = append(problems, Problem{
			Kind: kind, Brokers: []messages.NodeID{b.ID}, Summary: fmt.Sprintf("broker %d %s", b.ID, state), Detail: detail, Next: next,
		})
	}
	answer := e.Answers[b.ID]
	switch status := answer.Status; {
	case b.Fenced && !hasReplicas: // It has been drained.
	case b.Fenced:
		add(BrokerDown, "down", "", "Start it. If it is running, check that the controller can reach its peer port.")
	case b.Draining:
		add(BrokerStopping, "stopping", "", "Wait until it has started again.")
	case status == nil:
		add(BrokerFailing, "failing", sentence("It gave no usable answer", answer.Err), "Check that it runs and can be reached, and read its log.")
	case status.Disk.Error != "":
		add(BrokerFailing, "failing", sentence("Its disk cannot be measured", status.Disk.Error), "Check the device and the kernel's log.")
	case status.Disk.State == metadata.DiskFailing:
		add(BrokerFailing, "failing", "Writes to its disk fail.", "Check the device and the kernel's log.")
	case status.Disk.State == metadata.DiskFull:
		add(DiskFull, "full", "Its disk takes no more records.", "Lower retention, grow the disk or add a broker.")
	}
	if !b.Fenced && answer.Status != nil && len(answer.Status.Unusable) > 0 {
		add(ReplicasUnusable, "cannot use replicas that count as in sync",
			"These logs are damaged or not open: "+partitionNames(e.Image, answer.Status.Unusable)+".",
			"Wait until they have opened or healed. If that lasts, the broker's log names the file.")
	}
	return problems
}

// sentence ends a statement with its cause, if there is one.
func sentence(statement string, cause any) string {
	if cause == nil {
		return statement + "."
	}
	return statement + ": " + strings.TrimSuffix(strings.TrimSpace(fmt.Sprint(cause)), ".") + "."
}

// brokers gives "broker 1" or "brokers 1 and 2".
func brokers(ids []messages.NodeID) string {
	names := make([]string, len(ids))
	for i, id := range slices.Sorted(slices.Values(ids)) {
		names[i] = fmt.Sprint(id)
	}
	last := len(names) - 1
	if last < 1 {
		return "broker " + strings.Join(names, "")
	}
	return "brokers " + strings.Join(names[:last], ", ") + " and " + names[last]
}
