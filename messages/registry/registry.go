// Package registry is the contract of the store through which a cluster agrees on its members,
// its controller and its metadata log, and the form in which values are stored there.
//
// This package is the broker's own and may change in any release.
package registry

import (
	"errors"
	"fmt"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
)

// Registry is one process's way to the store that a cluster agrees through: who
// its brokers are, which of them is the controller, and the metadata log.
//
// No method blocks. Each reply function is called exactly once, on any
// goroutine, possibly before the method returns, and must not block. Whatever is
// passed in or handed back is immutable.
type Registry interface {
	// Watch calls notify with the registry's state, as soon as that is known and
	// after each change. Calls come one at a time and in order, but states may be
	// skipped, and one may lag behind the reply to a write. A call that is under
	// way may still arrive after cancel.
	Watch(notify func(State)) (cancel func())

	// Join claims the member's node ID and announces the member, from now until
	// Leave; the registry renews a claim that lapses. It never ends another
	// incarnation's claim. The outcome shows in the state. A later Join replaces the
	// announcement and must name the same incarnation.
	Join(member Member)
	// Leave gives up the claim, and with it the lock, for good.
	Leave(done func())
	// Members lists the brokers that hold their node IDs, in order of ID. A broker
	// that has died or stalled stays listed until it is evicted, or for up to 20 s.
	Members(reply func([]Member, error))
	// Evict ends the claim of an incarnation, if it has one, and with it its lock.
	// A broker that runs and reaches the registry claims its node ID again at once.
	Evict(incarnation messages.UUID, reply func(error))

	// Lock tries once for the controller lock. The outcome shows in the state. The
	// lock lasts until Unlock, or until the claim on the node ID lapses.
	Lock(reply func(error))
	// Unlock frees the lock if this process holds it.
	Unlock(reply func(error))

	// Read gives the metadata log, with every write that was answered before.
	Read(reply func(MetadataLog, error))
	// Append writes to the log, atomically, if this process holds the lock and the
	// log's head is at commit.After. Otherwise it fails with ErrNotWritten. After
	// any other error the write may have happened, or may happen yet.
	Append(commit Commit, reply func(error))

	// Probe proves that this process can write, by a write that changes nothing, and
	// gives the state as of that write. It needs no claim and no lock.
	Probe(reply func(State, error))

	// SetRestore replaces the restore order. It needs no claim and no lock.
	SetRestore(order RestoreOrder, reply func(error))
}

// ErrNotWritten is the registry's definite refusal of one Append.
var ErrNotWritten = errors.New("the controller lock is lost or the metadata log has moved")

// NodeInUseError says that another live process holds a node ID.
type NodeInUseError struct {
	Holder Member
}

func (e *NodeInUseError) Error() string {
	return fmt.Sprintf("node ID %d is in use by the broker at %q: stop that broker, or give this one another --node-id",
		e.Holder.Node, e.Holder.PeerAddress)
}

// Member is a running broker as the registry knows it.
type Member struct {
	Node        messages.NodeID `msgpack:"node"`
	Incarnation messages.UUID   `msgpack:"incarnation"`
	Disk        messages.UUID   `msgpack:"disk"`
	// ClusterID is the cluster whose data the broker holds, or empty. While any
	// member states one, nobody starts a new cluster in an empty registry.
	ClusterID   string              `msgpack:"cluster"`
	Rack        string              `msgpack:"rack"`
	Endpoints   []metadata.Endpoint `msgpack:"endpoints"`
	PeerAddress string              `msgpack:"peer"`
	// Level is the highest feature level that the broker supports.
	Level metadata.FeatureLevel `msgpack:"level,omitempty"`
}

// State is what a process knows of the registry.
type State struct {
	// Err says why the registry cannot be used, and the other fields are then
	// zero. A *NodeInUseError is final; the registry keeps trying after any other.
	Err error
	// Self is this process's announcement while it holds its node ID, or else nil.
	Self *Member
	// Controller is the holder of the lock, or nil.
	Controller *Member
	// Head is nil while the registry holds no cluster.
	Head *Head
	// Restore is the latest restore order, or zero.
	Restore RestoreOrder
	// Embedded means that no operator can reach the registry to order a restore,
	// so its brokers restore it unasked.
	Embedded bool
}

// Head is the end of the metadata log, and the identity of its cluster.
type Head struct {
	ClusterID string `msgpack:"cluster"`
	// Secret is what brokers prove to each other that they know.
	Secret   []byte            `msgpack:"secret"`
	Position metadata.Position `msgpack:"position"`
	// Copies is set in a cluster that was restored as a new one. It has the incarnations
	// whose data folders, though stamped as the old cluster's, are this one's.
	Copies []messages.UUID `msgpack:"copies,omitempty"`
	// Restored is set in the head that a restore writes. It is the order with its outcome, for
	// whichever broker is the next to hold the lock.
	Restored *RestoreOrder `msgpack:"restored,omitempty"`
}

// Commit is one write to the metadata log.
type Commit struct {
	// After is the position of the present head, and zero if there is none.
	After metadata.Position
	Head  Head
	// Data is the encoded delta that leads from After to Head. If Snapshot is true
	// it is instead the encoded image at Head, which replaces the whole log. That
	// is how a log is begun, trimmed and restored.
	Data     []byte
	Snapshot bool
}

// MetadataLog is a snapshot and the deltas that lead from it to the head. The
// registry does not look inside them, so the reader must check the chain.
type MetadataLog struct {
	// Head is nil while the registry holds no cluster.
	Head     *Head
	Snapshot []byte
	Deltas   [][]byte
}

// RestoreOrder is an operator's request to refill the registry from the brokers'
// copies. The holder of the lock carries it out and writes it back with Done set.
// It travels through the registry because the operator may have no other way in:
// the peer secret is among what was lost.
type RestoreOrder struct {
	ID messages.UUID `msgpack:"id"`
	// Force goes on without the brokers that do not answer.
	Force bool `msgpack:"force"`
	// AsNew makes a new cluster of the registry's members, whose folders are copies of another's.
	AsNew bool `msgpack:"asnew,omitempty"`

	Done   bool `msgpack:"done"`
	Failed bool `msgpack:"failed"`
	// Outcome is a line for the operator.
	Outcome string `msgpack:"outcome"`
}

// Pending reports whether the order waits to be carried out.
func (o RestoreOrder) Pending() bool { return !o.ID.IsZero() && !o.Done }
