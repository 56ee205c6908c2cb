package metadata

import (
	"slices"

	"github.com/troupe-mq/troupe/messages"
)

// Loss says that a replica is known to have lost data.
type Loss struct {
	Node messages.NodeID `msgpack:"n"`
	// Candidate says that until the loss, the replica was in the ISR, eligible or last known.
	Candidate bool `msgpack:"c,omitempty"`
	// Incarnation, unless zero, is the last process that used the data folder which has been replaced, and
	// Stored is how far it had stored the metadata. The loss is cleared if that folder comes back.
	Incarnation messages.UUID `msgpack:"i"`
	Stored      Position      `msgpack:"s"`
	// End, unless its offset is 0, is where the log ended while it held every committed record.
	End messages.EpochEnd `msgpack:"e"`
}

// HasLost reports whether the replica on a node is known to have lost data.
func (p *Partition) HasLost(node messages.NodeID) bool {
	return slices.ContainsFunc(p.Lost, func(l Loss) bool { return l.Node == node })
}

// LostNodes returns the replicas that are known to have lost data, in the order of the assignment.
func (p *Partition) LostNodes() []messages.NodeID {
	return slices.DeleteFunc(slices.Clone(p.Replicas), func(node messages.NodeID) bool { return !p.HasLost(node) })
}

// AwaitsOperator reports whether every replica that held all committed records has lost data or was
// unregistered. Such a partition gets a leader only if another log proves to be as long, a data folder comes
// back, or an operator forces an election.
func (p *Partition) AwaitsOperator() bool {
	return p.Leader == messages.NoNode && len(p.Eligible)+len(p.LastKnown) == 0
}
