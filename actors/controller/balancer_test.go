package controller_test

import (
	"slices"
	"testing"
	"time"

	"github.com/troupe-mq/troupe/actors/disk"
	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/testkit/simdisk"
)

func TestNoMoveBeginsToABrokerThatIsShortOfSpace(t *testing.T) {
	explore(t, func(t *testing.T, c *cluster) {
		c.start(1, 2)
		c.create(c.brokers[1], "orders", 6, 1)
		volume, reserve := simdisk.New(1), int64(990_000)
		volume.SetCapacity(1_000_000)
		watcher := stage.New(c.Runtime(), c.logger(&c.log))
		defer watcher.Abandon()
		c.newFolder(3).room = disk.Watch(watcher, disk.Config{FS: volume.Mount(), Dir: "/", Reserve: func() int64 { return reserve }})
		c.start(3)
		moving := func() bool {
			return slices.ContainsFunc(c.brokers[1].View().Topic("orders").Partitions, func(p *metadata.Partition) bool { return slices.Contains(p.Adding, 3) })
		}
		c.Advance(12 * time.Second)
		if b := c.brokers[1].View().Broker(3); moving() || b.DiskState != metadata.DiskSound {
			t.Fatalf("the broker is %+v, and that a move to it has begun is %t", b, moving())
		}
		reserve = 1000
		c.Until(12*time.Second, moving)
	})
}
