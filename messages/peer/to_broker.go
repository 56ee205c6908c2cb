package peer

import (
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/rights"
)

// This file holds what a broker is asked by the controller, or about it, and the answers.

// Ping asks a broker whether it lives. It is answered at once, with a [Pong],
// and travels on a connection that carries nothing large.
type Ping struct {
	ClusterID string `msgpack:"cluster"`
	// Controller and Address name the sender, so that a broker that cannot reach
	// the registry still finds the controller. A sender that is not the controller
	// gives NoNode, and neither a cluster ID nor an address.
	Controller messages.NodeID `msgpack:"controller"`
	Address    string          `msgpack:"address"`
	// From is the controller's incarnation, by which the broker finds it in its own registry.
	From messages.UUID `msgpack:"from"`
}

// Pong answers a [Ping].
type Pong struct {
	// ClusterID is empty until the broker has learnt it.
	ClusterID   string          `msgpack:"cluster"`
	Node        messages.NodeID `msgpack:"node"`
	Incarnation messages.UUID   `msgpack:"incarnation"`
	// Level is the highest feature level that the broker supports.
	Level metadata.FeatureLevel `msgpack:"level,omitempty"`
	// Position is that of the broker's stored copy, and zero if it has none.
	Position metadata.Position `msgpack:"position"`
	// Failing means that the broker cannot store metadata, and so cannot act on it.
	Failing   bool               `msgpack:"failing,omitempty"`
	DiskState metadata.DiskState `msgpack:"diskstate,omitempty"`
	LowSpace  bool               `msgpack:"cramped,omitempty"`
	// NoRegistry means that the broker cannot use the registry, and so cannot be the controller.
	NoRegistry bool `msgpack:"noregistry,omitempty"`
	// Application is set while the broker holds its node ID and has not seen its
	// registration commit. Carrying it here, and not in a request of its own,
	// orders it with the pings and proves that the broker can be reached.
	Application *Application `msgpack:"application,omitempty"`
}

// Application is one incarnation's request to be registered.
type Application struct {
	Disk        messages.UUID       `msgpack:"disk"`
	Rack        string              `msgpack:"rack"`
	Endpoints   []metadata.Endpoint `msgpack:"endpoints"`
	PeerAddress string              `msgpack:"peer"`
	// Level is as in the [Pong].
	Level metadata.FeatureLevel `msgpack:"level,omitempty"`
	// Runs has the last incarnations that ran on the data folder before this one.
	Runs []messages.UUID `msgpack:"runs,omitempty"`
	// Stored is where the folder's copy of the metadata stood at the start, or nil if it was not intact.
	Stored *metadata.Position `msgpack:"stored,omitempty"`
	// CleanEpoch is the broker epoch under which the data folder was last closed
	// cleanly, or -1 if it may have lost data since.
	CleanEpoch int64 `msgpack:"clean"`
	// CleanIncarnation is the incarnation that had CleanEpoch, if it is known. It
	// still names that registration after a restore has raised the epochs.
	CleanIncarnation messages.UUID `msgpack:"cleanby"`
	// Bootstrap is the user that the broker's bootstrap.user names, or nil. It is
	// made in the delta that registers the broker, and so before the broker is ready.
	Bootstrap *rights.User `msgpack:"bootstrap,omitempty"`
}

// Push brings a broker's copy of the metadata forward. It is answered with
// [Pushed] once the broker has stored it and acts on it.
type Push struct {
	ClusterID string `msgpack:"cluster"`
	// From is as in a [Ping].
	From messages.UUID `msgpack:"from"`
	// Snapshot is an encoded image. If it is empty, Deltas holds encoded deltas in
	// order, of which the broker skips those that it has.
	Snapshot []byte   `msgpack:"snapshot,omitempty"`
	Deltas   [][]byte `msgpack:"deltas,omitempty"`
}

// Pushed answers a [Push] with where the broker now stands.
type Pushed struct {
	Position metadata.Position `msgpack:"position"`
	// Diverged means that the push does not continue the broker's history.
	Diverged bool `msgpack:"diverged,omitempty"`
}

// AskCopy asks a broker for its stored copy of the metadata, for a restore.
type AskCopy struct{}

// Copy answers [AskCopy].
type Copy struct {
	Node messages.NodeID `msgpack:"node"`
	// Snapshot is an encoded image, and empty if the broker has none.
	Snapshot []byte `msgpack:"snapshot"`
	Secret   []byte `msgpack:"secret"`
	// Serving says that the broker has been ready since it started.
	Serving bool `msgpack:"serving,omitempty"`
}

// AskLogEnds asks a broker how far its replicas reach, to choose a leader for
// partitions that have no candidate left.
type AskLogEnds struct {
	Partitions []messages.PartitionID `msgpack:"partitions"`
}

// LogEnds answers [AskLogEnds], with a state for each partition in order.
type LogEnds struct {
	From   messages.Follower       `msgpack:"from"`
	States []messages.ReplicaState `msgpack:"states"`
}

// AskVote asks a broker whether it too finds the holder of the controller lock down.
// A broker that is not monitoring that holder answers with something other than a [Vote].
type AskVote struct {
	Holder messages.UUID `msgpack:"holder"`
}

// Vote answers [AskVote].
type Vote struct {
	Down bool `msgpack:"down"`
}
