package vfs

// trickleStep is how much a [Trickle] leaves unwritten in the page cache.
const trickleStep = 256 << 10

// Trickle writes a file from its start, and waits for the disk as it goes. The Sync at
// the end then has little to do, where a burst would hold up every other user of the disk.
type Trickle struct {
	File File
	// end is the bytes written, and sent those of them that the disk has taken.
	end, sent int64
}

func (t *Trickle) Write(p []byte) (int, error) {
	n, err := t.File.WriteAt(p, t.end)
	t.end += int64(n)
	if fd, ok := t.File.Descriptor(); ok && err == nil && t.end-t.sent >= trickleStep {
		err = writeBack(fd, t.sent, t.end-t.sent)
		t.sent = t.end
	}
	return n, err
}
