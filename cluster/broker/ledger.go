package broker

import (
	"maps"
	"slices"
	"sync"

	"github.com/troupe-mq/troupe/actors/replica"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/stats"
)

// ledger keeps the counts that outlast a replica, so that no total ever falls.
type ledger struct {
	// mu makes a replica leave the routes and enter the ledger in one step.
	mu      sync.Mutex
	retired stats.Traffic
	// byTopic is the part of retired whose topics may still exist.
	byTopic map[messages.UUID]stats.Traffic
	changes stats.Changes
}

// unroute takes a replica out of the routes, and keeps its counts.
func (n *Broker) unroute(id messages.PartitionID, h *replica.Handle) {
	l, view := &n.ledger, n.acting.Load()
	l.mu.Lock()
	defer l.mu.Unlock()
	n.routes.replicas.remove(id)
	traffic := h.Traffic()
	l.retired.Add(traffic)
	if l.byTopic == nil {
		l.byTopic = make(map[messages.UUID]stats.Traffic)
	}
	traffic.Add(l.byTopic[id.Topic])
	l.byTopic[id.Topic] = traffic
	if len(l.byTopic) > 2*len(view.Topics) {
		maps.DeleteFunc(l.byTopic, func(topic messages.UUID, _ stats.Traffic) bool { return view.TopicByID(topic) == nil })
	}
}

// readLedger fills in what a status says of topics and partitions.
func (n *Broker) readLedger(ask *stats.Request, s *stats.Broker) {
	l := &n.ledger
	l.mu.Lock()
	defer l.mu.Unlock()
	s.Traffic, s.Changes = l.retired, l.changes
	hosted := make(map[messages.UUID][]hostedReplica)
	n.routes.replicas.each(func(id messages.PartitionID, h *replica.Handle) {
		s.Traffic.Add(h.Traffic())
		hosted[id.Topic] = append(hosted[id.Topic], hostedReplica{id, h})
	})
	view := n.acting.Load()
	if view == nil {
		return
	}
	asked := make(map[messages.UUID]bool, len(ask.Topics))
	for _, id := range ask.Topics {
		asked[id] = true
	}
	for _, topic := range view.Topics {
		past, had := l.byTopic[topic.ID]
		replicas := hosted[topic.ID]
		if !had && len(replicas) == 0 || len(asked) > 0 && !asked[topic.ID] {
			continue
		}
		if ask.Replicas {
			slices.SortFunc(replicas, func(a, b hostedReplica) int { return int(a.id.Index - b.id.Index) })
		}
		sum := stats.Topic{ID: topic.ID, Name: topic.Name, Traffic: past}
		for _, r := range replicas {
			status := r.Status()
			sum.Traffic.Add(r.Traffic())
			sum.SizeBytes += status.SizeBytes
			status.Partition = r.id
			if ask.Replicas {
				s.Replicas = append(s.Replicas, status)
			}
		}
		s.Topics = append(s.Topics, sum)
	}
}

type hostedReplica struct {
	id messages.PartitionID
	*replica.Handle
}

// each visits the entries in no order, so visit must have no effect that depends on one.
func (t *table[K, V]) each(visit func(K, V)) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	for key, value := range t.entries {
		visit(key, value)
	}
}

// countChanges notes what has become of the partitions of a topic that this broker now leads.
func (l *ledger) countChanges(old, topic *metadata.Topic, self messages.NodeID) {
	if old == nil || topic == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for i, was := range old.Partitions {
		p := topic.Partition(int32(i))
		if p == nil || p == was || p.Leader != self {
			continue
		}
		// What a move takes away or adds says nothing of the followers' health.
		for _, node := range was.ISR {
			if !slices.Contains(p.ISR, node) && slices.Contains(p.Replicas, node) {
				l.changes.ISRShrinks++
			}
		}
		for _, node := range p.ISR {
			if !slices.Contains(was.ISR, node) && !slices.Contains(was.Adding, node) {
				l.changes.ISRExpands++
			}
		}
		if was.Leader == self {
			continue
		}
		l.changes.Elections++
		if was.Leader == messages.NoNode && !slices.Contains(was.ISR, self) && !slices.Contains(was.Eligible, self) {
			l.changes.UncleanElections++
		}
	}
}
