package health

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/stats"
)

// controlPlane is what the observations say of the registry and the controller.
type controlPlane struct {
	Observations
	// Each broker that answered is in one of these. Only one that can write to the registry could be the controller.
	canWrite, cannotWrite, untested []messages.NodeID
	// cannotWriteCause is the reason of the first broker that cannot write.
	cannotWriteCause string
	// lost is set if the registry's metadata was wiped, replaced, rolled back or damaged.
	lost *Problem
	// holder has the controller lock, and head is the end of the metadata log. Both are from the
	// newest registry check that succeeded.
	holder messages.NodeID
	head   metadata.Position
}

func newControlPlane(e Observations) *controlPlane {
	c := &controlPlane{Observations: e, holder: e.Image.Controller}
	for _, b := range e.Image.Brokers {
		status := e.Answers[b.ID].Status
		if status == nil {
			continue
		}
		switch check := status.RegistryCheck; {
		case check == nil:
			c.untested = append(c.untested, b.ID)
		case check.Error != "":
			c.cannotWrite, c.cannotWriteCause = append(c.cannotWrite, b.ID), cmp.Or(c.cannotWriteCause, check.Error)
		case registryLoss(e.Image, b.ID, check) != nil:
			c.lost = cmp.Or(c.lost, registryLoss(e.Image, b.ID, check))
		case !check.Claimed:
			c.cannotWrite, c.cannotWriteCause = append(c.cannotWrite, b.ID), cmp.Or(c.cannotWriteCause, "the registry does not show it as running")
		default:
			c.canWrite = append(c.canWrite, b.ID)
			if !check.Head.Before(c.head) {
				c.holder, c.head = check.Controller, check.Head
			}
		}
	}
	return c
}

// registryLoss gives the reason why a new controller would halt on what a broker found in the registry, or nil.
func registryLoss(image *metadata.Image, id messages.NodeID, check *stats.RegistryCheck) *Problem {
	p := &Problem{Kind: RegistryLost, Urgent: true, Next: "Keep the brokers running, and run 'troupe cluster restore' with their --consul and --cluster."}
	switch {
	case check.ClusterID == "":
		p.Summary, p.Detail = "the registry was wiped", fmt.Sprintf("Broker %d finds no metadata in it, so no leader can change.", id)
	case check.ClusterID != image.ClusterID:
		p.Summary, p.Detail = "the registry holds another cluster", fmt.Sprintf("Broker %d finds cluster %s in it, so no leader can change.", id, check.ClusterID)
		p.Next = "Stop that cluster's brokers, delete its keys, and run 'troupe cluster restore'."
	case check.Head != check.Stored && !check.Stored.Before(check.Head):
		p.Summary, p.Detail = "the registry was rolled back", fmt.Sprintf("Broker %d has metadata that it lacks, so no leader can change.", id)
	case check.Damage != "":
		p.Summary, p.Detail = "the registry's metadata is damaged", sentence("The next controller could not load it", check.Damage)
	default:
		return nil
	}
	return p
}

func (c *controlPlane) problems() (problems []Problem) {
	if c.lost != nil {
		problems = append(problems, *c.lost)
	}
	if len(c.cannotWrite) > 0 {
		problems = append(problems, Problem{
			Kind: RegistryUnusable, Brokers: c.cannotWrite, Urgent: c.failover() == Impossible,
			Summary: brokers(c.cannotWrite) + " cannot use the registry",
			Detail:  sentence(fmt.Sprintf("Broker %d can neither act as the controller nor start again", c.cannotWrite[0]), c.cannotWriteCause),
			Next:    "Check that Consul has a leader ('consul operator raft list-peers'), that the broker reaches it, and that its token is valid and may write.",
		})
	}
	if c.lost != nil || c.controllerCannotWrite() {
		return problems // Whatever else is wrong with the controller follows from that.
	}
	switch {
	case c.holder == messages.NoNode && len(c.canWrite) > 0:
		problems = append(problems, Problem{
			Kind: NoController, Urgent: true, Summary: "no controller", Detail: "No broker holds the controller lock, so no leader can change.",
			Next: "Wait a few seconds for a broker to take it. If none does, their logs say why.",
		})
	case !c.controllerActs():
		p := Problem{
			Kind: NoController, Urgent: true, Summary: "the controller does not answer", Detail: sentence("No leader can change", c.ControllerErr),
			Next: "Wait a few seconds. If that lasts, check that Consul has a leader, and read the controller's log: " +
				"if it says that the metadata is frozen, run 'troupe cluster restore'.",
		}
		if c.holder != c.Image.Controller {
			p.Detail = fmt.Sprintf("Broker %d holds the controller lock, but has not been seen to act.", c.holder)
		}
		problems = append(problems, p)
	}
	if c.Image.Position.Before(c.head) {
		problems = append(problems, Problem{
			Kind: StaleView, Brokers: []messages.NodeID{c.Broker}, Summary: fmt.Sprintf("broker %d is out of date", c.Broker),
			Detail: "The registry has newer metadata than the broker that made this report.",
			Next:   "Ask another broker, and check this one's disk and its links to the controller and to Consul.",
		})
	}
	return problems
}

func (c *controlPlane) controllerCannotWrite() bool { return slices.Contains(c.cannotWrite, c.holder) }

// controllerActs reports whether the broker that holds the lock has answered a request
// and given its status. The status is not required of a client's report, which cannot ask for it.
func (c *controlPlane) controllerActs() bool {
	return c.holder == c.Image.Controller && c.ControllerErr == nil && (c.Broker == messages.NoNode || c.Answers[c.holder].Status != nil)
}

// hasSuccessorIn reports whether one of the brokers could take the controller's place.
func (c *controlPlane) hasSuccessorIn(ids []messages.NodeID) bool {
	return slices.ContainsFunc(ids, func(id messages.NodeID) bool {
		disk := c.Answers[id].Status.Disk
		return id != c.holder && c.Image.Broker(id).Active() && disk.Error == "" && disk.State != metadata.DiskFailing
	})
}

// alone reports whether the controller is the only broker that the cluster is meant to have.
func (c *controlPlane) alone() bool {
	return !slices.ContainsFunc(c.Image.Brokers, func(b *metadata.Broker) bool {
		return b.ID != c.holder && (!b.Fenced || !slices.Contains(c.Decommissioned, b.ID))
	})
}

// lacksSuccessor reports whether the controller works, but no other broker could replace it.
func (c *controlPlane) lacksSuccessor() bool {
	return c.lost == nil && slices.Contains(c.canWrite, c.holder) && !c.alone() && !c.hasSuccessorIn(c.canWrite) && !c.hasSuccessorIn(c.untested)
}

func (c *controlPlane) failover() Failover {
	switch {
	case c.lost != nil || c.controllerCannotWrite() || !c.controllerActs() || c.lacksSuccessor():
		return Impossible
	case c.Broker == messages.NoNode || slices.Contains(c.untested, c.holder):
		return Untested
	case c.alone():
		return SingleBroker
	case c.hasSuccessorIn(c.canWrite):
		return Possible
	}
	return Untested
}
