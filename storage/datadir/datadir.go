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
	"io/fs"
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

func (d *Dir) Path() string { return d.path }

func (d *Dir) Space() (vfs.Space, error) { return d.disk.Space(d.path) }

// Close gives up the lock.
func (d *Dir) Close() error { return d.lock.Close() }

func (d *Dir) join(names ...string) string { return filepath.Join(d.path, filepath.Join(names...)) }

// maxRuns bounds [Identity.Runs]. A folder that joins its registry this many times in a row
// without being registered is taken for an old copy.
const maxRuns = 256

// Identity says whose data a folder holds, and how new that is.
type Identity struct {
	// ClusterID is empty until [Dir.Stamp], and NodeID is messages.NoNode until [Dir.Bind].
	ClusterID string          `msgpack:"cluster"`
	NodeID    messages.NodeID `msgpack:"node"`
	// DiskID is new whenever the folder starts empty, which tells the controller that the replicas are gone.
	DiskID messages.UUID `msgpack:"disk"`
	// Runs has the last incarnations that ran on the folder, oldest first. An old copy lacks the
	// one that the metadata names. A counter would not do: restarting the copy would catch it up.
	Runs []messages.UUID `msgpack:"runs,omitempty"`
}

// readIdentity reads the folder's identity, or gives it one.
func (d *Dir) readIdentity(random func() uint64) error {
	switch err := identityFormat.Read(d.disk, d.join(identityName), &d.identity); {
	case errors.Is(err, vfs.ErrCorrupt):
		return fmt.Errorf("%w; delete that file, and the broker's replicas count as lost until they have been copied again "+
			"or 'troupe cluster elect --unclean --all' takes them as they are", err)
	case !errors.Is(err, fs.ErrNotExist):
		return err
	}
	d.identity = Identity{NodeID: messages.NoNode, DiskID: messages.NewUUID(random)}
	// Any mark of a clean stop belongs to the previous disk ID.
	if err := vfs.RemoveIfExists(d.disk, d.join(cleanName)); err != nil {
		return err
	}
	// An earlier start may have died between making the folder and syncing its name.
	if err := d.disk.SyncDir(filepath.Dir(d.path)); err != nil && !errors.Is(err, fs.ErrPermission) {
		return err
	}
	return identityFormat.Write(d.disk, d.join(identityName), d.identity)
}

func (d *Dir) Identity() Identity {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.identity
}

// Bind records the node that the folder belongs to, or refuses if it belongs to another.
func (d *Dir) Bind(node messages.NodeID) error {
	switch was := d.Identity().NodeID; was {
	case node:
		return nil
	case messages.NoNode:
		return d.changeIdentity(func(id *Identity) { id.NodeID = node })
	default:
		return fmt.Errorf("data folder %s: %w: it belongs to node %d, not node %d; use --node-id %d or another folder", d.path, ErrForeign, was, node, was)
	}
}

// Stamp records the cluster that the folder belongs to.
func (d *Dir) Stamp(clusterID string) error {
	return d.changeIdentity(func(id *Identity) { id.ClusterID = clusterID })
}

// RecordRun adds an incarnation to [Identity.Runs].
func (d *Dir) RecordRun(incarnation messages.UUID) error {
	return d.changeIdentity(func(id *Identity) {
		id.Runs = append(slices.Clone(id.Runs[max(len(id.Runs)+1-maxRuns, 0):]), incarnation)
	})
}

func (d *Dir) changeIdentity(change func(*Identity)) error {
	d.names.Lock()
	defer d.names.Unlock()
	id := d.Identity()
	change(&id)
	if err := identityFormat.Write(d.disk, d.join(identityName), id); err != nil {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.identity = id
	return nil
}
