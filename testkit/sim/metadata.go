package sim

import (
	"fmt"
	"iter"
	"slices"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/registry"
	"github.com/troupe-mq/troupe/testkit/sim/internal/simregistry"
)

// namedPartition is a partition's state with its ID and topic name.
type namedPartition struct {
	*metadata.Partition
	id    messages.PartitionID
	topic string
}

func (p namedPartition) String() string { return messages.PartitionName(p.topic, p.id.Index) }

func partitionsOf(image *metadata.Image) iter.Seq[namedPartition] {
	return func(yield func(namedPartition) bool) {
		for t := range image.Topics.All() {
			for i, p := range t.Partitions {
				if !yield(namedPartition{p, messages.PartitionID{Topic: t.ID, Index: int32(i)}, t.Name}) {
					return
				}
			}
		}
	}
}

// hosted lists the partitions of which the broker has a replica.
func (b *broker) hosted() []namedPartition {
	return slices.DeleteFunc(slices.Collect(partitionsOf(b.image)), func(p namedPartition) bool { return !slices.Contains(p.Replicas, b.id) })
}

// imageAfter gives the image that a write to the registry leads to.
func (w *world) imageAfter(commit registry.Commit) (*metadata.Image, error) {
	if commit.Snapshot {
		return metadata.DecodeImage(commit.Data)
	}
	delta, err := metadata.DecodeDelta(commit.Data)
	if err != nil {
		return nil, err
	}
	return w.image.Apply(delta)
}

// onCommit follows the metadata log, and checks each step of it.
func (w *world) onCommit(from *simregistry.Client, commit registry.Commit) {
	before := w.image
	image, err := w.imageAfter(commit)
	switch restored := err == nil && image.Position.Generation > before.Position.Generation; {
	case restored:
		w.registryLostData = false
	case w.registryLostData:
		return
	case err != nil:
		w.Fail("%s forked the metadata log: %w", w.owner(from), err)
		return
	case image.Position.Before(before.Position):
		w.Fail("%s took the metadata log back from %d to %d", w.owner(from), before.Position.Sequence, image.Position.Sequence)
	}
	w.image = image
	w.checkLevel()
	if image.Controller != before.Controller {
		w.Count("metadata", "the controller moved")
		w.Note("metadata", "the controller is broker %d", image.Controller)
	}
	for _, b := range image.Brokers {
		old := before.Broker(b.ID)
		if old == nil || old.Epoch != b.Epoch || old.Fenced != b.Fenced || old.Draining != b.Draining || old.Dead != b.Dead {
			w.Note("metadata", "broker %d: epoch %d, fenced %v, draining %v, dead %v", b.ID, b.Epoch, b.Fenced, b.Draining, b.Dead)
		}
		if old != nil && old.Incarnation != b.Incarnation {
			w.broker(b.ID).checkRegistration()
		}
		if old != nil && old.DiskState != b.DiskState {
			w.Count("metadata", "a disk was found "+b.DiskState.String())
			w.Note("metadata", "broker %d: disk %v", b.ID, b.DiskState)
		}
	}
	for p := range partitionsOf(image) {
		if old := before.Partition(p.id); old == nil || old.Epoch != p.Epoch {
			w.Note("metadata", "%v: %+v", p, *p.Partition)
			for _, b := range w.brokers {
				if !slices.Contains(p.Replicas, b.id) {
					delete(b.batchesAtStart, p.String())
				}
			}
			if old != nil && image.Position.Generation == before.Position.Generation {
				w.checkStep(old, p)
				w.checkMove(before, old, p)
			}
		}
	}
	w.signal(event{kind: changedMetadata})
}

func (w *world) owner(link *simregistry.Client) string {
	for _, b := range w.brokers {
		if b.proc != nil && b.proc.link == link {
			return b.name
		}
	}
	return "a dead broker"
}

func (w *world) checkStep(old *metadata.Partition, p namedPartition) {
	switch {
	case p.Epoch < old.Epoch || p.LeaderEpoch < old.LeaderEpoch:
		w.Fail("an epoch of %v went back", p)
	case p.Leader != old.Leader && p.LeaderEpoch == old.LeaderEpoch:
		w.Fail("leader epoch %d of %v has two leaders", p.LeaderEpoch, p)
	case p.Leader != messages.NoNode && !slices.Contains(p.ISR, p.Leader):
		w.Fail("the leader of %v is not in its ISR", p)
	case w.leadsFromAWorseDisk(p):
		w.Fail("the leader of %v has a worse disk than another member of its ISR", p)
	}
	count := func(what string, happened bool) {
		if happened {
			w.Count("metadata", what)
		}
	}
	elected := p.Leader != old.Leader && p.Leader != messages.NoNode
	count("a leader came from the ISR", elected && slices.Contains(old.ISR, p.Leader))
	count("a leader came from the eligible replicas", elected && slices.Contains(old.Eligible, p.Leader))
	count("a leader came from neither", elected && !slices.Contains(old.ISR, p.Leader) && !slices.Contains(old.Eligible, p.Leader))
	count("a partition went offline", p.Leader == messages.NoNode && old.Leader != messages.NoNode)
	count("an ISR grew", len(p.ISR) > len(old.ISR))
	count("an ISR shrank", len(p.ISR) < len(old.ISR))
	count("an ISR fell below its minimum", len(p.ISR) < int(p.MinISR) && len(old.ISR) >= int(old.MinISR))
	count("a reassignment ended", len(old.Adding)+len(old.Removing) > 0 && len(p.Adding)+len(p.Removing) == 0)
}

// notConverged names something that a healthy, idle cluster would have dealt with, or gives "".
func (w *world) notConverged() string {
	for _, b := range w.brokers {
		if !b.registered() {
			return b.name + " is not registered"
		}
		if b.proc.node.View().Position != w.image.Position {
			return b.name + " does not have the latest metadata"
		}
	}
	for p := range partitionsOf(w.image) {
		if p.Leader == messages.NoNode || len(p.ISR) < len(p.Replicas) || len(p.Adding)+len(p.Removing) > 0 {
			return fmt.Sprintf("%v stands at %+v", p, *p.Partition)
		}
	}
	if w.image.Removals.Len() > 0 {
		return fmt.Sprintf("a folder is not removed: %+v", slices.Collect(w.image.Removals.All())[0])
	}
	return w.unbalanced()
}

// registered reports whether the registry has the running process as active.
func (b *broker) registered() bool {
	if b.proc == nil || !b.proc.ready {
		return false
	}
	known := b.image.Broker(b.id)
	return known.Active() && known.DiskState == metadata.DiskSound && known.Incarnation == b.proc.node.View().Incarnation
}

// leadsFromAWorseDisk reports whether an ISR member has a healthier disk than the leader. A leader with a full
// disk may stay if those members are too few to meet the minimum ISR.
func (w *world) leadsFromAWorseDisk(p namedPartition) bool {
	if p.Leader == messages.NoNode {
		return false
	}
	state, healthier := w.image.Broker(p.Leader).DiskState, int32(0)
	for _, id := range p.ISR {
		if w.image.Broker(id).DiskState < state {
			healthier++
		}
	}
	return healthier > 0 && (state != metadata.DiskFull || healthier >= p.MinISR)
}
