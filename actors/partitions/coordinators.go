package partitions

import (
	"fmt"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/coordination"
)

// coordinatorKey is a partition of the internal topic of one kind of coordinator.
type coordinatorKey struct {
	kind  *coordination.Kind
	index int32
}

// coordinator is the actor for such a partition, during one leader epoch of one replica.
type coordinator struct {
	ref     *stage.Ref
	replica *route
	epoch   int32
}

// Coordinator gives the actor for a partition of a kind's internal topic, or nil if
// this broker does not lead that partition.
func (s *Supervisor) Coordinator(kind *coordination.Kind, index int32) messages.Mailbox {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if c, ok := s.coordinators[coordinatorKey{kind, index}]; ok {
		return c.ref
	}
	return nil
}

// updateCoordinators keeps one coordinator on each internal partition that this
// broker leads, and a new one for each leader epoch.
func (a *actor) updateCoordinators(deletedTopics []string) {
	for _, kind := range coordination.Kinds {
		for id, p := range partitionsOf(a.view.Topic(kind.Topic)) {
			key, r := coordinatorKey{kind, id.Index}, a.replicas[id]
			wanted := r != nil && r.parent == a && p.Leader == a.view.Self
			c, running := a.coordinators[key]
			if running && wanted && c.replica == r && c.epoch == p.LeaderEpoch {
				if len(deletedTopics) > 0 && kind.WatchesTopics {
					c.ref.Send(coordination.TopicsDeleted{Names: deletedTopics})
				}
				continue
			}
			if running {
				a.locked(func() { delete(a.coordinators, key) })
				c.ref.Stop(nil)
			}
			if wanted {
				placement := coordination.Placement{Kind: kind, Partition: id.Index, LeaderEpoch: p.LeaderEpoch, Replica: r.ref, View: a.ActorView}
				ref := a.ctx.Spawn(fmt.Sprint(kind.Name, " ", id.Index), func() stage.Actor { return a.config.NewCoordinator(placement) })
				a.locked(func() { a.coordinators[key] = coordinator{ref, r, p.LeaderEpoch} })
			}
		}
	}
}
