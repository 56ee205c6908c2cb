package main

import (
	"encoding/binary"
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// fineTicker ticks more finely than Go's timers, which can be a millisecond late.
type fineTicker struct {
	timer *os.File
	due   uint64 // ticks that have passed and that wait has not returned
}

func newFineTicker(interval time.Duration) (*fineTicker, error) {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	period := unix.NsecToTimespec(interval.Nanoseconds())
	if err := unix.TimerfdSettime(fd, 0, &unix.ItimerSpec{Value: period, Interval: period}, nil); err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	return &fineTicker{timer: os.NewFile(uintptr(fd), "timer")}, nil
}

// wait returns once for every tick, and at once if that has passed.
func (m *fineTicker) wait() error {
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

func (m *fineTicker) close() error { return m.timer.Close() }

// evict drops a file's clean pages from the page cache.
func evict(file *os.File) error { return unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED) }

// cpuTime reads a process's CPU clock, which is far finer than the 10 ms ticks of /proc.
func cpuTime(pid int) (time.Duration, error) {
	const schedulerClock = 2 // CPUCLOCK_SCHED. The ID is made as clock_getcpuclockid(3) makes it.
	var now unix.Timespec
	err := unix.ClockGettime(int32(^pid<<3|schedulerClock), &now)
	return time.Duration(now.Nano()), err
}
