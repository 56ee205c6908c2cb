package health

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/stats"
)

// control is what the evidence says of the registry and the controller.
type control struct {
	Evidence
	// Each broker that answered is in one of these. The able ones could be the controller.
	able, unable, untested []messages.NodeID
	// unableCause is that of the first broker that is unable.
	unableCause string
	// lost says what has become of the registry's metadata, if anything has.
	lost *Problem
	// holder has the controller lock, and head is the log's, as of the latest write by an able broker.
	holder messages.NodeID
	head   metadata.Position
}

func controlPlane(e Evidence) *control {
	c := &control{Evidence: e, holder: e.Image.Controller}
	for _, b := range e.Image.Brokers {
		status := e.Answers[b.ID].Status
		if status == nil {
			continue
		}
		switch proof := status.RegistryCheck; {
		case proof == nil:
			c.untested = append(c.untested, b.ID)
		case proof.Error != "":
			c.unable, c.unableCause = append(c.unable, b.ID), cmp.Or(c.unableCause, proof.Error)
		case loss(e.Image, b.ID, proof) != nil:
			c.lost = cmp.Or(c.lost, loss(e.Image, b.ID, proof))
		case !proof.Claimed:
			c.unable, c.unableCause = append(c.unable, b.ID), cmp.Or(c.unableCause, "the registry does not show it as running")
		default:
			c.able = append(c.able, b.ID)
			if !proof.Head.Before(c.head) {
				c.holder, c.head = proof.Controller, proof.Head
			}
		}
	}
	return c
}

// loss gives the reason why a new controller would halt on what a broker found in the registry, or nil.
func loss(image *metadata.Image, id messages.NodeID, proof *stats.RegistryCheck) *Problem {
	p := &Problem{Kind: RegistryLost, Urgent: true, Next: "Keep the brokers running, and run 'troupe cluster restore' with their --consul and --cluster."}
	switch {
	case proof.ClusterID == "":
		p.Summary, p.Detail = "the registry was wiped", fmt.Sprintf("Broker %d finds no metadata in it, so no leader can change.", id)
	case proof.ClusterID != image.ClusterID:
		p.Summary, p.Detail = "the registry holds another cluster", fmt.Sprintf("Broker %d finds cluster %s in it, so no leader can change.", id, proof.ClusterID)
		p.Next = "Stop that cluster's brokers, delete its keys, and run 'troupe cluster restore'."
	case proof.Head != proof.Stored && !proof.Stored.Before(proof.Head):
		p.Summary, p.Detail = "the registry was rolled back", fmt.Sprintf("Broker %d has metadata that it lacks, so no leader can change.", id)
	case proof.Damage != "":
		p.Summary, p.Detail = "the registry's metadata is damaged", sentence("The next controller could not load it", proof.Damage)
	default:
		return nil
	}
	return p
}

func (c *control) problems() (problems []Problem) {
	if c.lost != nil {
		problems = append(problems, *c.lost)
	}
	if len(c.unable) > 0 {
		problems = append(problems, Problem{
			Kind: RegistryUnusable, Brokers: c.unable, Urgent: c.failover() == Impossible,
			Summary: brokers(c.unable) + " cannot use the registry",
			Detail:  sentence(fmt.Sprintf("Broker %d can neither act as the controller nor start again", c.unable[0]), c.unableCause),
			Next:    "Check that Consul has a leader ('consul operator raft list-peers'), that the broker reaches it, and that its token is valid and may write.",
		})
	}
	if c.lost != nil || c.controllerUnable() {
		return problems // Whatever else is wrong with the controller follows from that.
	}
	switch {
	case c.holder == messages.NoNode && len(c.able) > 0:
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

func (c *control) controllerUnable() bool { return slices.Contains(c.unable, c.holder) }

// controllerActs reports whether the broker that holds the lock has decided a request
// and given its status. A client cannot ask for that status.
func (c *control) controllerActs() bool {
	return c.holder == c.Image.Controller && c.ControllerErr == nil && (c.Broker == messages.NoNode || c.Answers[c.holder].Status != nil)
}

// succeeds reports whether one of the brokers could take the controller's place.
func (c *control) succeeds(ids []messages.NodeID) bool {
	return slices.ContainsFunc(ids, func(id messages.NodeID) bool {
		disk := c.Answers[id].Status.Disk
		return id != c.holder && c.Image.Broker(id).Active() && disk.Error == "" && disk.State != metadata.DiskFailing
	})
}

// alone reports whether the controller is the only broker that the cluster is meant to have.
func (c *control) alone() bool {
	return !slices.ContainsFunc(c.Image.Brokers, func(b *metadata.Broker) bool {
		return b.ID != c.holder && (!b.Fenced || !slices.Contains(c.Decommissioned, b.ID))
	})
}

// lacksSuccessor reports whether a controller that works is all that the cluster has.
func (c *control) lacksSuccessor() bool {
	return c.lost == nil && slices.Contains(c.able, c.holder) && !c.alone() && !c.succeeds(c.able) && !c.succeeds(c.untested)
}

func (c *control) failover() Failover {
	switch {
	case c.lost != nil || c.controllerUnable() || !c.controllerActs() || c.lacksSuccessor():
		return Impossible
	case c.Broker == messages.NoNode || slices.Contains(c.untested, c.holder):
		return Untested
	case c.alone():
		return SingleBroker
	case c.succeeds(c.able):
		return Possible
	}
	return Untested
}
