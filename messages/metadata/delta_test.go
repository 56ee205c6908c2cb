package metadata_test

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
)

func newTopic(id byte, name string, partitions int, config map[string]string) metadata.TopicChange {
	change := metadata.TopicChange{ID: messages.UUID{id}, Header: &metadata.Topic{Name: name, Config: config}}
	for i := range int32(partitions) {
		state := &metadata.Partition{Replicas: []int32{1, 2}, ISR: []int32{1}, Leader: 1, MinISR: 1}
		change.Partitions = append(change.Partitions, metadata.PartitionChange{Index: i, State: state})
	}
	return change
}

func after(im *metadata.Image, d metadata.Delta) *metadata.Delta {
	d.Generation, d.Sequence, d.Previous = im.Position.Generation, im.Position.Sequence+1, im.Position.Hash
	return &d
}

// apply takes the delta through its stored form, as every broker but the controller does.
func apply(t *testing.T, im *metadata.Image, d metadata.Delta) *metadata.Image {
	t.Helper()
	decoded, err := metadata.DecodeDelta(after(im, d).Encode())
	if err != nil {
		t.Fatal(err)
	}
	next, err := im.Apply(decoded)
	if err != nil {
		t.Fatal(err)
	}
	return next
}

func sampleImage(t *testing.T) *metadata.Image {
	t.Helper()
	return apply(t, metadata.EmptyImage(), metadata.Delta{
		ClusterID: "c", Controller: new(int32(0)), NextProducerID: 1000,
		Brokers:  []*metadata.Broker{{ID: 2, Epoch: 1}, {ID: 1, Epoch: 1, Incarnation: messages.UUID{1}}},
		Topics:   []metadata.TopicChange{newTopic(1, "b", 2, map[string]string{"retention.ms": "5", "flush.ms": "6"}), newTopic(2, "a", 1, nil)},
		Removals: []metadata.Removal{{Node: 1, TopicName: "gone", Sequence: 1}, {Node: 2, TopicName: "gone", Sequence: 1}},
		Configs:  []metadata.ConfigChange{{Node: 2, Values: map[string]string{"log.roll.ms": "7"}}, {Node: -1, Values: map[string]string{"num.partitions": "8"}}},
	})
}

func changes(before, now *metadata.Image) (found []string) {
	name := func(t *metadata.Topic) string {
		if t == nil {
			return "-"
		}
		return fmt.Sprint(t.Name, t.ID[0])
	}
	for was, is := range now.ChangedTopics(before) {
		found = append(found, name(was)+">"+name(is))
	}
	return found
}

func TestApplySharesWhatDidNotChange(t *testing.T) {
	first := sampleImage(t)
	stored := first.Encode()
	second := apply(t, first, metadata.Delta{Topics: []metadata.TopicChange{
		{ID: messages.UUID{1}, Partitions: []metadata.PartitionChange{{Index: 1, State: &metadata.Partition{Leader: 2}}}},
	}})
	if second.Topic("a") != first.Topic("a") || second.Topic("b").Partition(0) != first.Topic("b").Partition(0) || second.Broker(1) != first.Broker(1) {
		t.Error("something that did not change was copied")
	}
	if second.Partition(messages.PartitionID{Topic: messages.UUID{1}, Index: 1}).Leader != 2 || second.Topic("b").Config["flush.ms"] != "6" || second.Controller != 0 {
		t.Errorf("after the delta: %+v", second.Topic("b"))
	}

	removals := slices.Collect(first.Removals.All())
	third := apply(t, second, metadata.Delta{
		Unregistered: []int32{2}, DeletedTopics: []messages.UUID{{2}}, EndedRemovals: removals[:1],
		Topics: []metadata.TopicChange{newTopic(4, "c", 1, nil), newTopic(3, "a", 1, nil)}, Configs: []metadata.ConfigChange{{Node: 2}},
	})
	if got, want := changes(first, third), []string{"a2>-", "->a3", "b1>b1", "->c4"}; !slices.Equal(got, want) {
		t.Errorf("changed topics: got %v, want %v", got, want)
	}
	if third.Broker(2) != nil || third.TopicByID(messages.UUID{2}) != nil || len(third.Configs) != 1 || !slices.Equal(slices.Collect(third.Removals.All()), removals[1:]) {
		t.Errorf("after the deletions: %+v", third)
	}
	if !bytes.Equal(first.Encode(), stored) {
		t.Error("applying deltas changed an earlier image")
	}
}

func TestOneChangeAmongManyAllocatesLittle(t *testing.T) {
	var all metadata.Delta
	for i := range 10_000 {
		change := newTopic(0, fmt.Sprint("t", i), 1, map[string]string{"retention.ms": "1"})
		change.ID = messages.UUID{1, byte(i), byte(i >> 8)}
		all.Topics = append(all.Topics, change)
	}
	view := metadata.NewView(apply(t, metadata.EmptyImage(), all), 1, messages.UUID{}, defaults)
	for name, d := range map[string]metadata.Delta{
		"a partition's change": {Topics: []metadata.TopicChange{{ID: messages.UUID{1}, Partitions: all.Topics[1].Partitions}}},
		"a new topic":          {Topics: []metadata.TopicChange{newTopic(2, "new", 1, map[string]string{"retention.ms": "2"})}},
		"a deletion":           {DeletedTopics: []messages.UUID{{1}}},
	} {
		one := after(view.Image, d)
		one.Encode()
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		next, err := view.Apply(one)
		if err != nil {
			t.Fatal(err)
		}
		view.Next(next)
		runtime.ReadMemStats(&after)
		// A mere list of the topics would take 80 KB.
		if allocated := after.TotalAlloc - before.TotalAlloc; allocated > 20<<10 {
			t.Errorf("%s allocated %d bytes", name, allocated)
		}
	}
}

