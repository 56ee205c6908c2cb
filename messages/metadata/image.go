// Package metadata holds the cluster's metadata: immutable images, the deltas between them,
// their stored forms, and one broker's view of an image.
//
// This package is the broker's own and may change in any release.
package metadata

import (
	"cmp"
	"errors"
	"iter"
	"slices"

	"github.com/troupe-mq/troupe/messages"
)

// Image is the cluster's metadata at one position of the metadata log. It is
// immutable, as is everything that it points to, so anyone may read it without a
// lock. A new image shares what did not change with the one before, so comparing
// pointers finds what did.
type Image struct {
	ClusterID string   `msgpack:"cluster"`
	Position  Position `msgpack:"position"`
	// Level is the cluster's feature level. It is zero until it is first raised.
	Level FeatureLevel `msgpack:"level,omitempty"`
	// Controller is the broker that last took the controller lock, or NoNode.
	Controller messages.NodeID `msgpack:"controller"`
	// Brokers is every registered broker, fenced or not, in order of ID.
	Brokers []*Broker `msgpack:"brokers"`
	// Topics is in order of name.
	Topics []*Topic `msgpack:"topics"`
	// Removals is the partition folders that brokers have yet to delete.
	Removals []Removal `msgpack:"removals"`
	// Configs holds dynamic broker settings by node, with the cluster-wide
	// defaults under NoNode.
	Configs map[messages.NodeID]map[string]string `msgpack:"configs"`
	// NextProducerID is the first producer ID that no block has included.
	NextProducerID int64 `msgpack:"producer"`
	// Access holds the users, the ACLs and the quotas.
	Access Access `msgpack:"access"`

	// The indexes hold places in Topics, so images with the same topics share them.
	byID   map[messages.UUID]int
	byName map[string]int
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
	// DiskState is what the broker last said of its disk.
	DiskState DiskState `msgpack:"diskstate,omitempty"`
	// LowSpace is its word that the disk has too little room to take in a move.
	LowSpace bool `msgpack:"cramped,omitempty"`
	// Dead brokers have been fenced for so long that their replicas are rebuilt elsewhere.
	Dead bool `msgpack:"dead,omitempty"`
	// Stored, unless nil, is a position that the broker's own copy of the metadata has reached.
	// A data folder that is behind it is a snapshot from earlier in the run. It needs [LossLevel].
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

// Topic is one life of a topic.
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

// Partition gives the partition with that index, or nil. t may be nil.
func (t *Topic) Partition(index int32) *Partition {
	if t == nil || index < 0 || int(index) >= len(t.Partitions) {
		return nil
	}
	return t.Partitions[index]
}

// Partition is the controller's word on where a partition lives and who leads it.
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
	// Eligible replicas left the ISR while the high watermark stood still, so they
	// hold all that is committed and may lead.
	Eligible []messages.NodeID `msgpack:"elr,omitempty"`
	// LastKnown replicas were candidates until they may have lost data.
	LastKnown []messages.NodeID `msgpack:"last,omitempty"`
	// Lost has the replicas that are known to have lost data, since the high watermark
	// could last move. It needs [LossLevel].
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

// Throttles reports whether a replica catches up at the throttle's rate: a move is
// adding it, it is not in sync, and the partition takes writes without it.
func (p *Partition) Throttles(node messages.NodeID) bool {
	return slices.Contains(p.Adding, node) && !slices.Contains(p.ISR, node) && len(p.ISR) >= int(p.MinISR)
}

// Removal orders a broker to delete a partition's folder. Nothing else does: a
// partition that is merely absent from the metadata is left alone.
type Removal struct {
	Node      messages.NodeID      `msgpack:"n"`
	Partition messages.PartitionID `msgpack:"p"`
	TopicName string               `msgpack:"t"`
	// Sequence is that of the delta that gave the order. It tells the order from
	// a later one for the same folder.
	Sequence int64 `msgpack:"s"`
}

// Broker gives the registration of a node, or nil.
func (im *Image) Broker(id messages.NodeID) *Broker {
	if i, found := im.findBroker(id); found {
		return im.Brokers[i]
	}
	return nil
}

func (im *Image) findBroker(id messages.NodeID) (int, bool) {
	return slices.BinarySearchFunc(im.Brokers, id, func(b *Broker, id messages.NodeID) int { return cmp.Compare(b.ID, id) })
}

// Topic gives the topic with that name, or nil.
func (im *Image) Topic(name string) *Topic {
	if i, found := im.byName[name]; found {
		return im.Topics[i]
	}
	return nil
}

// TopicByID gives the topic with that ID, or nil.
func (im *Image) TopicByID(id messages.UUID) *Topic {
	if i, found := im.byID[id]; found {
		return im.Topics[i]
	}
	return nil
}

// Partition gives the partition with that ID, or nil.
func (im *Image) Partition(id messages.PartitionID) *Partition {
	return im.TopicByID(id.Topic).Partition(id.Index)
}

// ChangedTopics yields, in order of name, each topic that im does not share with
// an older image, as it was and as it is. One of the two is nil for a topic that
// was created or deleted. A topic that was made again is deleted, then created.
func (im *Image) ChangedTopics(older *Image) iter.Seq2[*Topic, *Topic] {
	return func(yield func(before, after *Topic) bool) {
		was, is := older.Topics, im.Topics
		for len(was)+len(is) > 0 {
			var before, after *Topic
			switch {
			case len(was) > 0 && len(is) > 0 && (was[0] == is[0] || was[0].ID == is[0].ID):
				before, after, was, is = was[0], is[0], was[1:], is[1:]
			case len(is) == 0 || len(was) > 0 && was[0].Name <= is[0].Name:
				before, was = was[0], was[1:]
			default:
				after, is = is[0], is[1:]
			}
			if before != after && !yield(before, after) {
				return
			}
		}
	}
}

// EmptyImage gives the metadata before a cluster's first delta.
func EmptyImage() *Image { return &Image{Controller: messages.NoNode} }

// NewImage finishes an image whose exported fields are set: it sorts brokers and
// topics and builds the indexes. The image must not be changed afterwards.
func NewImage(im Image) *Image {
	slices.SortFunc(im.Brokers, func(a, b *Broker) int { return cmp.Compare(a.ID, b.ID) })
	im.index()
	im.Access.sort()
	return &im
}

func (im *Image) index() {
	slices.SortFunc(im.Topics, func(a, b *Topic) int { return cmp.Compare(a.Name, b.Name) })
	im.byID = make(map[messages.UUID]int, len(im.Topics))
	im.byName = make(map[string]int, len(im.Topics))
	for i, t := range im.Topics {
		im.byID[t.ID], im.byName[t.Name] = i, i
	}
}

func (im *Image) checkUnique() error {
	if len(im.byID) != len(im.Topics) || len(im.byName) != len(im.Topics) {
		return errors.New("two topics have the same name or ID")
	}
	return nil
}
