// Package metadata holds the cluster's metadata: immutable images, the deltas between them, their stored
// forms, and one broker's view of an image. kinds.go lists what an image is made of.
//
// This package is the broker's own and may change in any release.
package metadata

import (
	"cmp"
	"maps"
	"slices"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/table"
)

// Image is the cluster's metadata at one position of the metadata log. It is immutable, as is everything
// that it points to, so anyone may read it without a lock. A new image shares all that did not change with
// the one before, so a broker, topic or partition has changed only if its pointer has.
type Image struct {
	ClusterID string   `msgpack:"cluster"`
	Position  Position `msgpack:"position"`
	// Level is the cluster's feature level. It is zero until it is first raised.
	Level FeatureLevel `msgpack:"level,omitempty"`
	// Controller is the broker that last took the controller lock, or NoNode.
	Controller messages.NodeID `msgpack:"controller"`
	// Brokers is every registered broker, fenced or not, in order of ID.
	Brokers []*Broker `msgpack:"brokers"`
	Topics  Topics    `msgpack:"topics"`
	// Removals is the partition folders that brokers have yet to delete.
	Removals table.Table[Removal] `msgpack:"removals"`
	// Configs holds dynamic broker settings by node, with the cluster-wide
	// defaults under NoNode.
	Configs map[messages.NodeID]map[string]string `msgpack:"configs"`
	// NextProducerID is the first producer ID that no block has included.
	NextProducerID int64  `msgpack:"producer"`
	Access         Access `msgpack:"access"`
}

// Position is a place in the metadata log.
type Position struct {
	// Generation rises when an operator restores the log from the brokers' copies.
	Generation int64 `msgpack:"g"`
	// Sequence counts deltas, across generations.
	Sequence int64 `msgpack:"s"`
	// Hash covers the delta at this position and, through it, all before.
	Hash [16]byte `msgpack:"h"`
}

// Before reports whether p is older than q.
func (p Position) Before(q Position) bool {
	return cmp.Or(cmp.Compare(p.Generation, q.Generation), cmp.Compare(p.Sequence, q.Sequence)) < 0
}

// Broker is the latest registration of a node.
type Broker struct {
	ID messages.NodeID `msgpack:"id"`
	// Epoch rises with each registration.
	Epoch int64 `msgpack:"epoch"`
	// Incarnation names the process that registered, and Disk its data folder.
	Incarnation messages.UUID `msgpack:"incarnation"`
	Disk        messages.UUID `msgpack:"disk"`
	Rack        string        `msgpack:"rack"`
	// Endpoints is where clients reach the broker, one for each listener.
	Endpoints []Endpoint `msgpack:"endpoints"`
	// PeerAddress is where other brokers reach it. A lone broker has none.
	PeerAddress string `msgpack:"peer"`
	// Fenced brokers lead nothing, join no ISR and are not shown to clients.
	Fenced bool `msgpack:"fenced"`
	// Draining brokers are about to stop: they are given no leadership and join no ISR.
	Draining bool `msgpack:"draining"`
	// DiskState is the state that the broker last reported for its disk.
	DiskState DiskState `msgpack:"diskstate,omitempty"`
	// LowSpace says that the disk has too little space to receive a move.
	LowSpace bool `msgpack:"cramped,omitempty"`
	// Dead brokers have been fenced for so long that their replicas are rebuilt elsewhere.
	Dead bool `msgpack:"dead,omitempty"`
	// Stored, unless nil, is a position that the broker's own copy of the metadata has reached. A data
	// folder that is behind it must be an older copy. It needs [LossLevel].
	Stored *Position `msgpack:"stored,omitempty"`
}

// Active reports whether the broker may lead partitions and join ISRs.
func (b *Broker) Active() bool { return b != nil && !b.Fenced && !b.Draining }

// Endpoint is the advertised address of one listener.
type Endpoint struct {
	Listener string `msgpack:"listener"`
	Host     string `msgpack:"host"`
	Port     int32  `msgpack:"port"`
}

// Topic is a topic and its partitions. One that is deleted and created again has a new ID.
type Topic struct {
	ID   messages.UUID `msgpack:"id"`
	Name string        `msgpack:"name"`
	// Config holds the settings that the topic overrides.
	Config map[string]string `msgpack:"config"`
	// DefaultReplication marks a topic made with the default replication factor,
	// which gains replicas as brokers join.
	DefaultReplication bool         `msgpack:"grows"`
	Partitions         []*Partition `msgpack:"partitions"`
}

// Partition returns the partition with that index, or nil. t may be nil.
func (t *Topic) Partition(index int32) *Partition {
	if t == nil || index < 0 || int(index) >= len(t.Partitions) {
		return nil
	}
	return t.Partitions[index]
}

// Partition says where a partition lives and who leads it, as the controller has decided.
type Partition struct {
	// Replicas is the assignment, preferred leader first. During a reassignment
	// it includes both Adding and Removing.
	Replicas []messages.NodeID `msgpack:"r"`
	Adding   []messages.NodeID `msgpack:"add,omitempty"`
	Removing []messages.NodeID `msgpack:"rm,omitempty"`
	// Balancing says that the reassignment under way is the balancer's.
	Balancing bool `msgpack:"bal,omitempty"`
	// Pinned says that an operator chose the assignment, so the balancer keeps to it.
	Pinned bool `msgpack:"pin,omitempty"`
	// ISR is the in-sync replicas. It includes Leader, and may be empty when there is none.
	ISR []messages.NodeID `msgpack:"isr"`
	// Eligible replicas left the ISR while it was too small for the high watermark to move, so they hold
	// every committed record and may lead.
	Eligible []messages.NodeID `msgpack:"elr,omitempty"`
	// LastKnown replicas were in the ISR or eligible, but may have lost data since, as in an unclean stop.
	LastKnown []messages.NodeID `msgpack:"last,omitempty"`
	// Lost lists the replicas that are known to have lost data since the ISR was last large enough to
	// commit. It needs [LossLevel].
	Lost []Loss `msgpack:"lost,omitempty"`
	// MinISR is min.insync.replicas, capped at the replication factor. The
	// controller states it, so that it and the leader can never disagree.
	MinISR int32 `msgpack:"min"`
	// Leader is NoNode while the partition is offline.
	Leader      messages.NodeID `msgpack:"l"`
	LeaderEpoch int32           `msgpack:"le"`
	// Epoch, the partition epoch, rises with every change to this struct.
	Epoch int32 `msgpack:"pe"`
}

