package metasync

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"testing"

	"pgregory.net/rapid"

	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/peer"
	"github.com/troupe-mq/troupe/messages/registry"
	"github.com/troupe-mq/troupe/storage/vfs"
	"github.com/troupe-mq/troupe/testkit/simdisk"
)

var testSecret = []byte("secret")

type fataler interface{ Fatal(...any) }

func must(t fataler, err error) {
	if err != nil {
		t.Fatal(err)
	}
}

func mount(t fataler, disk *simdisk.Disk) *copyFile {
	f := &copyFile{fs: disk.Mount(), path: "/data/" + copyName}
	must(t, vfs.MkdirAll(f.fs, "/data"))
	return f
}

// step gives the image that follows, and the delta as a push would hold it.
func step(t fataler, image *metadata.Image) (*metadata.Image, [][]byte) {
	at := image.Position
	delta := &metadata.Delta{Sequence: at.Sequence + 1, Previous: at.Hash, ClusterID: "cluster", NextProducerID: image.NextProducerID + 1}
	next, err := image.Apply(delta)
	must(t, err)
	return next, [][]byte{delta.Encode()}
}

func TestWhatWasSavedSurvivesPowerLoss(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		disk, saved := simdisk.New(rapid.Uint64().Draw(t, "seed")), metadata.EmptyImage()
		f := mount(t, disk)
		for range 5 {
			disk.CrashAfter(rapid.IntRange(1, 12).Draw(t, "operations"))
			next, deltas := step(t, saved)
			for f.save(next, deltas, testSecret) == nil {
				saved = next
				next, deltas = step(t, saved)
				if rapid.IntRange(0, 3).Draw(t, "snapshot") == 0 {
					deltas = nil
				}
			}
			disk.PowerLoss()
			f = mount(t, disk)
			stored, err := f.load()
			must(t, err)
			if stored.image == nil && saved.ClusterID == "" {
				continue
			}
			if stored.image == nil || stored.image.Position != saved.Position && stored.image.Position != next.Position || !bytes.Equal(stored.secret, testSecret) {
				t.Fatalf("saved %v, found %+v", saved.Position, stored)
			}
			saved = stored.image
		}
	})
}

func TestDamageLeavesAnEarlierImageAndIsMended(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		disk := simdisk.New(1)
		f, image, history := mount(t, disk), metadata.EmptyImage(), map[metadata.Position]bool{}
		for range 4 {
			history[image.Position] = true
			next, deltas := step(t, image)
			must(t, f.save(next, deltas, testSecret))
			image = next
		}
		must(t, disk.FlipBit(f.path, rapid.Int64Range(0, f.size-1).Draw(t, "position")))
		f = mount(t, disk)
		stored, err := f.load()
		if err != nil || stored.damage == nil || stored.image != nil && !history[stored.image.Position] {
			t.Fatalf("found %+v, %v", stored, err)
		}
		next, deltas := step(t, image)
		must(t, f.save(next, deltas, testSecret))
		if stored, err := mount(t, disk).load(); err != nil || stored.damage != nil || stored.image.Position != next.Position {
			t.Fatalf("after a save: %+v, %v", stored, err)
		}
	})
}

func TestFileStaysBounded(t *testing.T) {
	f, image := mount(t, simdisk.New(1)), metadata.EmptyImage()
	for before := int64(0); f.size >= before; {
		before = f.size
		next, deltas := step(t, image)
		must(t, f.save(next, deltas, testSecret))
		image = next
		if f.size > minRewriteBytes+1024 {
			t.Fatalf("the file of a tiny image has grown to %d bytes", f.size)
		}
	}
	if f.size > 1024 {
		t.Errorf("the file has %d bytes after it was rewritten", f.size)
	}
}

func TestNewerFormatIsRefused(t *testing.T) {
	f := mount(t, simdisk.New(1))
	data, err := appendRecord(nil, record{})
	must(t, err)
	data[8]++
	binary.BigEndian.PutUint32(data[4:], crc32.Checksum(data[8:], crc32.MakeTable(crc32.Castagnoli)))
	must(t, vfs.WriteFile(f.fs, f.path, data))
	if _, err := f.load(); !errors.Is(err, registry.ErrStoredNewer) {
		t.Errorf("got %v", err)
	}
}

func TestPushesThatRepeatSkipOrFork(t *testing.T) {
	one, _ := step(t, metadata.EmptyImage())
	two, second := step(t, one)
	three, third := step(t, two)
	fork := &metadata.Delta{Sequence: 2, Previous: [16]byte{1}}
	for name, test := range map[string]struct {
		base, want *metadata.Image
		push       peer.Push
		err        error
	}{
		"overlap":      {base: two, want: three, push: peer.Push{Deltas: append(second, third...)}},
		"gap":          {base: one, want: one, push: peer.Push{Deltas: third}},
		"old snapshot": {base: three, want: three, push: peer.Push{Snapshot: two.Encode()}},
		"fork":         {base: one, err: errDiverged, push: peer.Push{Deltas: [][]byte{fork.Encode()}}},
	} {
		test.push.ClusterID = "cluster"
		got, _, err := follow(test.base, &test.push, "cluster", 1)
		if !errors.Is(err, test.err) || err == nil && got.Position != test.want.Position {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
	if _, _, err := follow(one, &peer.Push{ClusterID: "other", Deltas: second}, "cluster", 1); err == nil {
		t.Error("another cluster's push was taken")
	}
}
