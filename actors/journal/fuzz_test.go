package journal

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"reflect"
	"slices"
	"testing"

	"github.com/troupe-mq/troupe/messages/batch"
)

// FuzzJournal damages a coordinator's batches under right checksums. A load must move
// forward or fail, and each entry that it gives must survive being written again.
func FuzzJournal(f *testing.F) {
	producer := &Producer{ID: 7, Epoch: 1}
	first := encode(&Write{Producer: producer, Records: []Record{{[]byte("k"), []byte("v")}, {[]byte("k"), nil}}}, 5)
	marker := encode(&Write{Marker: &batch.Marker{ProducerID: 7, ProducerEpoch: 1, Commit: true}}, 5)
	batch.Batch(marker).SetBaseOffset(2)
	f.Add(slices.Concat(first, marker), uint8(1))
	table := crc32.MakeTable(crc32.Castagnoli)
	f.Fuzz(func(t *testing.T, data []byte, from uint8) {
		data = bytes.Clone(data)
		for b, rest, err := batch.Split(data); err == nil; b, rest, err = batch.Split(rest) {
			binary.BigEndian.PutUint32(b[17:], crc32.Checksum(b[21:], table))
		}
		entries, next, err := decode(data, int64(from))
		if err != nil {
			return
		}
		if len(data) > 0 && next <= int64(from) {
			t.Fatalf("a load from %d would go on at %d", from, next)
		}
		for _, e := range entries {
			again, _, err := decode(encode(&Write{Producer: e.Producer, Marker: e.Marker, Records: []Record{e.Record}}, 5), 0)
			e.Offset = 0
			if err != nil || !reflect.DeepEqual(again, []Entry{e}) {
				t.Fatalf("%+v came back as %+v, %v", e, again, err)
			}
		}
	})
}
