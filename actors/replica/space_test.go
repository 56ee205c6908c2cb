package replica_test

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/actors/disk"
	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/testkit/simdisk"
)

func TestALeaderWithoutRoomRefusesClientsAndStoresNothing(t *testing.T) {
	b := start(t, self, nodes{1}, 1)
	b.fill(1)
	const everything = 1<<63 - 1
	b.space.RecordWrite(everything, nil)
	b.space.RecordWrite(1, nil)
	b.expectError(b.produce(true, record(nil)), kerr.KafkaStorageError)
	b.space.RecordWrite(-1<<40, nil)
	b.expectAt(b.produce(true, record(nil)), 1)
	b.expectNoReport()
}

func TestOnlyAMoveStopsCopyingOnANearlyFullDisk(t *testing.T) {
	b := start(t, 2, nodes{2}, 1)
	volume := simdisk.New(1)
	volume.SetCapacity(1_000_000)
	b.watched = disk.Watch(stage.New(b.Runtime(), b.Logger()), disk.Config{FS: volume.Mount(), Dir: "/", Reserve: func() int64 { return 990_000 }})
	b.panicAndRestart()
	b.replicate(5, 0)
	b.expectPosition(1, 0)

	b.commit(func(p *metadata.Partition) { p.Adding = nodes{self} })
	b.replicate(5, 0)
	b.Advance(time.Second)
	b.expectPosition(1, 0)
}
