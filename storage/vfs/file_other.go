//go:build !linux

package vfs

const noAccessTime = 0

func (f *osFile) WriteVectorAt(buffers [][]byte, position int64) error {
	for _, b := range buffers {
		if _, err := f.WriteAt(b, position); err != nil {
			return err
		}
		position += int64(len(b))
	}
	return nil
}

func (f *osFile) ReadCachedAt(p []byte, position int64) (int, error) { return f.ReadAt(p, position) }

func yieldCore() {}

func writeBack(uintptr, int64, int64) error { return nil }
