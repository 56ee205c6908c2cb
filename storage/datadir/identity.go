package datadir

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/storage/vfs"
)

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

// Identity says whose data the folder holds.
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
