package metadata

import (
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/troupe-mq/troupe/messages"
)

// Delta is one entry of the metadata log: the new state of everything that a run
// of decisions changed. It is immutable once encoded or applied, because images
// share what it points to.
type Delta struct {
	Generation int64 `msgpack:"g"`
	Sequence   int64 `msgpack:"s"`
	// Previous is the hash of the position that the delta follows.
	Previous [16]byte `msgpack:"prev"`
	// Level is the feature level from this delta on. Every delta states it.
	Level FeatureLevel `msgpack:"level,omitempty"`

	// ClusterID is set in a cluster's first delta, and in that of a restore as a new cluster.
	ClusterID  string           `msgpack:"cluster,omitempty"`
	Controller *messages.NodeID `msgpack:"controller,omitempty"`
	// Brokers replace the registrations with their IDs.
	Brokers      []*Broker         `msgpack:"brokers,omitempty"`
	Unregistered []messages.NodeID `msgpack:"unregistered,omitempty"`
	// DeletedTopics are applied before Topics, so one delta may delete a topic and create another of that
	// name.
	DeletedTopics []messages.UUID `msgpack:"deleted,omitempty"`
	Topics        []TopicChange   `msgpack:"topics,omitempty"`
	// EndedRemovals were confirmed or cancelled. They are applied before Removals.
	EndedRemovals []Removal      `msgpack:"ended,omitempty"`
	Removals      []Removal      `msgpack:"removals,omitempty"`
	Configs       []ConfigChange `msgpack:"configs,omitempty"`
	// NextProducerID is 0 if it has not moved.
	NextProducerID int64        `msgpack:"producer,omitempty"`
	Access         AccessChange `msgpack:"access,omitempty"`

	// hash is set by Encode and DecodeDelta. It covers the bytes as they were
	// written, so releases that know different fields still agree on it.
	hash    [16]byte
	encoded []byte
}

// TopicChange creates a topic or changes one.
type TopicChange struct {
	ID messages.UUID `msgpack:"id"`
	// Header is set if the topic is new or anything but its partitions changed.
	// Its own ID and Partitions are unused.
	Header *Topic `msgpack:"header,omitempty"`
	// Partitions is in order of index. An index just past the end adds a partition.
	Partitions []PartitionChange `msgpack:"partitions,omitempty"`
}

// PartitionChange is the new state of a partition.
type PartitionChange struct {
	Index int32      `msgpack:"i"`
	State *Partition `msgpack:"p"`
}

// ConfigChange replaces the dynamic settings of a node, or of the cluster under NoNode.
type ConfigChange struct {
	Node   messages.NodeID   `msgpack:"n"`
	Values map[string]string `msgpack:"v"`
}

// ErrBrokenChain means that a delta does not follow the image that it was offered to.
var ErrBrokenChain = errors.New("the delta does not follow the metadata")

// Position returns the place in the log that the delta leads to. A delta that was
// not decoded is encoded for the purpose, and must not change afterwards.
func (d *Delta) Position() Position {
	d.Encode()
	return Position{Generation: d.Generation, Sequence: d.Sequence, Hash: d.hash}
}

// Follows reports whether the delta is the next after p.
func (d *Delta) Follows(p Position) bool {
	return d.Sequence == p.Sequence+1 && d.Previous == p.Hash && d.Generation >= p.Generation
}

// Apply returns the image after a delta. The two share all that did not change.
func (im *Image) Apply(d *Delta) (*Image, error) {
	if !d.Follows(im.Position) {
		return nil, fmt.Errorf("%w: delta %d.%d after hash %x, metadata at %d.%d with hash %x", ErrBrokenChain,
			d.Generation, d.Sequence, d.Previous[:4], im.Position.Generation, im.Position.Sequence, im.Position.Hash[:4])
	}
	next := *im
	next.Position = d.Position()
	next.Level = max(d.Level, im.Level)
	for _, kind := range kinds {
		if err := kind.apply(&next, d); err != nil {
			return nil, fmt.Errorf("metadata delta %d: %w", d.Sequence, err)
		}
	}
	return &next, nil
}

// Since returns the delta that follows base and leads to im, which is an edited copy of
// base, and whether that delta changes anything. Of im's position, only the generation counts.
func (im *Image) Since(base *Image) (d *Delta, changed bool) {
	empty := Delta{Generation: im.Position.Generation, Sequence: base.Position.Sequence + 1, Previous: base.Position.Hash, Level: im.Level}
	d = new(empty)
	for _, kind := range kinds {
		kind.diff(base, im, d)
	}
	return d, im.Level != base.Level || !reflect.DeepEqual(*d, empty)
}

func (c TopicChange) applyTo(before *Topic) (*Topic, error) {
	var t Topic
	switch {
	case before == nil && c.Header == nil:
		return nil, errors.New("it does not exist")
	case c.Header == nil:
		t = *before
	case before != nil && before.Name != c.Header.Name:
		return nil, errors.New("its name cannot change")
	default:
		t = *c.Header
	}
	t.ID, t.Partitions = c.ID, nil
	if before != nil {
		t.Partitions = slices.Clone(before.Partitions)
	}
	for _, p := range c.Partitions {
		switch {
		case p.State == nil || p.Index < 0 || int(p.Index) > len(t.Partitions):
			return nil, fmt.Errorf("partition %d is empty or out of range", p.Index)
		case int(p.Index) == len(t.Partitions):
			t.Partitions = append(t.Partitions, p.State)
		default:
			t.Partitions[p.Index] = p.State
		}
	}
	return &t, nil
}
