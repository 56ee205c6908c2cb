package storage_test

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"maps"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/storage"
	"github.com/troupe-mq/troupe/storage/datadir"
	"github.com/troupe-mq/troupe/storage/vfs"
	"github.com/troupe-mq/troupe/testkit/heap"
	"github.com/troupe-mq/troupe/testkit/simdisk"
)

// sampleFolder gives every kind of file of a data folder, as a crash leaves them, and the log's batches.
func sampleFolder(f *testing.F) (files map[string][]byte, batches []batch.Batch) {
	r := newRig(f, 1, smallConfig())
	r.fill(8)
	r.append(keyed(r.now, &batch.Producer{ID: 7, Transactional: true}, "k", "v"))
	r.must(r.Append([]storage.Entry{{Batch: batch.Marker{ProducerID: 7}.Build(r.now), Origin: messages.FromCoordinator}}, r.epoch, r.now))
	r.epoch++
	r.now += 10
	r.fill(4)
	r.restart()
	r.fill(2)
	d, err := datadir.Open(r.fs, "/data", func() uint64 { return 1 })
	r.must(err)
	r.must(d.MarkClean(3, metadata.FirstLevel, []datadir.LogRecord{{Folder: datadir.Folder{Topic: "t"}, Extent: datadir.Extent{Committed: 9}}}))
	files = map[string][]byte{}
	for _, file := range r.disk.Files() {
		files[file.Path], err = vfs.ReadFile(r.fs, file.Path)
		r.must(err)
	}
	return files, r.batches()
}

// FuzzFolder replaces one file of a data folder, and may give it a right checksum. The
// folder and its log must open or say why not, in little memory. Unless a checksum or a
// segment was forged, the log must serve only what was written.
func FuzzFolder(f *testing.F) {
	files, written := sampleFolder(f)
	names := slices.Sorted(maps.Keys(files))
	for i, name := range names {
		f.Add(uint8(i), false, files[name])
		f.Add(uint8(i), true, files[name][:len(files[name])*3/4])
		f.Add(uint8(i), true, files[name])
	}
	table := crc32.MakeTable(crc32.Castagnoli)
	f.Fuzz(func(t *testing.T, pick uint8, forge bool, data []byte) {
		victim, data := names[int(pick)%len(names)], bytes.Clone(data)
		if end := len(data) - 4; forge && bytes.HasPrefix(data, []byte("TR")) && end > 0 {
			binary.BigEndian.PutUint32(data[end:], crc32.Checksum(data[:end], table))
		}
		for b, rest, err := batch.Split(data); forge && err == nil; b, rest, err = batch.Split(rest) {
			binary.BigEndian.PutUint32(b[17:], crc32.Checksum(b[21:], table))
		}
		r := &rig{t: t, disk: simdisk.New(1), config: smallConfig(), now: launch + 10, epoch: 2}
		r.fs = r.disk.Mount()
		for _, name := range names {
			r.must(vfs.MkdirAll(r.fs, path.Dir(name)))
			r.must(vfs.WriteFile(r.fs, name, files[name]))
		}
		r.must(vfs.WriteFile(r.fs, victim, data))
		heap.Within(t, 32<<20+1000*len(data), func() {
			if path.Dir(victim) != dir {
				d, err := datadir.Open(r.fs, "/data", func() uint64 { return 2 })
				if err == nil && !forge && !bytes.Equal(data, files[victim]) && strings.HasSuffix(victim, ".clean") && d.WasClean() {
					t.Fatal("a damaged mark was taken for a clean stop")
				}
				return
			}
			if r.tryBoot() != nil || r.Err() != nil {
				return
			}
			// The scrub finds what is wrong in a segment that the checkpoint vouches for.
			honest := !strings.HasSuffix(victim, ".log") && (!forge || strings.HasSuffix(victim, "index"))
			if honest {
				r.wantRange(0, written[len(written)-1].NextOffset())
			}
			exercise(r, written, honest)
		})
	})
}

func exercise(r *rig, written []batch.Batch, honest bool) {
	for _, want := range written {
		got, _, err := r.read(want.BaseOffset(), noLimit, 1, true)
		if honest && err == nil && !bytes.Equal(got, want) {
			r.t.Fatalf("offset %d reads as %x, want %x", want.BaseOffset(), got, want)
		}
	}
	if found, err := r.FindTime(launch+10, noLimit); err == nil && honest && found.Offset >= 0 && found.Timestamp < launch+10 {
		r.t.Fatalf("found %+v", found)
	}
	aborted := r.Aborted(0, noLimit)
	if honest && (len(aborted) != 1 || aborted[0].FirstOffset != 8 || len(r.Producers()) != 1) {
		r.t.Fatalf("aborted transactions %v, producers %v", aborted, r.Producers())
	}
	entries := []storage.Entry{{Batch: keyed(r.now, &batch.Producer{ID: 7, Epoch: 0, Sequence: 1}, "k", "v")}}
	if r.Append(entries, r.epoch, r.now) != nil || entries[0].Code != 0 || r.Close() != nil || !honest {
		return
	}
	r.boot()
	r.wantRange(0, entries[0].LastOffset+1)
}
