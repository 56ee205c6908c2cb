package metasync

import (
	"bytes"
	"crypto/sha256"
	"slices"
	"testing"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/settings"
	"github.com/troupe-mq/troupe/testkit/heap"
)

const envelopeBytes = 18

// seal puts a body in the envelope of a delta or an image, with a right checksum.
func seal(kind byte, body []byte) []byte {
	sum := sha256.Sum256(slices.Concat([]byte{kind, 1}, body))
	return slices.Concat([]byte{kind, 1}, sum[:16], body)
}

// FuzzMetadata reads the bytes as a stored copy, as the body of an image, and as the body
// of a delta. Whatever image results must make a view, and survive being stored.
func FuzzMetadata(f *testing.F) {
	topic := func(id byte, name string) metadata.TopicChange {
		return metadata.TopicChange{
			ID: messages.UUID{id}, Header: &metadata.Topic{Name: name, Config: map[string]string{"retention.ms": "5"}},
			Partitions: []metadata.PartitionChange{{State: &metadata.Partition{Replicas: []int32{1, 2}, ISR: []int32{1}, Leader: 1}}},
		}
	}
	removals := []metadata.Removal{{Node: 1, TopicName: "gone"}}
	base, err := metadata.EmptyImage().Apply(&metadata.Delta{
		Sequence: 1, ClusterID: "c", Brokers: []*metadata.Broker{{ID: 1, Endpoints: []metadata.Endpoint{{Host: "h"}}}}, Removals: removals,
		Topics: []metadata.TopicChange{topic(1, "a"), topic(2, "b")}, Configs: []metadata.ConfigChange{{Node: 1, Values: map[string]string{"log.roll.ms": "7"}}},
	})
	if err != nil {
		f.Fatal(err)
	}
	delta := &metadata.Delta{
		Sequence: 2, Previous: base.Position.Hash, Controller: new(int32(1)), Brokers: []*metadata.Broker{{ID: 2}}, Unregistered: []int32{1},
		DeletedTopics: []messages.UUID{{2}}, Topics: []metadata.TopicChange{topic(1, "a"), topic(3, "b")}, EndedRemovals: removals,
	}
	file, _ := appendRecord(nil, record{Secret: []byte("s"), Data: base.Encode()})
	file, _ = appendRecord(file, record{Data: delta.Encode()})
	f.Add(file)
	f.Add(base.Encode()[envelopeBytes:])
	f.Add(delta.Encode()[envelopeBytes:])
	f.Add([]byte("\x81\xa6topics\xdd\x7f\xff\xff\xff"))
	static := settings.Default()
	f.Fuzz(func(t *testing.T, data []byte) {
		var images []*metadata.Image
		heap.Within(t, 1000*len(data), func() {
			var stored storedCopy
			for rest, err := data, error(nil); len(rest) > 0 && err == nil; {
				rest, err = stored.read(rest)
			}
			image, _ := metadata.DecodeImage(seal('I', data))
			images = append(images, stored.image, image)
			if d, err := metadata.DecodeDelta(seal('D', data)); err == nil {
				d.Sequence, d.Previous = delta.Sequence, delta.Previous
				image, _ = base.Apply(d)
				images = append(images, image)
			}
		})
		for _, image := range images {
			if image == nil {
				continue
			}
			metadata.NewView(image, 1, messages.UUID{}, static)
			if again, err := metadata.DecodeImage(image.Encode()); err != nil || !bytes.Equal(again.Encode(), image.Encode()) {
				t.Fatalf("%+v came back as %+v, %v", image, again, err)
			}
		}
	})
}
