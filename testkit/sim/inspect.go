package sim

import (
	"fmt"
	"slices"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/testkit/internal/sched"
)

// replicaID names one broker's replica of a partition.
type replicaID struct {
	id   messages.PartitionID
	node messages.NodeID
}

// inspect checks the state of the brokers after the clients have finished, stops them, and checks their disks.
func (w *world) inspect(r *sched.Routine) {
	since := w.Loop.Elapsed()
	w.waitUntil(r, "answer every request", func() string {
		for _, b := range w.brokers {
			for _, s := range b.proc.conns {
				if len(s.unanswered) > 0 && s.unanswered[0].since < since {
					return fmt.Sprintf("%s has held a %s since %v", b.name, s.unanswered[0].key.Name(), s.unanswered[0].since)
				}
			}
		}
		return ""
	})
	var states map[replicaID]messages.ReplicaState
	w.waitUntil(r, "bring its replicas level", func() string {
		if obstacle := w.notConverged(); obstacle != "" {
			return obstacle
		}
		states = w.replicaStates(r)
		return w.laggingReplica(states)
	})
	image := w.image
	for _, b := range w.brokers {
		b.keptDown++
		b.proc.stop()
	}
	w.waitUntil(r, "stop", func() string {
		if i := slices.IndexFunc(w.brokers, func(b *broker) bool { return b.proc != nil }); i >= 0 {
			return w.brokers[i].name + " runs on"
		}
		return ""
	})
	w.compareDisks(image, states)
}

func (w *world) replicaStates(r *sched.Routine) map[replicaID]messages.ReplicaState {
	states, asked := map[replicaID]messages.ReplicaState{}, 0
	for p := range partitionsOf(w.image) {
		for _, node := range p.Replicas {
			if replica := w.broker(node).proc.node.Replica(p.id); replica != nil {
				asked++
				replica.Send(&messages.Inspect{Reply: func(state messages.ReplicaState) {
					states[replicaID{p.id, node}] = state
					r.Wake()
				}})
			}
		}
	}
	if !r.Await(recoveryTimeout, func() bool { return len(states) == asked }) {
		w.Fail("a replica never said what its log holds")
	}
	return states
}

// laggingReplica names a replica that has not committed all of its leader's log, or is damaged.
func (w *world) laggingReplica(states map[replicaID]messages.ReplicaState) string {
	for p := range partitionsOf(w.image) {
		leader := states[replicaID{p.id, p.Leader}]
		for _, node := range p.Replicas {
			state, found := states[replicaID{p.id, node}]
			if !found || state.Code != 0 || state.Damaged || state.HighWatermark != leader.LogEndOffset || state.LogEndOffset != leader.LogEndOffset {
				return fmt.Sprintf("broker %d has %v at %+v, and the leader at %+v", node, p, state, leader)
			}
		}
	}
	return ""
}
