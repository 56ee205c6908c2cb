package replica_test

import (
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/testkit/simdisk"
)

func (b *broker) failOn(failing simdisk.Op) {
	b.disk.SetFault(func(op simdisk.Op, _ string) error {
		if op == failing {
			return simdisk.ErrIO
		}
		return nil
	})
}

func (b *broker) expectWithdrawal() report {
	b.t.Helper()
	r := b.nextReport()
	if !r.Withdraw {
		b.t.Fatalf("got %+v, want a withdrawal", r)
	}
	return r
}

func (b *broker) close() (whole bool) {
	b.replica.Close(func(w bool) { whole = w })
	b.Settle()
	return whole
}

func TestFlushMessagesPutsTheFsyncBeforeTheAnswer(t *testing.T) {
	for _, all := range []bool{false, true} {
		b := start(t, self, nodes{1}, 1)
		b.config = map[string]string{"flush.messages": "1"}
		b.publish()
		b.expectAt(b.produce(all, record(nil)), 0)
		b.failOn(simdisk.OpSync)
		b.expectError(b.produce(all, record(nil)), kerr.NotLeaderForPartition)
	}
}

func TestAFollowerWithAFailedFsyncAcknowledgesNothingAndWithdraws(t *testing.T) {
	b := start(t, 2, nodes{1, 2}, 1)
	b.config = map[string]string{"flush.messages": "1"}
	b.publish()
	b.replicate(0, 0)
	b.expectPosition(1, 0)
	b.failOn(simdisk.OpSync)
	b.replicate(0, 0)
	b.disk.SetFault(nil)
	b.Advance(time.Second)
	if b.position != nil || len(b.reports) == 0 || !b.reports[0].Withdraw {
		t.Fatalf("fetching at %+v with reports %+v, want only a withdrawal", b.position, b.reports)
	}
	if b.close() {
		t.Fatal("an unconfirmed withdrawal counted as a clean close")
	}
}

func TestAFullDiskRefusesWritesUntilThereIsRoom(t *testing.T) {
	b := start(t, self, nodes{1}, 1)
	b.fill(1)
	b.disk.SetCapacity(b.disk.Used() + 1)
	b.expectError(b.produce(true, record(nil)), kerr.KafkaStorageError)
	b.disk.SetCapacity(0)
	b.expectAt(b.produce(true, record(nil)), 1)
	b.expectNoReport()
	if !b.close() {
		t.Fatal("the log did not close cleanly")
	}
}

func TestALeaderThatReopensShorterLeadsNoMoreInThatEpoch(t *testing.T) {
	b := start(t, self, nodes{1, 2}, 1)
	b.fill(3)
	if err := b.disk.FlipBit(segment, int64(3*len(record(nil))-1)); err != nil {
		t.Fatal(err)
	}
	b.panicAndRestart()
	withdrawal := b.expectWithdrawal()
	b.expectError(b.produce(false, record(nil)), kerr.NotLeaderForPartition)
	b.elect(2, 2)
	withdrawal.reply(0)
	b.Settle()
	b.expectPosition(2, 0)
}

func TestDamageIsCutOnlyOutsideTheISRAndUnderAnotherLeader(t *testing.T) {
	b := start(t, self, nodes{1}, 1)
	b.fill(3)
	b.Advance(time.Hour) // Past the recovery point's next move.
	if err := b.disk.FlipBit(segment, int64(2*len(record(nil))-1)); err != nil {
		t.Fatal(err)
	}
	b.Until(30*24*time.Hour, func() bool { return len(b.reports) > 0 })
	withdrawal := b.expectWithdrawal()
	b.elect(messages.NoNode)
	withdrawal.reply(0)
	b.Advance(time.Hour)
	if state := b.state(); !state.Damaged || state.LogEndOffset != 3 {
		t.Fatalf("with no leader: got %+v, want the damaged log untouched", state)
	}
	b.elect(2, 2)
	b.expectPosition(1, 0)
	b.expectNoReport()
}

