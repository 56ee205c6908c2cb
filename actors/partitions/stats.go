package partitions

import (
	"cmp"
	"maps"
	"slices"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/stats"
)

// counters keeps the counts that outlast a replica, so that no total ever falls.
type counters struct {
	// traffic is that of the replicas that have stopped, and byTopic the part of it whose topics still exist.
	traffic stats.Traffic
	byTopic map[messages.UUID]stats.Topic
	changes stats.Changes
}

func (c *counters) replicaStopped(r *route, view *metadata.View) {
	traffic := r.handle.Traffic()
	c.traffic.Add(traffic)
	if id := r.id.Topic; view.TopicByID(id) != nil {
		traffic.Add(c.byTopic[id].Traffic)
		c.byTopic[id] = stats.Topic{ID: id, Name: r.topic, Traffic: traffic}
	}
}

// topicChanged counts what has happened to those partitions of a topic that this broker now leads.
func (c *counters) topicChanged(old, topic *metadata.Topic, self messages.NodeID) {
	if topic == nil {
		delete(c.byTopic, old.ID)
	}
	for id, p := range partitionsOf(topic) {
		was := old.Partition(id.Index)
		if was == nil || p == was || p.Leader != self {
			continue
		}
		// What a move takes away or adds says nothing of the followers' health.
		for _, node := range was.ISR {
			if !slices.Contains(p.ISR, node) && slices.Contains(p.Replicas, node) {
				c.changes.ISRShrinks++
			}
		}
		for _, node := range p.ISR {
			if !slices.Contains(was.ISR, node) && !slices.Contains(was.Adding, node) {
				c.changes.ISRExpands++
			}
		}
		if was.Leader == self {
			continue
		}
		c.changes.Elections++
		if was.Leader == messages.NoNode && !slices.Contains(was.ISR, self) && !slices.Contains(was.Eligible, self) {
			c.changes.UncleanElections++
		}
	}
}

// Describe fills in what a broker's status says of topics and partitions. It waits for no actor.
func (s *Supervisor) Describe(ask *stats.Request, status *stats.Broker) {
	asked := make(map[messages.UUID]bool, len(ask.Topics))
	for _, id := range ask.Topics {
		asked[id] = true
	}
	unwanted := func(id messages.UUID, _ stats.Topic) bool { return len(asked) > 0 && !asked[id] }

	// Under the lock, a replica that stops is counted exactly once.
	s.mu.RLock()
	status.Traffic, status.Changes = s.counters.traffic, s.counters.changes
	topics := maps.Clone(s.counters.byTopic)
	for id, r := range s.replicas {
		traffic, topic := r.handle.Traffic(), topics[id.Topic]
		status.Traffic.Add(traffic)
		if unwanted(id.Topic, topic) {
			continue
		}
		replica := r.handle.Status()
		replica.Partition = id
		if ask.Replicas {
			status.Replicas = append(status.Replicas, replica)
		}
		traffic.Add(topic.Traffic)
		topics[id.Topic] = stats.Topic{ID: id.Topic, Name: r.topic, Traffic: traffic, SizeBytes: topic.SizeBytes + replica.SizeBytes}
	}
	s.mu.RUnlock()

	maps.DeleteFunc(topics, unwanted)
	status.Topics = slices.SortedFunc(maps.Values(topics), func(a, b stats.Topic) int { return cmp.Compare(a.Name, b.Name) })
	slices.SortFunc(status.Replicas, func(a, b stats.Replica) int {
		if a.Partition.Topic == b.Partition.Topic {
			return cmp.Compare(a.Partition.Index, b.Partition.Index)
		}
		return cmp.Compare(topics[a.Partition.Topic].Name, topics[b.Partition.Topic].Name)
	})
}

// Unusable gives the replicas that the metadata counts as in sync here, though their
// logs are damaged or not open.
func (s *Supervisor) Unusable() (unusable []messages.PartitionID) {
	view := s.View()
	if view == nil {
		return nil
	}
	for topic := range view.Topics.All() {
		for id, p := range partitionsOf(topic) {
			if !slices.Contains(p.ISR, view.Self) {
				continue
			}
			if r := s.route(id); r == nil || r.handle.Status().Role == stats.RoleOffline {
				unusable = append(unusable, id)
			}
		}
	}
	return unusable
}
