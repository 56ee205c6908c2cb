// Package stats holds what a broker reports about itself, for metrics, health checks and the console.
//
// This package is the broker's own and may change in any release.
package stats

import (
	"cmp"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
)

// Request asks a broker for its [Broker]. The answer comes from counters and from
// no actor, so a broker gives it even while its actors or its disk are stuck.
type Request struct {
	// Replicas asks for [Broker.Replicas], and Actors for [Broker.Actors].
	Replicas bool `msgpack:"replicas,omitempty"`
	Actors   bool `msgpack:"actors,omitempty"`
	// Topics, unless empty, limits [Broker.Topics] and [Broker.Replicas] to those topics.
	Topics []messages.UUID `msgpack:"topics,omitempty"`
	// CheckRegistry asks for [Broker.RegistryCheck] and [Broker.Unusable]. The answer then waits
	// up to a few seconds for the registry. Fresh forbids reusing the result of a recent check.
	CheckRegistry bool `msgpack:"proof,omitempty"`
	Fresh         bool `msgpack:"fresh,omitempty"`
}

// Broker is a broker at one moment. Its counters start at zero with each incarnation
// and never fall, so two of them give rates.
type Broker struct {
	Node        messages.NodeID `msgpack:"node"`
	Incarnation messages.UUID   `msgpack:"incarnation"`
	// UnixMilli is when the status was taken and StartedAt when the broker started, by its own clock.
	UnixMilli int64 `msgpack:"at"`
	StartedAt int64 `msgpack:"started"`

	// Traffic is that of all topics, deleted ones included.
	Traffic Traffic `msgpack:"traffic"`
	// Requests counts the answers to clients, and Errors the error codes in them.
	Requests int64 `msgpack:"requests"`
	Errors   int64 `msgpack:"errors"`
	// Restarts counts the failures of actors, those that have since stopped included.
	Restarts int64   `msgpack:"restarts"`
	Changes  Changes `msgpack:"changes"`
	Disk     Disk    `msgpack:"disk"`

	// Topics lists the topics of which the broker has or had a replica, in order of name.
	Topics []Topic `msgpack:"topics"`
	// Replicas is in order of topic name, then index.
	Replicas []Replica `msgpack:"replicas,omitempty"`
	// Actors is in order of age.
	Actors []Actor `msgpack:"actors,omitempty"`

	// RegistryCheck is nil if it was not asked for, or the broker is of a release without it.
	RegistryCheck *RegistryCheck `msgpack:"proof,omitempty"`
	// Unusable lists the replicas that the metadata counts as in sync, and whose role is offline.
	Unusable []messages.PartitionID `msgpack:"unusable,omitempty"`
}

// RegistryCheck is what a broker found when it did what a new controller must: write to the
// registry, and load its log.
type RegistryCheck struct {
	// Error, unless empty, says why it could not, and the other fields then mean nothing.
	Error string `msgpack:"error,omitempty"`
	// Claimed means that the broker holds its node ID, without which it cannot take the lock.
	Claimed bool `msgpack:"claimed"`
	// Controller holds the lock, or is NoNode.
	Controller messages.NodeID `msgpack:"controller"`
	// ClusterID and Head are the registry's. ClusterID is empty if it holds no cluster.
	ClusterID string            `msgpack:"cluster"`
	Head      metadata.Position `msgpack:"head"`
	// Stored is the position of the broker's own copy of the metadata before the test write.
	Stored metadata.Position `msgpack:"stored"`
	// Damage, unless empty, says why the log does not load.
	Damage string `msgpack:"damage,omitempty"`
}

// Traffic counts batches as they lie in the log, compressed if they are.
type Traffic struct {
	// RecordsIn and BytesIn were appended here as the leader. A transaction's marker is a record.
	RecordsIn int64 `msgpack:"r,omitempty"`
	BytesIn   int64 `msgpack:"i,omitempty"`
	// BytesOut went to consumers.
	BytesOut int64 `msgpack:"o,omitempty"`
	// ReplicationIn came from leaders, and ReplicationOut went to followers.
	ReplicationIn  int64 `msgpack:"ri,omitempty"`
	ReplicationOut int64 `msgpack:"ro,omitempty"`
}

