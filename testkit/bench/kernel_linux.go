package main

import (
	"encoding/binary"
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// metronome ticks more finely than Go's timers, which can be a millisecond late.
type metronome struct {
	timer *os.File
	due   uint64 // ticks that have passed and that wait has not returned
}

func newMetronome(interval time.Duration) (*metronome, error) {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	period := unix.NsecToTimespec(interval.Nanoseconds())
	if err := unix.TimerfdSettime(fd, 0, &unix.ItimerSpec{Value: period, Interval: period}, nil); err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	return &metronome{timer: os.NewFile(uintptr(fd), "timer")}, nil
}

// wait returns once for every tick, and at once if that has passed.
func (m *metronome) wait() error {
	if m.due == 0 {
		var count [8]byte
		if _, err := m.timer.Read(count[:]); err != nil {
			return err
		}
		m.due = binary.NativeEndian.Uint64(count[:])
	}
	m.due--
	return nil
}

func (m *metronome) close() error { return m.timer.Close() }

// evict drops a file's clean pages from the page cache.
func evict(file *os.File) error { return unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED) }
