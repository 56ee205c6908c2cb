// Package balance plans where replicas and preferred leaders should be, and says
// which of a plan's moves may begin. It does no I/O and reads no clock, and the
// same cluster always gives the same plan. The controller and the command line
// both run it.
//
// A plan's aims, strongest first:
//
//  1. No replica is on a broker that is decommissioned or dead.
//  2. Each partition's replicas are spread over the racks.
//  3. Each topic's replicas are spread over the brokers.
//  4. All replicas together are.
//  5. As few replicas as possible are copied.
//
// Preferred leaders are then chosen by aims 3 to 5. Aim 5 makes plans stable: a plan that is made halfway
// through another never undoes one of its copies. If it did, the two together would reach as good a
// placement with fewer copies than the first plan, which had the fewest.
//
// This package is the broker's own and may change in any release.
package balance

import (
	"cmp"
	"slices"

	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/settings"
)

// Cluster is all that the planner knows. It is immutable.
type Cluster struct {
	// Brokers is in order of ID. One that holds a replica and is not listed counts as dead.
	Brokers []Broker `msgpack:"brokers"`
	// Partitions has each topic's partitions together.
	Partitions []Partition `msgpack:"partitions"`
	// MaxMoves is how many partitions may be copying at once.
	MaxMoves int `msgpack:"moves"`
	// Automatic says that the controller evens the cluster out by itself.
	Automatic bool `msgpack:"automatic"`
}

// Broker is a place for replicas.
type Broker struct {
	ID   int32  `msgpack:"id"`
	Rack string `msgpack:"rack"`
	// A broker that is Down keeps its replicas, so that a restart moves nothing, and moves that need it
	// wait. A broker with LowSpace or a disk in trouble counts as down.
	Down bool `msgpack:"down"`
	// LowSpace says that the broker runs, but has too little disk space to receive a move.
	LowSpace bool `msgpack:"cramped,omitempty"`
	// Dead says that the broker has been down for so long that its replicas are rebuilt elsewhere.
	Dead           bool `msgpack:"dead"`
	Decommissioned bool `msgpack:"decommissioned"`
}

// Partition is where one partition lives.
type Partition struct {
	Topic string `msgpack:"t"`
	Index int32  `msgpack:"i"`
	// Replicas is the assignment once any move is over, preferred leader first.
	Replicas []int32 `msgpack:"r"`
	Adding   []int32 `msgpack:"add,omitempty"`
	Removing []int32 `msgpack:"rm,omitempty"`
	// ISR is empty if the partition has no leader.
	ISR []int32 `msgpack:"isr"`
	// A Pinned partition loses a replica only from a broker that is decommissioned or dead.
	Pinned bool `msgpack:"pin,omitempty"`
}

// Moving reports whether a reassignment is under way.
func (p *Partition) Moving() bool { return len(p.Adding)+len(p.Removing) > 0 }

// Of returns the cluster that an image describes.
func Of(image *metadata.Image, config settings.Balancer) Cluster {
	c := Cluster{MaxMoves: int(config.MaxMoves), Automatic: config.Enabled}
	for _, b := range image.Brokers {
		down := !b.Active() || b.DiskState != metadata.DiskSound || b.LowSpace
		c.Brokers = append(c.Brokers, Broker{ID: b.ID, Rack: b.Rack, Down: down, LowSpace: b.LowSpace && b.Active(), Dead: b.Dead})
	}
	for _, id := range config.Decommissioned {
		// One that was unregistered may still be assigned replicas.
		c.Decommission(id)
	}
	partitions := 0
	for t := range image.Topics.All() {
		partitions += len(t.Partitions)
	}
	c.Partitions = slices.Grow(c.Partitions, partitions)
	for t := range image.Topics.All() {
		for i, p := range t.Partitions {
			c.Partitions = append(c.Partitions, Partition{
				Topic: t.Name, Index: int32(i), Replicas: p.Target(),
				Adding: p.Adding, Removing: p.Removing, ISR: p.ISR, Pinned: p.Pinned,
			})
		}
	}
	return c
}

// Decommission marks a broker as decommissioned, and adds it as a dead one if it is not listed. The cluster
// must not be shared yet.
func (c *Cluster) Decommission(id int32) {
	b, listed := c.Broker(id)
	i, _ := c.find(id)
	if !listed {
		c.Brokers = slices.Insert(c.Brokers, i, b)
	}
	c.Brokers[i].Decommissioned = true
}

func (c Cluster) find(id int32) (int, bool) {
	return slices.BinarySearchFunc(c.Brokers, id, func(b Broker, id int32) int { return cmp.Compare(b.ID, id) })
}

// Broker returns the broker with that ID, and whether it is listed.
func (c Cluster) Broker(id int32) (b Broker, listed bool) {
	i, listed := c.find(id)
	if !listed {
		return Broker{ID: id, Down: true, Dead: true}, false
	}
	return c.Brokers[i], true
}

func (c Cluster) broker(id int32) Broker {
	b, _ := c.Broker(id)
	return b
}

func (c Cluster) anyDown(ids []int32) bool {
	return slices.ContainsFunc(ids, func(id int32) bool { return c.broker(id).Down })
}

// without returns the members of set that are not in drop. If drop is empty, it returns set itself.
func without(set, drop []int32) []int32 {
	if len(drop) == 0 {
		return set
	}
	return slices.DeleteFunc(slices.Clone(set), func(id int32) bool { return slices.Contains(drop, id) })
}
