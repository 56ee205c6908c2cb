package storage

import (
	"errors"
	"io/fs"
	"syscall"
)

var (
	// ErrOutOfRange means that an offset is before the log's start or past its end.
	ErrOutOfRange = errors.New("the offset is out of range")
	// ErrRefused means that replicated batches failed a check, and none was stored.
	ErrRefused = errors.New("the batches are refused")
	// ErrBusy means that a cut has begun and its job is not finished.
	ErrBusy = errors.New("the log is being cut")
)

// isFaultOf reports whether err is the disk's error for that file. A lack of descriptors
// or of memory does not count, since it is not the file's fault.
func isFaultOf(path string, err error) bool {
	failure, ok := errors.AsType[*fs.PathError](err)
	return ok && failure.Path == path && !errors.Is(err, syscall.EMFILE) && !errors.Is(err, syscall.ENFILE) && !errors.Is(err, syscall.ENOMEM)
}
