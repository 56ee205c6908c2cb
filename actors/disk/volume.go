package disk

import (
	"errors"
	"io/fs"
	"log/slog"
	"math/rand/v2"
	"path/filepath"

	"github.com/troupe-mq/troupe/storage/setaside"
	"github.com/troupe-mq/troupe/storage/vfs"
)

// Neither file's contents mean anything, so they have no format.
const (
	ballastName = "troupe.ballast"
	probeName   = "troupe.probe"
)

const (
	// The default reserve is the volume's size divided by reserveShare, up to maxReserve.
	reserveShare = 20
	maxReserve   = 1 << 30
	// The headroom is the space that moves leave free beyond the reserve, for the broker's own
	// partitions to grow. It is the same share of the volume, up to headroomReserves reserves.
	headroomReserves = 9
	// The ballast is the reserve divided by ballastShare, up to maxBallast, which is enough
	// for the metadata of the largest cluster.
	ballastShare = 8
	maxBallast   = 16 << 20
	probeBytes   = 512
)

// volume does the watcher's work on the disk. One goroutine uses it at a time.
type volume struct {
	fs     vfs.FS
	dir    string
	logger *slog.Logger
	// hasBallast is true if this run has created the ballast, or found it complete.
	hasBallast bool
}

// measurement is the result of one check.
type measurement struct {
	free, reserve, ballast int64
	// headroom is what moves leave free beyond the reserve.
	headroom int64
	// measured is false if the volume would not say how much is free.
	measured bool
	// err is why the disk failed its test, if it was given one.
	err error
}

// measure finds the free space, and deletes the records set aside and the ballast if their space is needed.
func (v *volume) measure(reserve int64, test bool) measurement {
	space, err := v.fs.Space(v.dir)
	// Some network and user-space file systems state no size at all.
	s := measurement{free: space.Usable, reserve: reserve, measured: err == nil && space.Total > 0}
	if reserve < 0 {
		s.reserve = min(space.Total/reserveShare, maxReserve)
	}
	s.headroom = min(space.Total/reserveShare/headroomReserves, s.reserve) * headroomReserves
	s.ballast = min(s.reserve/ballastShare, maxBallast)
	if test {
		s.err = v.probe()
	}
	v.removeSetAside(&s)
	if s.measured && s.free < s.ballast || errors.Is(s.err, vfs.ErrNoSpace) {
		v.hasBallast = false
		if v.remove(ballastName) == nil {
			v.updateFree(&s)
		}
	}
	return s
}

func (v *volume) updateFree(s *measurement) {
	if space, err := v.fs.Space(v.dir); err == nil {
		s.free = space.Usable
	}
}

// removeSetAside deletes the records that recoveries have set aside, the least needed first,
// until the volume has enough free space to take clients' records.
func (v *volume) removeSetAside(s *measurement) {
	short := func() bool {
		return s.measured && s.free < s.reserve+s.reserve/marginShare || errors.Is(s.err, vfs.ErrNoSpace)
	}
	if !short() {
		return
	}
	sets, err := setaside.List(v.fs, v.dir)
	for ; len(sets) > 0 && short(); sets = sets[1:] {
		if failure := v.fs.RemoveAll(sets[0]); failure != nil {
			err = failure
			continue
		}
		v.logger.Warn("deleted records that were set aside, because the disk is nearly full", "set", sets[0], "free_bytes", s.free)
		v.updateFree(s)
		if s.err != nil {
			s.err = v.probe()
		}
	}
	if err != nil {
		v.logger.Warn("cannot delete the records that were set aside, though the disk is nearly full", "error", err)
	}
}

// probe does all that a log needs of a disk, on a file of its own.
func (v *volume) probe() error {
	return errors.Join(v.fill(probeName, probeBytes, true), v.remove(probeName))
}

// createBallast creates the ballast, unless that would eat into the reserve.
func (v *volume) createBallast(s *measurement) {
	if v.hasBallast || !s.measured || s.ballast == 0 || s.free-s.ballast <= s.reserve {
		return
	}
	v.hasBallast = v.size(ballastName) == s.ballast
	if !v.hasBallast {
		// The next check tries again, and a write to a log will show a fault of the disk.
		v.hasBallast = v.fill(ballastName, s.ballast, false) == nil
		s.free -= s.ballast
	}
}

// size gives -1 for a file that cannot be measured.
func (v *volume) size(name string) int64 {
	file, err := v.fs.Open(filepath.Join(v.dir, name), vfs.ReadOnly)
	if err != nil {
		return -1
	}
	size, err := file.Size()
	if errors.Join(err, file.Close()) != nil {
		return -1
	}
	return size
}

// fill writes random bytes, which take their full size even on a file system that compresses.
func (v *volume) fill(name string, size int64, sync bool) error {
	file, err := v.fs.Open(filepath.Join(v.dir, name), vfs.Overwrite)
	if err != nil {
		return err
	}
	noise, chunk := rand.NewChaCha8([32]byte{}), make([]byte, min(size, 64<<10))
	for at := int64(0); at < size && err == nil; at += int64(len(chunk)) {
		chunk = chunk[:min(int64(len(chunk)), size-at)]
		if _, err = noise.Read(chunk); err == nil {
			_, err = file.WriteAt(chunk, at)
		}
	}
	if err == nil && sync {
		err = file.Sync()
	}
	return errors.Join(err, file.Close())
}

func (v *volume) remove(name string) error {
	if err := v.fs.Remove(filepath.Join(v.dir, name)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
