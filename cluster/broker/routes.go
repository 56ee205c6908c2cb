package broker

import (
	"maps"
	"slices"
	"sync"

	"github.com/troupe-mq/troupe/actors/replica"
	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/coordination"
)

// routes is where requests find their actors. It is changed only under the node's lock.
type routes struct {
	replicas     table[messages.PartitionID, *replica.Handle]
	coordinators table[seat, coordinator]
}

// seat is a partition of an internal topic.
type seat struct {
	topic string
	index int32
}

// coordinator is the actor for a seat during one leader epoch of one replica.
type coordinator struct {
	ref     *stage.Ref
	replica *replica.Handle
	epoch   int32
}

// Replica gives the actor of a hosted partition, or nil.
func (n *Broker) Replica(id messages.PartitionID) messages.Mailbox {
	if h := n.routes.replicas.get(id); h != nil {
		return h.Ref
	}
	return nil
}

// Coordinator gives the actor for a partition of a kind's topic, or nil if this broker
// does not lead it.
func (n *Broker) Coordinator(kind *coordination.Kind, index int32) messages.Mailbox {
	if c := n.routes.coordinators.get(seat{kind.Topic, index}); c.ref != nil {
		return c.ref
	}
	return nil
}

// tellReplicas sends every replica a message.
func (n *Broker) tellReplicas(message any) {
	for _, id := range n.routes.replicas.keys(messages.PartitionID.Compare) {
		if h := n.routes.replicas.get(id); h != nil {
			h.Send(message)
		}
	}
}

// table is a map for many readers. The zero value is empty.
type table[K comparable, V any] struct {
	mu      sync.RWMutex
	entries map[K]V
}

func (t *table[K, V]) get(key K) V {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.entries[key]
}

func (t *table[K, V]) set(key K, value V) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.entries == nil {
		t.entries = make(map[K]V)
	}
	t.entries[key] = value
}

func (t *table[K, V]) remove(key K) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.entries, key)
}

func (t *table[K, V]) keys(compare func(a, b K) int) []K {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return slices.SortedFunc(maps.Keys(t.entries), compare)
}