// Reassigning reports whether a reassignment is under way.
func (p *Partition) Reassigning() bool { return len(p.Adding)+len(p.Removing) > 0 }

// Target returns the assignment that the partition will have once any reassignment is over.
// The caller must not change it.
func (p *Partition) Target() []messages.NodeID {
	if len(p.Removing) == 0 {
		return p.Replicas
	}
	return slices.DeleteFunc(slices.Clone(p.Replicas), func(node messages.NodeID) bool { return slices.Contains(p.Removing, node) })
}

// Equal reports whether two partitions have the same state. q may be nil.
func (p *Partition) Equal(q *Partition) bool {
	return p == q || q != nil && p.Leader == q.Leader && p.LeaderEpoch == q.LeaderEpoch && p.Epoch == q.Epoch &&
		p.MinISR == q.MinISR && p.Balancing == q.Balancing && p.Pinned == q.Pinned &&
		slices.Equal(p.Replicas, q.Replicas) && slices.Equal(p.Adding, q.Adding) && slices.Equal(p.Removing, q.Removing) &&
		slices.Equal(p.ISR, q.ISR) && slices.Equal(p.Eligible, q.Eligible) && slices.Equal(p.LastKnown, q.LastKnown) &&
		slices.Equal(p.Lost, q.Lost)
}

// Throttles reports whether the copying to a replica is throttled. It is if a reassignment is adding the
// replica, it is not in sync yet, and the ISR is large enough without it.
func (p *Partition) Throttles(node messages.NodeID) bool {
	return slices.Contains(p.Adding, node) && !slices.Contains(p.ISR, node) && len(p.ISR) >= int(p.MinISR)
}

// Removal orders a broker to delete a partition's folder. A broker deletes no folder without one, even if
// the partition is absent from the metadata.
type Removal struct {
	Node      messages.NodeID      `msgpack:"n"`
	Partition messages.PartitionID `msgpack:"p"`
	TopicName string               `msgpack:"t"`
	// Sequence is the sequence number of the delta that added the removal. It distinguishes the removal from
	// a later one of the same folder.
	Sequence int64 `msgpack:"s"`
}

// Compare orders removals by partition, then by node. A folder has at most one pending removal.
func (r Removal) Compare(s Removal) int {
	return cmp.Or(r.Partition.Compare(s.Partition), cmp.Compare(r.Node, s.Node))
}

// Broker returns the registration of a node, or nil.
func (im *Image) Broker(id messages.NodeID) *Broker {
	if i, found := im.findBroker(id); found {
		return im.Brokers[i]
	}
	return nil
}

func (im *Image) findBroker(id messages.NodeID) (int, bool) {
	return slices.BinarySearchFunc(im.Brokers, id, func(b *Broker, id messages.NodeID) int { return cmp.Compare(b.ID, id) })
}

// BrokersWith returns a copy of Brokers in which b is the registration of its node.
func (im *Image) BrokersWith(b *Broker) []*Broker {
	i, _ := im.findBroker(b.ID)
	return slices.Insert(im.BrokersWithout(b.ID), i, b)
}

// BrokersWithout returns a copy of Brokers that lacks the node.
func (im *Image) BrokersWithout(id messages.NodeID) []*Broker {
	return slices.DeleteFunc(slices.Clone(im.Brokers), func(b *Broker) bool { return b.ID == id })
}

// ConfigsWith returns a copy of Configs in which the node has these values.
func (im *Image) ConfigsWith(node messages.NodeID, values map[string]string) map[messages.NodeID]map[string]string {
	configs := map[messages.NodeID]map[string]string{}
	maps.Copy(configs, im.Configs)
	configs[node] = values
	if len(values) == 0 {
		delete(configs, node)
	}
	return configs
}

// EmptyImage returns the metadata before a cluster's first delta.
func EmptyImage() *Image { return &Image{Controller: messages.NoNode} }

// NewImage sorts the brokers of an image that was put together field by field.
func NewImage(im Image) *Image {
	slices.SortFunc(im.Brokers, func(a, b *Broker) int { return cmp.Compare(a.ID, b.ID) })
	return &im
}

// DiskState is the state that a broker reports for its disk. A greater value is worse.
type DiskState int8

const (
	// DiskSound disks take writes.
	DiskSound DiskState = iota
	// DiskFull disks have less than their reserve free, and take no records from clients.
	DiskFull
	// DiskFailing disks answer writes with errors.
	DiskFailing
)

func (s DiskState) String() string {
	switch s {
	case DiskSound:
		return "sound"
	case DiskFull:
		return "full"
	default:
		return "failing"
	}
}

// HoldsBack reports whether this follower's disk would refuse writes that its leader's disk takes. In the
// ISR, it would then keep them from committing. A full disk still takes the writes of an internal topic.
func (b *Broker) HoldsBack(leader *Broker, internalTopic bool) bool {
	return b != nil && leader != nil && b.DiskState > leader.DiskState && (b.DiskState != DiskFull || !internalTopic)
}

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