func TestAReadThatNeedsTheDiskLetsLaterRequestsPass(t *testing.T) {
	for _, dies := range []bool{false, true} {
		b := start(t, self, nodes{self}, 1)
		b.fill(3000)
		b.disk.Evict()
		var order []string
		read := consumerRead(5)
		read.MaxBytes, read.AtLeastOne = 1, true
		read.Reply = func(answer messages.Records) {
			if answer.Lease == nil {
				order = append(order, messages.CodeName(answer.Code))
				return
			}
			answer.Lease.Release()
			order = append(order, "read")
		}
		b.replica.Send(&read)
		b.replica.Send(&messages.Inspect{Reply: func(messages.ReplicaState) { order = append(order, "next") }})
		want := []string{"next", "read"}
		if dies {
			b.panicAndRestart()
			want[1] = messages.CodeName(kerr.NotLeaderForPartition.Code)
		}
		b.Settle()
		if !slices.Equal(order, want) {
			t.Errorf("got %v, want %v", order, want)
		}
	}
}

func TestReadersFarBehindKeepLettingLaterRequestsPass(t *testing.T) {
	b := start(t, self, nodes{self}, 1)
	b.fill(3000)
	// passed reports whether a later request was answered before a read of one batch.
	passed := func(read messages.Read) bool {
		var order []string
		read.MaxBytes, read.AtLeastOne = 1, true
		read.Reply = func(answer messages.Records) {
			answer.Lease.Release()
			order = append(order, "read")
		}
		b.replica.Send(&read)
		b.replica.Send(&messages.Inspect{Reply: func(messages.ReplicaState) { order = append(order, "next") }})
		b.Settle()
		return slices.Equal(order, []string{"next", "read"})
	}
	if passed(consumerRead(100)) || passed(consumerRead(101)) {
		t.Error("a reader of cached batches was sent to the background")
	}
	for i, read := range []func(int64) messages.Read{consumerRead, func(offset int64) messages.Read { return b.followerRead(2, offset) }} {
		b.disk.Evict()
		// The simulated disk caches whole files, so only the first of these misses.
		for offset := range int64(3) {
			if !passed(read(int64(500*(i+1)) + offset)) {
				t.Errorf("reader %d: read %d held up the replica", i, offset)
			}
		}
	}
	if passed(consumerRead(2998)) || passed(consumerRead(2999)) {
		t.Error("a reader at the tail was sent to the background")
	}
}

func TestADamagedCompactedLogIsCopiedWhole(t *testing.T) {
	b := start(t, self, nodes{1}, 1)
	b.config = map[string]string{"cleanup.policy": "compact"}
	b.publish()
	b.fill(3)
	b.Advance(time.Hour) // Past the recovery point's next move.
	if err := b.disk.FlipBit(segment, int64(2*len(record(nil))-1)); err != nil {
		t.Fatal(err)
	}
	b.Until(30*24*time.Hour, func() bool { return len(b.reports) > 0 })
	withdrawal := b.expectWithdrawal()
	b.elect(2, 2)
	withdrawal.reply(0)
	b.Settle()
	b.expectPosition(0, messages.AnyEpoch)
}

func TestASoleCopyThatCouldNotBeReadComesBackWithItsDisk(t *testing.T) {
	b := start(t, self, nodes{1}, 1)
	b.fill(3)
	b.Advance(time.Hour)
	b.failOn(simdisk.OpRead)
	b.Until(30*24*time.Hour, func() bool { return len(b.reports) > 0 })
	withdrawal := b.expectWithdrawal()
	b.elect(messages.NoNode)
	withdrawal.reply(0)
	b.disk.SetFault(nil)
	b.Advance(time.Minute)
	if state := b.state(); state.Damaged || state.LogEndOffset != 3 {
		t.Fatalf("got %+v, want a whole log of 3 records", state)
	}
}
