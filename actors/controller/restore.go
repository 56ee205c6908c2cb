package controller

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/troupe-mq/troupe/messages"
)

const copyTimeout = 5 * time.Second

// restoration collects the brokers' copies of the metadata.
type restoration struct {
	order messages.RestoreOrder
	// Every broker in asked has answered, is in silent, or is counted in pending.
	asked, silent []messages.NodeID
	pending       int

	// newest came from source, which is NoNode for the registry's own log.
	newest *messages.Image
	source messages.NodeID
	secret []byte
}

// selfHealing reports whether there is no operator's command to wait for.
func (t *term) selfHealing() bool { return t.Network == nil || t.state.Embedded }

func (t *term) considerRestore() {
	if t.restoring || t.commits.writing || t.phase != active && (t.phase != halted || !t.frozen) {
		return
	}
	order, ordered := t.order()
	switch {
	case ordered && order.ID != t.orderAtStart:
		// The order deserves a fresh look at the registry and the brokers.
		t.startOver(0)
	case ordered && t.phase == active:
		t.finishOrder(order, "No broker that answers has newer metadata than the registry, so there is nothing to restore.", nil)
	case ordered:
		t.restore(order)
	case t.phase == halted && t.selfHealing():
		t.restore(messages.RestoreOrder{})
	}
}

func (t *term) finishOrder(order messages.RestoreOrder, outcome string, err error) {
	order.Done, order.Outcome = true, outcome
	if err != nil {
		order.Failed, order.Outcome = true, err.Error()
	}
	t.outcome = order
}

func (t *term) restore(order messages.RestoreOrder) {
	t.restoring = true
	t.Registry.Members(then(t, func(members []messages.Member, err error) {
		if err != nil {
			t.startOver(retryDelay)
			return
		}
		r := &restoration{order: order, newest: t.image, source: messages.NoNode}
		if t.head != nil {
			r.secret = t.head.Secret
		}
		for _, m := range members {
			if m.ClusterID == "" {
				// A broker with an empty folder has nothing to tell, and no secret to tell it with.
				r.asked = append(r.asked, m.Node)
			} else {
				t.askCopy(r, m.Node, m.PeerAddress)
			}
		}
		t.collect(r)
	}))
}

func (t *term) askCopy(r *restoration, node messages.NodeID, address string) {
	r.asked = append(r.asked, node)
	r.pending++
	call(t, node, address, &messages.AskCopy{}, copyTimeout, func(answer *messages.Copy, err error) {
		r.pending--
		if err == nil {
			err = r.take(node, answer, t.state.Self.ClusterID)
		}
		if err != nil {
			t.Logger.Debug("got no copy of the metadata", "broker", node, "error", err)
			r.silent = append(r.silent, node)
		}
		t.collect(r)
	})
}

func (r *restoration) take(node messages.NodeID, answer *messages.Copy, clusterID string) error {
	if answer.Node != node {
		return errors.New("another broker has its address")
	}
	if len(answer.Snapshot) == 0 {
		return nil
	}
	image, err := messages.DecodeImage(answer.Snapshot)
	switch {
	case err != nil:
		return err
	case image.ClusterID != clusterID:
		return errors.New("it belongs to another cluster")
	case r.newest == nil || !image.Position.Before(r.newest.Position):
		r.newest, r.source = image, node
	}
	if r.secret == nil {
		r.secret = answer.Secret
	}
	return nil
}

// collect asks the brokers that the newest copy so far knows of, and refills the
// registry when there is nobody left to ask.
func (t *term) collect(r *restoration) {
	if r.newest != nil {
		for _, b := range r.newest.Brokers {
			if !slices.Contains(r.asked, b.ID) {
				t.askCopy(r, b.ID, b.PeerAddress)
			}
		}
	}
	if r.pending > 0 {
		return
	}
	slices.Sort(r.silent)
	switch {
	case slices.Contains(r.silent, t.Node):
		t.startOver(retryDelay)
	case len(r.silent) > 0 && t.Network == nil:
		t.giveUp(r, fmt.Errorf("this data folder belongs to a cluster that also has brokers %v: start the broker with --consul", r.silent))
	case len(r.silent) > 0 && !r.order.Force:
		t.giveUp(r, fmt.Errorf("brokers %v did not answer, and may have the newest metadata: start them, or go on without them with --force", r.silent))
	case r.newest == nil:
		t.giveUp(r, fmt.Errorf("neither the registry nor a running broker has the metadata of cluster %s: bring back a data folder from a backup",
			t.state.Self.ClusterID))
	default:
		t.refill(r)
	}
}

func (t *term) giveUp(r *restoration, err error) {
	switch {
	case t.Network == nil:
		t.OnFatal(err)
	case r.order.ID.IsZero():
		t.Logger.Warn("cannot yet rebuild the embedded registry", "error", err)
		t.startOver(standAside)
	default:
		t.Logger.Warn("refused to restore the metadata", "error", err)
		t.finishOrder(r.order, "", err)
		t.restoring = false
	}
}

func (t *term) refill(r *restoration) {
	draft := t.policy.Draft(r.newest)
	draft.Restore()
	draft.TakeOver(t.Node)
	image, err := r.newest.Apply(draft.Delta())
	if err != nil {
		panic(fmt.Errorf("the policy made a delta that does not apply: %w", err))
	}
	head := messages.Head{ClusterID: image.ClusterID, Secret: r.secret, Position: image.Position}
	t.write(messages.Commit{After: headPosition(t.head), Head: head, Data: image.Encode(), Snapshot: true}, func() {
		draft.Log(t.Logger)
		source, without := "the registry's own log", ""
		if r.source != messages.NoNode {
			source = fmt.Sprintf("the copy of broker %d", r.source)
		}
		if len(r.silent) > 0 {
			without = fmt.Sprintf(" Brokers %v were not heard.", r.silent)
		}
		t.finishOrder(r.order, fmt.Sprintf("Restored cluster %s from %s, as generation %d (brokers: %d, topics: %d).%s",
			image.ClusterID, source, image.Position.Generation, len(image.Brokers), len(image.Topics), without), nil)
		t.startOver(0)
	})
}
