package controller

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/troupe-mq/troupe/actors/controller/policy"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/peer"
	"github.com/troupe-mq/troupe/messages/registry"
)

const copyTimeout = 5 * time.Second

// restoration collects the brokers' copies of the metadata. It asks only the registry's own
// members. Any other address in a copy may be a broker of the cluster that the copy was taken from.
type restoration struct {
	order   registry.RestoreOrder
	members []registry.Member
	// Each member with data is in heard or in silent, or is counted in pending.
	heard   []registry.Member
	silent  []messages.NodeID
	pending int
	// serving is those of the heard that have been ready since they started.
	serving []messages.NodeID
	// otherSecret is those of the silent that run with another peer secret.
	otherSecret []messages.NodeID
	// generations has the generation of each copy.
	generations map[messages.NodeID]int64

	// newest came from source, which is NoNode for the registry's own log.
	newest *metadata.Image
	source messages.NodeID
}

// restoresUnasked reports whether there is no operator's command to wait for.
func (t *term) restoresUnasked() bool { return t.Network == nil || t.state.Embedded }

func (t *term) considerRestore() {
	if t.commits.writing || t.phase != active && t.phase != frozen {
		return
	}
	order, ordered := t.order()
	switch {
	case ordered && order.ID != t.orderAtStart:
		// A new order is judged on a new reading of the registry and the brokers.
		t.startOver(0)
	case ordered && t.phase == active && order.AsNew:
		t.finishOrder(order, "", errors.New("this registry holds a running cluster, so nothing was changed: --as-new is for copies of data folders, "+
			"started with a Consul or a --cluster name of their own"))
	case ordered && t.phase == active:
		t.finishOrder(order, "No broker that answers has newer metadata than the registry, so there is nothing to restore. To go back to backups, first delete the newer keys, as docs/recovery.md describes.", nil)
	case ordered:
		t.restore(order)
	case t.phase == frozen && t.restoresUnasked():
		t.restore(registry.RestoreOrder{})
	}
}

func (t *term) finishOrder(order registry.RestoreOrder, outcome string, err error) {
	order.Done, order.Outcome = true, outcome
	if err != nil {
		order.Failed, order.Outcome = true, err.Error()
	}
	t.outcome = order
}

func (t *term) restore(order registry.RestoreOrder) {
	t.phase = restoring
	t.Registry.Members(then(t, func(members []registry.Member, err error) {
		if err != nil {
			t.startOver(retryDelay)
			return
		}
		r := &restoration{order: order, members: members, generations: map[messages.NodeID]int64{}, newest: t.image, source: messages.NoNode}
		for _, m := range members {
			// A broker with an empty folder has no copy, and lacks the peer secret.
			if m.ClusterID != "" {
				t.askCopy(r, m)
			}
		}
		t.collect(r)
	}))
}

func (t *term) askCopy(r *restoration, m registry.Member) {
	r.pending++
	call(t, m.Node, m.PeerAddress, &peer.AskCopy{}, copyTimeout, func(answer *peer.Copy, err error) {
		r.pending--
		if err == nil {
			err = r.take(m.Node, answer, t.state.Self.ClusterID)
		}
		if errors.Is(err, peer.ErrSecret) {
			r.otherSecret = append(r.otherSecret, m.Node)
		}
		if err != nil {
			t.Logger.Warn("got no copy of the metadata", "broker", m.Node, "error", err)
			r.silent = append(r.silent, m.Node)
		} else {
			r.heard = append(r.heard, m)
		}
		t.collect(r)
	})
}

func (r *restoration) take(node messages.NodeID, answer *peer.Copy, clusterID string) error {
	if answer.Node != node {
		return errors.New("another broker has its address")
	}
	if answer.Serving {
		r.serving = append(r.serving, node)
	}
	if len(answer.Snapshot) == 0 {
		return nil
	}
	image, err := metadata.DecodeImage(answer.Snapshot)
	switch {
	case err != nil:
		return err
	case image.ClusterID != clusterID:
		return errors.New("it belongs to another cluster")
	case r.newest == nil || !image.Position.Before(r.newest.Position):
		r.newest, r.source = image, node
	}
	r.generations[node] = image.Position.Generation
	return nil
}

// leftOut gives the heard brokers that had no part in the restore from which the newest copy comes, if the registry does not
// know that restore either. They may have gone on serving, so the newest copy does not include their history.
func (r *restoration) leftOut(head *registry.Head) (nodes []messages.NodeID) {
	if r.newest == nil || r.newest.Position.Generation <= headPosition(head).Generation {
		return nil
	}
	for _, m := range r.heard {
		generation, hasCopy := r.generations[m.Node]
		if b := r.newest.Broker(m.Node); hasCopy && generation < r.newest.Position.Generation && (b == nil || b.Fenced) {
			nodes = append(nodes, m.Node)
		}
	}
	return nodes
}

