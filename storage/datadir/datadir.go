// Package datadir owns a broker's data folder: its lock, its identity, its
// partition folders and the mark of a clean stop. Every call may block on the disk.
//
//	troupe.lock          locked while a broker runs
//	troupe.identity      cluster ID, node ID and disk ID
//	troupe.clean         present only after a clean stop
//	<topic>-<index>/     a partition, stamped by an empty file named <topic ID in hex>.topic
//
// The identity and the mark are msgpack in the frame of [vfs.Format].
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

	"github.com/vmihailenco/msgpack/v5"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/unpack"
	"github.com/troupe-mq/troupe/storage/vfs"
)

const (
	lockName     = "troupe.lock"
	identityName = "troupe.identity"
	cleanName    = "troupe.clean"
	// kafkaName is the file that Kafka keeps in each of its data folders.
	kafkaName = "meta.properties"
)

var (
	identityFormat = vfs.Format{Magic: "TRID", Version: 1}
	cleanFormat    = vfs.Format{Magic: "TRCS", Version: 1}
)

// ErrForeign means that a folder belongs to another program, cluster or node. It is left untouched.
var ErrForeign = errors.New("not this broker's data")

// Identity says whose data a folder holds.
type Identity struct {
	// ClusterID is empty and NodeID is messages.NoNode until [Dir.Bind].
	ClusterID string          `msgpack:"cluster"`
	NodeID    messages.NodeID `msgpack:"node"`
	// DiskID is new whenever the folder starts empty, which tells the controller that the replicas are gone.
	DiskID messages.UUID `msgpack:"disk"`
}

// cleanStop lists the partitions, so that removing one by hand makes the stop unclean.
type cleanStop struct {
	BrokerEpoch int64    `msgpack:"epoch"`
	Folders     []Folder `msgpack:"folders"`
}

// Dir is a locked data folder. It is safe for concurrent use.
type Dir struct {
	disk       vfs.FS
	path       string
	lock       io.Closer
	clean      bool
	cleanEpoch int64

	mu       sync.Mutex
	identity Identity
	// names serialises changes to partition folders.
	names sync.Mutex
}

// Open makes the folder if need be and locks it. It durably removes the mark of a
// clean stop, so that any crash from now on counts as unclean.
func Open(disk vfs.FS, path string, random func() uint64) (*Dir, error) {
	d := &Dir{disk: disk, path: filepath.Clean(path), cleanEpoch: -1}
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
	if slices.ContainsFunc(entries, func(e vfs.Entry) bool { return e.Name == kafkaName }) {
		return fmt.Errorf("%w: Apache Kafka wrote it; choose another folder", ErrForeign)
	}
	if d.lock, err = d.disk.Lock(d.join(lockName)); errors.Is(err, vfs.ErrLocked) {
		return fmt.Errorf("%w; stop that broker or choose another folder", vfs.ErrLocked)
	} else if err != nil {
		return err
	}
	err = d.read(identityFormat, identityName, &d.identity)
	known := err == nil
	if errors.Is(err, fs.ErrNotExist) {
		d.identity = Identity{NodeID: messages.NoNode, DiskID: messages.NewUUID(random)}
	} else if err != nil {
		return err
	}
	if err := d.sweep(entries); err != nil {
		return err
	}
	if err := d.consumeCleanStop(known); err != nil || known {
		return err
	}
	// An earlier start may have died between making the folder and syncing its name.
	if err := d.disk.SyncDir(filepath.Dir(d.path)); err != nil && !errors.Is(err, fs.ErrPermission) {
		return err
	}
	return d.write(identityFormat, identityName, d.identity)
}

func (d *Dir) consumeCleanStop(sameDisk bool) error {
	var stop cleanStop
	err := d.read(cleanFormat, cleanName, &stop)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		// An earlier start may have died between removing the mark and syncing that.
		if sameDisk {
			return d.disk.SyncDir(d.path)
		}
		return nil
	case errors.Is(err, vfs.ErrCorrupt):
	case err != nil:
		return err
	case sameDisk:
		if d.clean, err = d.allPresent(stop.Folders); err != nil {
			return err
		}
	}
	if d.clean {
		d.cleanEpoch = stop.BrokerEpoch
	}
	if err := d.disk.Remove(d.join(cleanName)); err != nil {
		return err
	}
	return d.disk.SyncDir(d.path)
}

func (d *Dir) allPresent(folders []Folder) (bool, error) {
	found, err := d.Partitions()
	present := make(map[messages.PartitionID]Folder, len(found))
	for _, f := range found {
		present[f.ID] = f
	}
	return err == nil && !slices.ContainsFunc(folders, func(f Folder) bool { return present[f.ID] != f }), err
}

// Path is the folder's path.
func (d *Dir) Path() string { return d.path }

// Identity says whose data the folder holds.
func (d *Dir) Identity() Identity {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.identity
}

// Bind stamps the folder as a node's of a cluster, or refuses if it is another's.
// An empty cluster ID binds only the node.
func (d *Dir) Bind(clusterID string, node messages.NodeID) error {
	d.names.Lock()
	defer d.names.Unlock()
	was := d.Identity()
	id := was
	switch {
	case id.NodeID != messages.NoNode && id.NodeID != node:
		return fmt.Errorf("data folder %s: %w: it belongs to node %d, not node %d; use that node ID or another folder", d.path, ErrForeign, id.NodeID, node)
	case id.ClusterID != "" && clusterID != "" && id.ClusterID != clusterID:
		return fmt.Errorf("data folder %s: %w: it belongs to cluster %s, not cluster %s; join that cluster or use an empty folder",
			d.path, ErrForeign, id.ClusterID, clusterID)
	case clusterID != "":
		id.ClusterID = clusterID
	}
	if id.NodeID = node; id == was {
		return nil
	}
	if err := d.write(identityFormat, identityName, id); err != nil {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.identity = id
	return nil
}

// WasClean reports whether the last stop was clean, and its partitions are all still there.
func (d *Dir) WasClean() bool { return d.clean }

// CleanBrokerEpoch gives what the last stop passed to MarkClean, or -1 if it was not clean.
func (d *Dir) CleanBrokerEpoch() int64 { return d.cleanEpoch }

// MarkClean records a clean stop. Every log must have been closed without an error.
func (d *Dir) MarkClean(brokerEpoch int64) error {
	folders, err := d.Partitions()
	if err != nil {
		return err
	}
	// A partition that holds nothing has nothing to lose, and its folder was never synced.
	folders = slices.DeleteFunc(folders, func(f Folder) bool { return !f.Used })
	return d.write(cleanFormat, cleanName, cleanStop{BrokerEpoch: brokerEpoch, Folders: folders})
}

// Space describes the folder's volume.
func (d *Dir) Space() (vfs.Space, error) { return d.disk.Space(d.path) }

// Close gives up the lock.
func (d *Dir) Close() error { return d.lock.Close() }

func (d *Dir) join(names ...string) string { return filepath.Join(d.path, filepath.Join(names...)) }

func (d *Dir) read(format vfs.Format, name string, value any) error {
	payload, err := format.Read(d.disk, d.join(name))
	if err != nil {
		return err
	}
	if err := unpack.Own(payload, value); err != nil {
		return fmt.Errorf("%s: %w: %w", d.join(name), vfs.ErrCorrupt, err)
	}
	return nil
}

func (d *Dir) write(format vfs.Format, name string, value any) error {
	payload, err := msgpack.Marshal(value)
	if err != nil {
		return err
	}
	return format.Write(d.disk, d.join(name), payload)
}
