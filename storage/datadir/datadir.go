// Package datadir owns a broker's data folder: its lock, its identity, its
// partition folders and the mark of a clean stop. Every call may block on the disk.
//
//	troupe.lock          locked while a broker runs
//	troupe.identity      cluster ID, node ID, disk ID and the last runs
//	troupe.clean         present only after a clean stop: where each log ended
//	troupe.logs          which logs there are, and how far each is on the disk
//	<topic>-<index>/     a partition, stamped by an empty file named <topic ID in hex>.topic
//
// The identity, the mark and the list of logs are msgpack in the frame of [vfs.Format].
//
// This package is the broker's own and may change in any release.
package datadir

import (
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"sync"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/storage/vfs"
)

const (
	lockName     = "troupe.lock"
	identityName = "troupe.identity"
	cleanName    = "troupe.clean"
	logsName     = "troupe.logs"
	// kafkaName is the file that Kafka keeps in each of its data folders.
	kafkaName = "meta.properties"
)

var identityFormat = vfs.Format{Magic: "TRID", Version: 1}

// ErrForeign means that a folder belongs to another program, cluster or node. It is left untouched.
var ErrForeign = errors.New("not this broker's data")

// Dir is a locked data folder. It is safe for concurrent use.
type Dir struct {
	disk       vfs.FS
	path       string
	lock       io.Closer
	cleanEpoch int64

	mu       sync.Mutex
	identity Identity
	extents  map[messages.PartitionID]Extent
	// closedCleanly has the paths of the logs that the last run closed cleanly, until they are opened.
	closedCleanly map[string]bool
	// names serialises changes to partition folders.
	names sync.Mutex
}

// Open makes the folder if need be and locks it. It durably removes the mark of a
// clean stop, so that any crash from now on counts as unclean.
func Open(disk vfs.FS, path string, random func() uint64) (*Dir, error) {
	d := &Dir{disk: disk, path: filepath.Clean(path), cleanEpoch: -1, extents: map[messages.PartitionID]Extent{}, closedCleanly: map[string]bool{}}
	if err := d.open(random); err != nil {
		if d.lock != nil {
			err = errors.Join(err, d.lock.Close())
		}
		return nil, fmt.Errorf("data folder %s: %w", path, err)
	}
	return d, nil
}

func (d *Dir) open(random func() uint64) error {
	if err := vfs.MkdirAll(d.disk, d.path); err != nil {
		return err
	}
	entries, err := d.disk.List(d.path)
	if err != nil {
		return err
	}
	if contains(entries, kafkaName) {
		return fmt.Errorf("%w: Apache Kafka wrote it; choose another folder", ErrForeign)
	}
	d.lock, err = d.disk.Lock(d.join(lockName))
	if errors.Is(err, vfs.ErrLocked) {
		return fmt.Errorf("%w; stop that broker or choose another folder", vfs.ErrLocked)
	} else if err != nil {
		return err
	}
	if err := d.readIdentity(random); err != nil {
		return err
	}
	if err := d.finishRemovals(entries); err != nil {
		return err
	}
	return d.readExtents(entries)
}

// Exists reports whether a folder is a broker's. It creates nothing.
func Exists(disk vfs.FS, path string) bool { return has(disk, path, identityName) }

func has(disk vfs.FS, path, name string) bool {
	entries, err := disk.List(path)
	return err == nil && contains(entries, name)
}

func contains(entries []vfs.Entry, name string) bool {
	return slices.ContainsFunc(entries, func(e vfs.Entry) bool { return e.Name == name })
}

// InUse reports whether a broker is known to be running on a folder. It creates nothing.
func InUse(disk vfs.FS, path string) bool {
	if !has(disk, path, lockName) {
		return false
	}
	lock, err := disk.Lock(filepath.Join(path, lockName))
	if err == nil {
		err = lock.Close()
	}
	return errors.Is(err, vfs.ErrLocked)
}

// Path is the folder's path.
func (d *Dir) Path() string { return d.path }

// Space describes the folder's volume.
func (d *Dir) Space() (vfs.Space, error) { return d.disk.Space(d.path) }

// Close gives up the lock.
func (d *Dir) Close() error { return d.lock.Close() }

func (d *Dir) join(names ...string) string { return filepath.Join(d.path, filepath.Join(names...)) }
