package storage

import (
	"errors"
	"fmt"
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
	// ErrClosed means that the log was closed, or that its folder was opened again.
	ErrClosed = errors.New("the log is closed")
)

// Damage is a fault in data that was safely on the disk.
type Damage struct {
	File     string
	Position int64
	// Offset is the first offset that cannot be trusted.
	Offset int64
	Reason string
	// Unreadable says that the disk gave errors, not wrong bytes, so the fault may pass.
	Unreadable bool

	// segment is the base offset of the segment at fault.
	segment int64
}

func (d *Damage) Error() string {
	return fmt.Sprintf("%s is damaged at position %d, which affects offset %d and later: %s", d.File, d.Position, d.Offset, d.Reason)
}

func asDamage(err error) *Damage {
	damage, _ := errors.AsType[*Damage](err)
	return damage
}

// isFaultOf reports whether err is the disk's error for that file. A lack of descriptors
// or of memory says nothing of the file.
func isFaultOf(path string, err error) bool {
	failure, ok := errors.AsType[*fs.PathError](err)
	return ok && failure.Path == path && !errors.Is(err, syscall.EMFILE) && !errors.Is(err, syscall.ENFILE) && !errors.Is(err, syscall.ENOMEM)
}

// unlessDamage gives err, or nil if it is damage.
func unlessDamage(err error) error {
	if asDamage(err) != nil {
		return nil
	}
	return err
}
