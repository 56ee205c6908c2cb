package vfs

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