// collect refills the registry once every member has answered or failed to.
func (t *term) collect(r *restoration) {
	if r.pending > 0 {
		return
	}
	if r.newest != nil && !r.order.AsNew {
		r.silent = append(r.silent, absent(r.newest, r.members)...)
	}
	slices.Sort(r.silent)
	slices.Sort(r.serving)
	slices.Sort(r.otherSecret)
	slices.SortFunc(r.heard, func(a, b registry.Member) int { return cmp.Compare(a.Node, b.Node) })
	leftOut := r.leftOut(t.head)
	switch {
	case slices.Contains(r.silent, t.Node):
		t.startOver(retryDelay)
	case len(r.otherSecret) > 0:
		t.refuseRestore(r, fmt.Errorf("brokers %v have another peer secret than broker %d, so one side is of another cluster or from before an earlier restore: "+
			"stop the brokers with the wrong or older folders, and restore with --force", r.otherSecret, t.Node))
	case len(leftOut) > 0:
		t.refuseRestore(r, fmt.Errorf("broker %d has metadata from a restore that left out brokers %v, so there are two histories and nothing was changed: "+
			"stop the brokers whose history you give up, move their folders away, and restore with --force", r.source, leftOut))
	case r.order.AsNew && len(r.serving) > 0:
		t.refuseRestore(r, fmt.Errorf("brokers %v serve clients, so they are no copies and nothing was changed: run the command without --as-new", r.serving))
	case len(r.silent) > 0 && t.Network == nil:
		t.refuseRestore(r, fmt.Errorf("this data folder belongs to a cluster that also has brokers %v: start the broker with --consul. "+
			"To open a backup as a lone broker, first run 'troupe cluster restore --as-new --data-dir FOLDER'", r.silent))
	case len(r.silent) > 0 && !r.order.Force:
		t.refuseRestore(r, fmt.Errorf("brokers %v did not answer, and may have the newest metadata: start them, or go on without them with --force. "+
			"If the running brokers are on backups of a cluster that still exists, use --as-new", r.silent))
	case r.newest == nil:
		t.refuseRestore(r, fmt.Errorf("neither the registry nor a running broker has the metadata of cluster %s: bring back a data folder from a backup",
			t.state.Self.ClusterID))
	default:
		t.refill(r)
	}
}

// absent gives the brokers of an image that are not among the members.
func absent(image *metadata.Image, members []registry.Member) (nodes []messages.NodeID) {
	for _, b := range image.Brokers {
		if !slices.ContainsFunc(members, func(m registry.Member) bool { return m.Node == b.ID }) {
			nodes = append(nodes, b.ID)
		}
	}
	return nodes
}

func (t *term) refuseRestore(r *restoration, err error) {
	switch {
	case t.Network == nil:
		t.OnFatal(err)
	case r.order.ID.IsZero():
		t.Logger.Warn("cannot yet rebuild the embedded registry", "error", err)
		t.startOver(holdOff)
	default:
		t.Logger.Warn("refused to restore the metadata", "error", err)
		t.finishOrder(r.order, "", err)
		t.phase = frozen
	}
}

// refill writes the newest copy to the registry, with a new peer secret. A broker learns that
// from its own registry only, so the restored cluster cannot connect to any other's brokers.
func (t *term) refill(r *restoration) {
	draft, done := t.policy.Draft(r.newest), r.order
	image, outcome := r.build(draft, t.Node)
	done.Done, done.Outcome = true, outcome
	head := registry.Head{ClusterID: image.ClusterID, Position: image.Position, Secret: newSecret(), Restored: &done}
	if r.order.AsNew {
		for _, m := range r.heard {
			head.Copies = append(head.Copies, m.Incarnation)
		}
	}
	t.write(registry.Commit{After: headPosition(t.head), Head: head, Data: image.Encode(), Snapshot: true}, func() {
		draft.Log(t.Logger)
		t.outcome = done
		t.startOver(0)
	})
}

// build gives the restored metadata, and a line for the operator.
func (r *restoration) build(draft *policy.Draft, controller messages.NodeID) (*metadata.Image, string) {
	missing := 0
	if r.order.AsNew {
		missing = draft.RestoreAsNew(r.heard)
	} else {
		draft.Restore(r.members)
	}
	draft.TakeOver(controller)
	image := apply(r.newest, draft.Delta())
	if r.order.AsNew {
		return image, newClusterOutcome(r.newest, image, r.heard, missing)
	}
	return image, r.outcome(image)
}

func apply(image *metadata.Image, delta *metadata.Delta) *metadata.Image {
	next, err := image.Apply(delta)
	if err != nil {
		panic(fmt.Errorf("the policy made a delta that does not apply: %w", err))
	}
	return next
}

func (r *restoration) outcome(image *metadata.Image) string {
	source, without := "the registry's own log", ""
	if r.source != messages.NoNode {
		source = fmt.Sprintf("the copy of broker %d", r.source)
	}
	if len(r.silent) > 0 {
		without = fmt.Sprintf(" Brokers %v were not heard.", r.silent)
	}
	return fmt.Sprintf("Restored cluster %s from %s, as generation %d (brokers: %d, topics: %d).%s",
		image.ClusterID, source, image.Position.Generation, len(image.Brokers), image.Topics.Len(), without)
}

func newClusterOutcome(old, image *metadata.Image, copies []registry.Member, missing int) string {
	outcome := fmt.Sprintf("Made cluster %s from a copy of cluster %s (brokers: %d, topics: %d).", image.ClusterID, old.ClusterID, len(image.Brokers), image.Topics.Len())
	if left := absent(old, copies); len(left) > 0 {
		outcome += fmt.Sprintf(" Brokers %v are no part of it.", left)
	}
	if missing > 0 {
		outcome += fmt.Sprintf(" Partitions of which the copy has no replica: %d. They stay offline until 'troupe cluster elect --unclean --all' starts them empty.", missing)
	}
	return outcome
}
