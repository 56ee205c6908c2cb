package partitions

import (
	"iter"
	"maps"
	"slices"

	"github.com/troupe-mq/troupe/actors/disk"
	"github.com/troupe-mq/troupe/actors/replica"
	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/peer"
	"github.com/troupe-mq/troupe/storage"
)

// route is a hosted replica. It is not changed once it is in the table. It stays there while
// the supervisor restarts, so requests are aborted meanwhile, and the replica's state is kept.
type route struct {
	topic  string
	id     messages.PartitionID
	handle *replica.Handle
	// ref is a copy of handle.Ref, which a respawn replaces, and parent is the life that spawned it.
	ref    *stage.Ref
	parent *actor
}

// Replica gives the actor of a hosted partition, or nil.
func (s *Supervisor) Replica(id messages.PartitionID) messages.Mailbox {
	if r := s.route(id); r != nil {
		return r.ref
	}
	return nil
}

func (s *Supervisor) route(id messages.PartitionID) *route {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.replicas[id]
}

func (a *actor) sortedRoutes() []*route {
	return slices.SortedFunc(maps.Values(a.replicas), func(x, y *route) int { return x.id.Compare(y.id) })
}

func (a *actor) tellReplicas(message any) {
	for _, r := range a.sortedRoutes() {
		r.ref.Send(message)
	}
}

// partitionsOf visits a topic's partitions. A nil topic has none.
func partitionsOf(topic *metadata.Topic) iter.Seq2[messages.PartitionID, *metadata.Partition] {
	return func(yield func(messages.PartitionID, *metadata.Partition) bool) {
		for i := 0; topic != nil && i < len(topic.Partitions); i++ {
			if !yield(messages.PartitionID{Topic: topic.ID, Index: int32(i)}, topic.Partitions[i]) {
				return
			}
		}
	}
}

func hostedBy(node messages.NodeID, p *metadata.Partition) bool {
	return p != nil && slices.Contains(p.Replicas, node)
}

// updateReplicas starts the replicas that a topic's change has given to this broker,
// and wakes those that it concerns.
func (a *actor) updateReplicas(old, topic *metadata.Topic, before *metadata.View) {
	for id, p := range partitionsOf(topic) {
		was := old.Partition(id.Index)
		switch {
		case !hostedBy(a.view.Self, p):
		case !hostedBy(a.view.Self, was):
			a.startReplica(topic.Name, id)
		case p != was || before.TopicSettings(old) != a.view.TopicSettings(topic):
			if r := a.replicas[id]; r != nil {
				r.ref.Send(a.view)
			}
		}
	}
}

// acquireFolder calls use once the folder is free, and use must lead to a call of
// releaseFolder. One replica or one removal has a folder at a time. Folders go by name,
// since a topic that is deleted and made again has a new ID but the same folders.
func (a *actor) acquireFolder(name string, use func()) {
	if waiting, busy := a.folders[name]; busy {
		a.folders[name] = append(waiting, use)
		return
	}
	a.folders[name] = nil
	use()
}

func (a *actor) releaseFolder(name string) {
	waiting := a.folders[name]
	if len(waiting) == 0 {
		delete(a.folders, name)
		return
	}
	a.folders[name] = waiting[1:]
	waiting[0]()
}

// startReplica spawns a replica as soon as its folder is free, if it is still wanted then.
func (a *actor) startReplica(topic string, id messages.PartitionID) {
	name := messages.PartitionName(topic, id.Index)
	_, waits := a.folders[name]
	a.acquireFolder(name, func() {
		if !hostedBy(a.view.Self, a.view.Partition(id)) {
			a.releaseFolder(name)
			return
		}
		var handle *replica.Handle
		if last := a.replicas[id]; last != nil {
			handle = last.handle
			handle.Respawn(a.ctx, replicaHost{a.Supervisor}, topic, id)
		} else {
			handle = replica.Spawn(a.ctx, replicaHost{a.Supervisor}, topic, id, a.config.Dir.TakeExtent(id))
		}
		a.locked(func() { a.replicas[id] = &route{topic: topic, id: id, handle: handle, ref: handle.Ref, parent: a} })
		if waits {
			a.updateCoordinators(nil)
		}
	})
}

// stopUnlessHosted stops a replica that the view has taken from this broker. Its log is
// synced, unless it is about to be deleted.
func (a *actor) stopUnlessHosted(id messages.PartitionID) {
	r := a.replicas[id]
	if r == nil || hostedBy(a.view.Self, a.view.Partition(id)) {
		return
	}
	a.locked(func() {
		delete(a.replicas, id)
		a.counters.replicaStopped(r, a.view)
	})
	stopped := func() {
		if r.parent == a {
			a.ctx.Post(func() { a.releaseFolder(messages.PartitionName(r.topic, id.Index)) })
		}
	}
	if _, ordered := a.view.Removals.Get(metadata.Removal{Node: a.view.Self, Partition: id}); ordered {
		r.ref.Stop(stopped)
	} else {
		a.closeReplica(r, stopped)
	}
}

func (a *actor) closeReplica(r *route, done func()) {
	r.handle.Close(func(complete bool) {
		if !complete {
			a.incomplete.Store(true)
		}
		done()
	})
}

// replicaHost implements [replica.Host].
type replicaHost struct{ *Supervisor }

func (h replicaHost) View() *metadata.View { return h.ActorView() }

func (h replicaHost) SpaceBudget() *disk.SpaceBudget { return h.config.Space }

func (h replicaHost) OpenLog(topic string, id messages.PartitionID, config storage.Config) (*storage.Log, error) {
	path, err := h.config.Dir.Partition(topic, id)
	if err != nil {
		return nil, err
	}
	return storage.Open(h.config.Store, path, config, h.runtime.UnixMilli())
}

func (h replicaHost) Report(report peer.ReplicaReport, reply func(messages.Code)) {
	h.config.Controller().Report(report, reply)
}

func (h replicaHost) VerifyPartition(request *peer.VerifyPartition, reply func(peer.PartitionVerified)) {
	h.config.VerifyPartition(request, reply)
}
