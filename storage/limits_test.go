package storage_test

import (
	"strings"
	"testing"

	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/storage"
)

func TestALogRefusesNewProducersUntilOldOnesExpire(t *testing.T) {
	config := smallConfig()
	config.MaxProducers, config.ProducerExpiryMs = 2, 1000
	r := newRig(t, 1, config)
	from := func(id int64, sequence int32) storage.Entry {
		return storage.Entry{Batch: keyed(r.now, &batch.Producer{ID: id, Sequence: sequence}, "k", "v")}
	}
	entries := []storage.Entry{from(1, 0), from(2, 0), from(3, 0), from(1, 1), from(3, 0), {Batch: keyed(r.now, nil, "k", "v")}}
	r.must(r.Append(entries, r.epoch, r.now))
	for i, e := range entries {
		refused := e.Code == storage.TooManyProducers && strings.Contains(e.Message, "partition.max.producer.ids")
		if want := i == 2 || i == 4; refused != want || !want && e.Code != 0 {
			t.Errorf("entry %d: code %d, %q", i, e.Code, e.Message)
		}
	}
	r.must(r.pass(2000))
	if e := r.append(from(3, 0).Batch); e.Code != 0 || e.BaseOffset != 4 {
		t.Errorf("after the expiry: code %d, offset %d", e.Code, e.BaseOffset)
	}
}

func TestCompactionWaitsForRoomAndLeavesNothingBehind(t *testing.T) {
	config := smallConfig()
	config.Compact = true
	r, room := newRig(t, 1, config), false
	r.options.Spend = func(int64) bool { return room }
	r.restart()
	for range 50 {
		r.append(keyed(r.now, nil, "k", "v"))
	}
	r.SetHighWatermark(r.EndOffset())
	size := r.Size()
	r.must(r.pass(60_000))
	if r.Size() != size || len(r.files(".swap")) > 0 {
		t.Fatalf("%d bytes of %d are left, and %v", r.Size(), size, r.files(".swap"))
	}
	room = true
	r.must(r.pass(60_000))
	if r.Size() > size/2 {
		t.Fatalf("%d bytes of %d are left", r.Size(), size)
	}
}
