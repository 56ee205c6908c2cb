package metadata

import (
	"bytes"
	"errors"
	"iter"
	"slices"
	"strings"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/table"
)

// Topics is an immutable set of topics, indexed by name and by ID. The zero value is empty.
type Topics struct {
	byName table.Table[nameRow]
	byID   table.Table[idRow[Topic]]
}

type nameRow struct {
	name  string
	topic *Topic
}

func (r nameRow) Compare(s nameRow) int { return strings.Compare(r.name, s.name) }
func (r nameRow) Key() nameRow          { return nameRow{name: r.name} }

type idRow[T any] struct {
	id    messages.UUID
	value *T
}

func (r idRow[T]) Compare(s idRow[T]) int { return bytes.Compare(r.id[:], s.id[:]) }
func (r idRow[T]) Key() idRow[T]          { return idRow[T]{id: r.id} }

var errDuplicateTopic = errors.New("two topics have the same name or ID")

// NewTopics returns the set of the given topics.
func NewTopics(topics ...*Topic) Topics { return Topics{}.With(topics...) }

// With returns a set in which the topics replace those that have their names and IDs.
func (ts Topics) With(topics ...*Topic) Topics {
	names, ids := make([]nameRow, len(topics)), make([]idRow[Topic], len(topics))
	for i, t := range topics {
		names[i], ids[i] = nameRow{t.Name, t}, idRow[Topic]{t.ID, t}
	}
	return Topics{ts.byName.With(names...), ts.byID.With(ids...)}
}

// Without returns a set that lacks the topic.
func (ts Topics) Without(t *Topic) Topics {
	return Topics{ts.byName.Without(nameRow{name: t.Name}), ts.byID.Without(idRow[Topic]{id: t.ID})}
}

// Len returns the number of topics.
func (ts Topics) Len() int { return ts.byName.Len() }

// All yields the topics in order of name.
func (ts Topics) All() iter.Seq[*Topic] {
	return func(yield func(*Topic) bool) {
		ts.byName.All()(func(r nameRow) bool { return yield(r.topic) })
	}
}

// EncodeMsgpack writes the topics as an array, in order of name.
func (ts Topics) EncodeMsgpack(e *msgpack.Encoder) error { return e.Encode(slices.Collect(ts.All())) }

// DecodeMsgpack reads an array of topics.
func (ts *Topics) DecodeMsgpack(d *msgpack.Decoder) error {
	var topics []*Topic
	if err := d.Decode(&topics); err != nil {
		return err
	}
	if slices.ContainsFunc(topics, func(t *Topic) bool { return t == nil || slices.Contains(t.Partitions, nil) }) {
		return errors.New("a topic or a partition is empty")
	}
	*ts = NewTopics(topics...)
	if ts.byName.Len() != len(topics) || ts.byID.Len() != len(topics) {
		return errDuplicateTopic
	}
	return nil
}

// Topic returns the topic with that name, or nil.
func (im *Image) Topic(name string) *Topic {
	row, _ := im.Topics.byName.Get(nameRow{name: name})
	return row.topic
}

// TopicByID returns the topic with that ID, or nil.
func (im *Image) TopicByID(id messages.UUID) *Topic {
	row, _ := im.Topics.byID.Get(idRow[Topic]{id: id})
	return row.value
}

// Partition returns the partition with that ID, or nil.
func (im *Image) Partition(id messages.PartitionID) *Partition {
	return im.TopicByID(id.Topic).Partition(id.Index)
}

// ChangedTopics yields, in order of name, each topic that im does not share with an older
// image, as it was and as it is. One of the two is nil for a topic that was created or
// deleted. A topic that was deleted and created again is yielded twice, in that order.
// The cost follows the number of changes between the images, not the number of topics.
func (im *Image) ChangedTopics(older *Image) iter.Seq2[*Topic, *Topic] {
	return func(yield func(before, after *Topic) bool) {
		for was, is := range im.Topics.byName.Changes(older.Topics.byName) {
			var more bool
			switch {
			case was == nil:
				more = yield(nil, is.topic)
			case is == nil:
				more = yield(was.topic, nil)
			case was.topic.ID == is.topic.ID:
				more = yield(was.topic, is.topic)
			default:
				more = yield(was.topic, nil) && yield(nil, is.topic)
			}
			if !more {
				return
			}
		}
	}
}