func TestLookupsAllocateNothing(t *testing.T) {
	view, name := metadata.NewView(sampleImage(t), 1, messages.UUID{}, defaults), []byte("b")
	if n := testing.AllocsPerRun(10, func() { view.TopicSettings(view.TopicByID(view.Topic(string(name)).ID)) }); n > 0 {
		t.Errorf("%v allocations", n)
	}
}

// testdata/stored.hex has deltas, each followed by the snapshot that it leads to, as earlier
// releases wrote them. It must never be written again, only added to.
func TestStoredBytesDoNotChange(t *testing.T) {
	text, err := os.ReadFile("testdata/stored.hex")
	if err != nil {
		t.Fatal(err)
	}
	im := metadata.EmptyImage()
	for lines := range slices.Chunk(strings.Fields(string(text)), 2) {
		delta := must(metadata.DecodeDelta(must(hex.DecodeString(lines[0]))))
		next := must(im.Apply(delta))
		derived, _ := next.Since(im)
		for what, pair := range map[string][2]string{
			"the derived delta":    {hex.EncodeToString(derived.Encode()), lines[0]},
			"the snapshot":         {hex.EncodeToString(next.Encode()), lines[1]},
			"the decoded snapshot": {hex.EncodeToString(must(metadata.DecodeImage(must(hex.DecodeString(lines[1])))).Encode()), lines[1]},
		} {
			if pair[0] != pair[1] {
				t.Errorf("at sequence %d, %s is\n%s, want\n%s", delta.Sequence, what, pair[0], pair[1])
			}
		}
		im = next
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestApplyRefusesWhatDoesNotFit(t *testing.T) {
	im := sampleImage(t)
	im.Position.Generation = 1
	for name, d := range map[string]*metadata.Delta{
		"a gap":            {Generation: 1, Sequence: 3, Previous: im.Position.Hash},
		"another history":  {Generation: 1, Sequence: 2},
		"older generation": {Sequence: 2, Previous: im.Position.Hash},
	} {
		if _, err := im.Apply(d); !errors.Is(err, metadata.ErrBrokenChain) {
			t.Errorf("%s: got %v", name, err)
		}
	}
	for name, d := range map[string]metadata.Delta{
		"empty broker":     {Brokers: []*metadata.Broker{nil}},
		"unknown deletion": {DeletedTopics: []messages.UUID{{9}}},
		"unknown topic":    {Topics: []metadata.TopicChange{{ID: messages.UUID{9}}}},
		"name in use":      {Topics: []metadata.TopicChange{newTopic(9, "a", 1, nil)}},
		"renaming":         {Topics: []metadata.TopicChange{newTopic(1, "z", 1, nil)}},
		"partition gap":    {Topics: []metadata.TopicChange{{ID: messages.UUID{1}, Partitions: newTopic(1, "", 4, nil).Partitions[3:]}}},
	} {
		if _, err := im.Apply(after(im, d)); err == nil {
			t.Errorf("%s was applied", name)
		}
	}
}

func TestSnapshotRoundTrip(t *testing.T) {
	im := sampleImage(t)
	stored := im.Encode()
	decoded, err := metadata.DecodeImage(stored)
	if err != nil || difference(decoded, im) != "" {
		t.Fatalf("got %+v, %v, want %+v", decoded, err, im)
	}
	for range 20 {
		if !bytes.Equal(decoded.Encode(), stored) {
			t.Fatal("one image has two encodings")
		}
	}
	for i := range stored {
		flipped := slices.Clone(stored)
		flipped[i] ^= 4
		for _, damaged := range [][]byte{flipped, stored[:i]} {
			if _, err := metadata.DecodeImage(damaged); err == nil || errors.Is(err, metadata.ErrNewerFormat) {
				t.Fatalf("damage at byte %d gave %v", i, err)
			}
		}
	}
	if _, err := metadata.DecodeDelta(stored); err == nil {
		t.Error("a snapshot was taken for a delta")
	}
}

func TestDeltasFromALaterRelease(t *testing.T) {
	body, err := msgpack.Marshal(map[string]any{"s": 1, "cluster": "c", "novelty": true})
	if err != nil {
		t.Fatal(err)
	}
	envelope := func(version byte) []byte {
		sum := sha256.Sum256(append([]byte{'D', version}, body...))
		return slices.Concat([]byte{'D', version}, sum[:16], body)
	}
	d, err := metadata.DecodeDelta(envelope(1))
	if err != nil || d.ClusterID != "c" || !bytes.Equal(d.Encode(), envelope(1)) || d.Position().Hash != [16]byte(envelope(1)[2:]) {
		t.Errorf("a delta with an unknown field gave %+v, %v", d, err)
	}
	if _, err := metadata.DecodeDelta(envelope(byte(metadata.SupportedLevel) + 1)); !errors.Is(err, metadata.ErrNewerFormat) {
		t.Errorf("a later format gave %v", err)
	}
}
