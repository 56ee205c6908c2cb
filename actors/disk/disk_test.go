package disk_test

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/troupe-mq/troupe/actors/disk"
	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/storage/vfs"
	"github.com/troupe-mq/troupe/testkit/actortest"
	"github.com/troupe-mq/troupe/testkit/simdisk"
)

// The default reserve of this volume is 8,000 bytes, and its ballast 1,000.
const capacity = 160_000

type fixture struct {
	*actortest.Kit
	t      *testing.T
	disk   *simdisk.Disk
	budget *disk.SpaceBudget
}

func start(t *testing.T) *fixture {
	s := &fixture{t: t, disk: simdisk.New(1)}
	s.disk.SetCapacity(capacity)
	s.must(vfs.MkdirAll(s.disk.Mount(), "/data"))
	s.boot()
	s.Advance(5 * time.Second)
	return s
}

func (s *fixture) boot() {
	s.Kit = actortest.New(s.t)
	s.budget = disk.Watch(stage.New(s.Runtime(), s.Logger()), disk.Config{FS: s.disk.Mount(), Dir: "/data", Reserve: func() int64 { return -1 }})
}

func (s *fixture) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

// leave has another program take all of the volume but so many bytes.
func (s *fixture) leave(bytes int64) {
	s.t.Helper()
	s.must(vfs.WriteFile(s.disk.Mount(), "/filler", nil))
	s.must(vfs.WriteFile(s.disk.Mount(), "/filler", make([]byte, capacity-s.disk.Used()-bytes)))
}

func (s *fixture) expect(state metadata.DiskState, ballast bool, taken ...disk.Use) {
	s.t.Helper()
	got := slices.DeleteFunc([]disk.Use{disk.Records, disk.InSyncCopies, disk.CoordinatorState}, func(u disk.Use) bool { return !s.budget.Allows(u) })
	present := slices.Contains(s.disk.Files(), simdisk.FileInfo{Path: "/data/troupe.ballast", Size: 1000})
	if s.budget.State() != state || present != ballast || !slices.Equal(got, taken) {
		s.t.Fatalf("the disk is %v, with ballast %v, and takes %v; want %v, %v, %v", s.budget.State(), present, got, state, ballast, taken)
	}
}

var all = []disk.Use{disk.Records, disk.InSyncCopies, disk.CoordinatorState}

func TestTheReserveIsGivenOutInSteps(t *testing.T) {
	s := start(t)
	for _, step := range []struct {
		free    int64
		state   metadata.DiskState
		ballast bool
		taken   []disk.Use
	}{
		{8000, metadata.DiskSound, true, all},
		{7999, metadata.DiskFull, true, all[1:]},
		{3999, metadata.DiskFull, true, all[2:]},
		{0, metadata.DiskFull, false, all[2:]},
		{499, metadata.DiskFull, false, nil},
		{9999, metadata.DiskFull, false, all[1:]},
		{10_000, metadata.DiskSound, true, all},
	} {
		s.leave(step.free)
		s.Advance(3 * time.Second)
		s.expect(step.state, step.ballast, step.taken...)
	}
}

func TestWritesStopAtTheReserveBetweenTwoChecks(t *testing.T) {
	s := start(t)
	s.budget.RecordWrite(capacity-s.disk.Used()-8000, nil)
	s.expect(metadata.DiskSound, true, all...)
	s.budget.RecordWrite(1, nil)
	s.expect(metadata.DiskSound, true, all[1:]...)
	// Retention has freed as much meanwhile, which is measured without waiting for the clock.
	s.Settle()
	s.expect(metadata.DiskSound, true, all...)
}

func TestAStartOnAFullDiskFreesTheBallastAtOnce(t *testing.T) {
	s := start(t)
	s.leave(0)
	s.disk.Kill()
	s.boot()
	s.expect(metadata.DiskFull, false, disk.CoordinatorState)
}

func TestADiskWithoutInodesIsFullThoughItShowsFreeSpace(t *testing.T) {
	s := start(t)
	s.disk.SetFault(func(op simdisk.Op, _ string) error {
		if op == simdisk.OpCreate {
			return vfs.ErrNoSpace
		}
		return nil
	})
	s.budget.RecordWrite(0, vfs.ErrNoSpace)
	s.Advance(time.Minute)
	s.expect(metadata.DiskFull, false, all[1:]...)
	s.disk.SetFault(nil)
	s.Advance(3 * time.Second)
	s.expect(metadata.DiskSound, true, all...)
}

func TestOneErrorIsForgivenAndARunOfThemIsNot(t *testing.T) {
	s := start(t)
	s.budget.RecordWrite(0, simdisk.ErrIO)
	for range 20 {
		s.Advance(250 * time.Millisecond)
		s.expect(metadata.DiskSound, true, all...)
	}

	s.disk.SetFault(func(op simdisk.Op, _ string) error {
		if op == simdisk.OpSync {
			return simdisk.ErrIO
		}
		return nil
	})
	s.budget.RequestProbe()
	s.Advance(time.Second)
	s.expect(metadata.DiskFailing, true, all...)
	s.Advance(time.Minute)
	s.expect(metadata.DiskFailing, true, all...)
	s.disk.SetFault(nil)
	s.Advance(3 * time.Second)
	s.expect(metadata.DiskSound, true, all...)

	// A fault that only one log meets.
	for range 4 {
		s.budget.RecordWrite(0, errors.New("a bad sector"))
		s.Advance(250 * time.Millisecond)
	}
	s.expect(metadata.DiskFailing, true, all...)
}

func TestCompactionFillsNoDiskButMayRelieveAFullOne(t *testing.T) {
	for free, want := range map[int64]int64{20_000: 10_000, 7000: 3000} {
		s := start(t)
		s.leave(free)
		s.Advance(3 * time.Second)
		var spent int64
		for s.budget.ChargeCompaction(500) {
			spent += 500
		}
		if spent != want {
			t.Errorf("of %d bytes compaction got %d, want %d", free, spent, want)
		}
	}
}
