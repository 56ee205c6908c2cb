package vfs

import "time"

// yieldInterval is how long background work runs between two offers of its core.
const yieldInterval = 20 * time.Microsecond

// Yielder keeps a long computation from delaying requests. The kernel may queue a
// thread that wakes behind a busy one for milliseconds, so the busy one offers its
// core often. After an offer was taken, it runs for as long as it waited, and so is
// never starved.
type Yielder struct {
	// Disk is what the work is done on. On a simulated one, a Yielder does nothing.
	Disk  FS
	next  time.Time
	steps int
}

// Yield lets waiting threads run, if it is time to.
func (y *Yielder) Yield() {
	if y.Disk != OS {
		return
	}
	if start := time.Now(); !start.Before(y.next) { //nolint:forbidigo // It decides no result.
		yieldCore()
		waited := time.Since(start) //nolint:forbidigo // As above.
		y.next = start.Add(waited + max(waited, yieldInterval))
	}
}

// Step counts a piece of work that is too small to read the clock for, and yields after every 32.
func (y *Yielder) Step() {
	y.steps++
	if y.steps%32 == 0 {
		y.Yield()
	}
}

// pacedStep is how much a [PacedWriter] leaves unwritten in the page cache.
const pacedStep = 256 << 10

// PacedWriter writes a file from its start, and waits for the disk as it goes. The Sync at
// the end then has little to do, where a burst would hold up every other user of the disk.
type PacedWriter struct {
	File File
	// end is the bytes written, and sent those of them that the disk has taken.
	end, sent int64
}

func (w *PacedWriter) Write(p []byte) (int, error) {
	n, err := w.File.WriteAt(p, w.end)
	w.end += int64(n)
	if fd, ok := w.File.Descriptor(); ok && err == nil && w.end-w.sent >= pacedStep {
		err = writeBack(fd, w.sent, w.end-w.sent)
		w.sent = w.end
	}
	return n, err
}
