package partitions_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/storage/setaside"
	"github.com/troupe-mq/troupe/storage/vfs"
	"github.com/troupe-mq/troupe/testkit/simdisk"
)

var orders, payments = topic("orders", 1, self), topic("payments", 2, self)

func TestOnlyAnOrderForThisBrokerDeletesAFolder(t *testing.T) {
	explore(t, func(b *broker) {
		b.publish(orders, payments)
		b.expectOffset(orders, 0)
		b.removals = []metadata.Removal{removal(orders, other)}
		b.publish()
		b.Advance(time.Hour)
		b.expectFolders(orders, payments)

		b.removals = append(b.removals, removal(payments, self))
		b.publish()
		b.expectFolders(orders)
		if want := b.removals[1:]; !slices.Equal(b.controller.confirmed, want) {
			b.t.Fatalf("confirmed %v, want %v", b.controller.confirmed, want)
		}
		b.publish(orders)
		b.expectOffset(orders, 1)
	})
}

func TestATopicMadeAgainStartsEmptyAndOutlivesTheOldOrder(t *testing.T) {
	explore(t, func(b *broker) {
		b.publish(orders)
		b.expectOffset(orders, 0)
		again := topic("orders", 9, self)
		b.removals = []metadata.Removal{removal(orders, self)}
		b.publish(again)
		b.expectOffset(again, 0)

		// The next life finds the order still open, and carries it out again.
		b.controller.confirmed = nil
		b.panicSupervisor()
		b.Advance(time.Second)
		b.expectFolders(again)
		b.expectOffset(again, 1)
		if len(b.controller.confirmed) != 1 {
			b.t.Fatal("the old order waits for the new topic's folder")
		}
	})
}

func TestAFailedDeletionIsRetriedUnlessItsOrderIsWithdrawn(t *testing.T) {
	explore(t, func(b *broker) {
		b.publish(orders, payments)
		b.expectOffset(orders, 0)
		b.disk.SetFault(func(op simdisk.Op, path string) error {
			if op == simdisk.OpRename && !strings.Contains(path, "troupe.") {
				return simdisk.ErrIO
			}
			return nil
		})
		b.removals = []metadata.Removal{removal(orders, self), removal(payments, self)}
		b.publish(topic("orders", 1, other))
		b.Advance(5 * time.Second)
		if len(b.controller.confirmed) > 0 {
			b.t.Fatalf("confirmed %v, which is still there", b.controller.confirmed)
		}

		b.removals = b.removals[1:]
		b.publish(orders)
		b.disk.SetFault(nil)
		b.Advance(5 * time.Second)
		b.expectFolders(orders)
		b.expectOffset(orders, 1)
	})
}

func TestRecordsSetAsideGoWithTheTopicButNotWithAMove(t *testing.T) {
	explore(t, func(b *broker) {
		b.publish(orders, payments)
		var sets []string
		for _, folder := range []string{"/data/orders-0", "/data/payments-0"} {
			set, err := setaside.Add(b.fs, folder, 0, false, func(dir string) error { return vfs.WriteFile(b.fs, dir+"/records", []byte("x")) })
			b.must(err)
			sets = append(sets, set)
		}
		b.removals = []metadata.Removal{removal(orders, self), removal(payments, self)}
		b.publish(topic("orders", 1, other))
		b.expectFolders()
		if left, err := setaside.List(b.fs, "/data"); err != nil || !slices.Equal(left, sets[:1]) {
			b.t.Fatalf("%v are left (%v), want %v", left, err, sets[:1])
		}
	})
}

func TestAnOldOrderSparesWhatANewerTopicHasSetAside(t *testing.T) {
	explore(t, func(b *broker) {
		b.publish(orders)
		b.removals = []metadata.Removal{removal(orders, self)}
		again := topic("orders", 9, self)
		b.publish(again)
		b.expectOffset(again, 0)
		b.must(b.stop())
		b.boot()
		b.publish(again)
		set, err := setaside.Add(b.fs, "/data/orders-0", 0, false, func(dir string) error { return vfs.WriteFile(b.fs, dir+"/records", []byte("x")) })
		b.must(err)
		b.reboot()
		if left, err := setaside.List(b.fs, "/data"); err != nil || !slices.Equal(left, []string{set}) {
			b.t.Fatalf("%v are left (%v), want %s", left, err, set)
		}
	})
}

func TestACrashRightAfterADeletionDoesNotLookLikeALoss(t *testing.T) {
	explore(t, func(b *broker) {
		b.publish(orders, payments)
		b.Advance(5 * time.Second)
		b.removals = []metadata.Removal{removal(orders, self)}
		b.send(payments)
		b.Until(0, func() bool { return len(b.controller.confirmed) > 0 })
		b.disk.Delete("/data/payments-0")
		b.disk.PowerLoss()
		b.boot()
		if b.dir.TakeExtent(partition(orders)).Missing || !b.dir.TakeExtent(partition(payments)).Missing {
			b.t.Fatal("want only the folder that was deleted without an order to count as missing")
		}
	})
}