func (t *Traffic) Add(other Traffic) {
	t.RecordsIn += other.RecordsIn
	t.BytesIn += other.BytesIn
	t.BytesOut += other.BytesOut
	t.ReplicationIn += other.ReplicationIn
	t.ReplicationOut += other.ReplicationOut
}

// Changes counts what has happened to partitions. Each change is counted by the broker
// that leads the partition after it, so the brokers' counts add up to the cluster's.
type Changes struct {
	// ISRShrinks and ISRExpands count replicas that left and joined an ISR.
	ISRShrinks int64 `msgpack:"shrinks"`
	ISRExpands int64 `msgpack:"expands"`
	// Elections counts changes of leader. UncleanElections is those of them whose
	// winner was not known to hold all that was committed.
	Elections        int64 `msgpack:"elections"`
	UncleanElections int64 `msgpack:"unclean"`
}

// Disk is the file system of a broker's data folder.
type Disk struct {
	Dir         string             `msgpack:"dir"`
	TotalBytes  int64              `msgpack:"total"`
	UsableBytes int64              `msgpack:"usable"`
	State       metadata.DiskState `msgpack:"state,omitempty"`
	// Error, unless empty, says why the sizes are unknown.
	Error string `msgpack:"error,omitempty"`
}

// Topic sums up one broker's replicas of a topic.
type Topic struct {
	ID      messages.UUID `msgpack:"id"`
	Name    string        `msgpack:"name"`
	Traffic Traffic       `msgpack:"traffic"`
	// SizeBytes is that of the broker's replicas of the topic.
	SizeBytes int64 `msgpack:"size"`
}

// Role is what a replica is doing, which may trail what the metadata asks of it.
type Role uint8

const (
	// RoleOffline is that of a replica whose log is not open, or cannot be trusted. Its
	// offsets are the last that it knew, or zero.
	RoleOffline Role = iota
	// RoleLeader takes appends and serves reads.
	RoleLeader
	// RoleFollower copies the leader.
	RoleFollower
	// RoleWaiting is that of a sound replica whose partition has no leader.
	RoleWaiting
)

var roleNames = map[Role]string{RoleLeader: "leader", RoleFollower: "follower", RoleWaiting: "waiting"}

func (r Role) String() string { return cmp.Or(roleNames[r], "offline") }

// Replica is the state that a replica last published. Its offsets are in order:
// LogStartOffset <= LastStableOffset <= HighWatermark <= LogEndOffset.
type Replica struct {
	Partition        messages.PartitionID `msgpack:"p"`
	Role             Role                 `msgpack:"r"`
	LogStartOffset   int64                `msgpack:"s"`
	LastStableOffset int64                `msgpack:"l"`
	HighWatermark    int64                `msgpack:"h"`
	LogEndOffset     int64                `msgpack:"e"`
	SizeBytes        int64                `msgpack:"b"`
}

// Actor is one actor, across its restarts.
type Actor struct {
	// Name is such as "replica orders-3", and Kind is its first word.
	Kind string `msgpack:"k"`
	Name string `msgpack:"n"`
	// Parent is the name of the actor that supervises this one. It is empty at the top of the tree.
	Parent string `msgpack:"p,omitempty"`
	// Mailbox counts the messages that wait, and Handled those that the actor has taken.
	// An actor is stuck if messages wait and Handled does not rise.
	Mailbox int   `msgpack:"m,omitempty"`
	Handled int64 `msgpack:"h"`
	// Restarts counts its failures, and LastFailure gives the reason for the last.
	Restarts    int64  `msgpack:"r,omitempty"`
	LastFailure string `msgpack:"f,omitempty"`
}

func (*Request) PeerKind() uint16 { return 96 }

func (*Broker) PeerKind() uint16 { return 97 }
