// Package simdisk is a disk in memory that can lose power, fill up, fail and flip bits.
// Its behaviour depends only on its seed and on the calls made.
//
// It is as harsh as the contract of package vfs allows. At a power loss, each
// file loses any of its writes since its last Sync, whole or by the sector, and
// each folder loses any of its changes since its last SyncDir, except that names
// are created in order.
//
// This package is the broker's own and may change in any release.
package simdisk

import (
	"bytes"
	"errors"
	"io/fs"
	"maps"
	"math/rand/v2"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/troupe-mq/troupe/storage/vfs"
)

var (
	// ErrIO is an error for a fault function to return.
	ErrIO = errors.New("simulated I/O error")
	// ErrDead is what a mount and its files answer once their process has died.
	ErrDead = errors.New("the simulated process is dead")
)

// Op is a kind of disk operation.
type Op uint8

// The operations. Those from OpCreate on change the disk.
const (
	OpOpen Op = iota
	OpRead
	OpList
	OpCreate
	OpWrite
	OpTruncate
	OpSync
	OpMkdir
	OpRename
	OpRemove
	OpSyncDir
)

func (op Op) String() string {
	return [...]string{"open", "read", "list", "create", "write", "truncate", "sync", "mkdir", "rename", "remove", "syncdir"}[op]
}

// Disk is one machine's disk. It is safe for concurrent use.
type Disk struct {
	mu     sync.Mutex
	random *rand.Rand
	root   *node
	// generation counts the deaths of processes. A mount works only in the generation that made it.
	generation     int
	locks          map[*node]bool
	openFiles      int
	capacity, used int64
	fault          func(Op, string) error
	crashIn        int
	evictions      int
}

// New returns an empty disk.
func New(seed uint64) *Disk {
	return &Disk{random: rand.New(rand.NewPCG(seed, 0x5d15c)), root: newFolder(), locks: map[*node]bool{}}
}

// Evict empties the page cache, as far as ReadCachedAt can tell: each file is out
// of it until it is next read.
func (d *Disk) Evict() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.evictions++
}

// Mount returns the file system as a process sees it, until the next Kill or
// PowerLoss. A relative path starts at the root.
func (d *Disk) Mount() vfs.FS {
	d.mu.Lock()
	defer d.mu.Unlock()
	return &mount{Disk: d, mountedIn: d.generation}
}

// Kill ends the process: its mounts, files and locks die. What it wrote stays in
// the page cache, still open to a later power loss.
func (d *Disk) Kill() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.kill()
}

func (d *Disk) kill() {
	d.generation++
	d.openFiles, d.crashIn = 0, 0
	clear(d.locks)
}

// PowerLoss is Kill, and then loses or tears what was not synced.
func (d *Disk) PowerLoss() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.evictions++
	d.kill()
	d.root.losePower(d.random)
	d.used = d.root.size()
}

// Wipe is Kill, and then empties the disk.
func (d *Disk) Wipe() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.kill()
	d.root, d.used = newFolder(), 0
}

// CrashAfter kills the process in place of the nth change to the disk from now,
// counting from 1. Zero cancels that.
func (d *Disk) CrashAfter(n int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.crashIn = n
}

// SetFault makes the disk ask fault before each operation, and fail with its
// error if it gives one. A failed write may store a prefix. After a failed Sync
// the unsynced data stays readable but, as on Linux, no later Sync stores it.
// fault must not call the disk. Nil ends the faults.
func (d *Disk) SetFault(fault func(op Op, path string) error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.fault = fault
}

// SetCapacity bounds the sum of the files' sizes. Zero means no bound.
func (d *Disk) SetCapacity(bytes int64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.capacity = bytes
}

// Used is the sum of the files' sizes.
func (d *Disk) Used() int64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.used
}

// OpenFiles counts the files that the process has open.
func (d *Disk) OpenFiles() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.openFiles
}

// FlipBit inverts one bit of the byte at a position, on the disk and in the cache.
func (d *Disk) FlipBit(name string, position int64) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	n := d.find(name)
	if n == nil || position < 0 || position >= int64(len(n.data)) {
		return &fs.PathError{Op: "flip", Path: name, Err: fs.ErrNotExist}
	}
	n.flip(int(position), 1<<d.random.IntN(8))
	return nil
}

type FileInfo struct {
	Path string
	Size int64
}

// Files lists every file, in a fixed order.
func (d *Disk) Files() []FileInfo {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.root.files("", nil)
}

func (n *node) files(name string, found []FileInfo) []FileInfo {
	if !n.isFolder() {
		return append(found, FileInfo{Path: name, Size: int64(len(n.data))})
	}
	for _, child := range slices.Sorted(maps.Keys(n.names)) {
		found = n.names[child].files(name+"/"+child, found)
	}
	return found
}

// find returns the node at a path, or nil.
func (d *Disk) find(name string) *node {
	n := d.root
	for part := range strings.SplitSeq(path.Clean(filepath.ToSlash(name)), "/") {
		if part != "" && part != "." {
			n = n.names[part]
			if n == nil {
				return nil
			}
		}
	}
	return n
}

// parent returns the folder that holds a path, or nil, and the name in it.
func (d *Disk) parent(name string) (*node, string) {
	dir, base := path.Split(path.Clean(filepath.ToSlash(name)))
	if n := d.find(dir); n != nil && n.isFolder() {
		return n, base
	}
	return nil, base
}

// The calls below play an operator's part. No injected fault affects them, and what they change is durable at once.

// Backup copies the disk as a process sees it at this instant.
func (d *Disk) Backup() *Disk {
	d.mu.Lock()
	defer d.mu.Unlock()
	backup := New(d.random.Uint64())
	backup.root, backup.used = d.root.clone(), d.used
	return backup
}

// Restore replaces a file or a folder with the backup's of that name, and deletes
// it if the backup has none. No process may be running on the disk.
func (d *Disk) Restore(name string, backup *Disk) {
	backup.mu.Lock()
	n := backup.find(name)
	if n != nil {
		n = n.clone()
	}
	backup.mu.Unlock()
	d.replace(name, n)
}

// Delete removes a file or a folder, which no process may have open.
func (d *Disk) Delete(name string) { d.replace(name, nil) }

// Contents returns a copy of a file, or nil.
func (d *Disk) Contents(name string) []byte {
	d.mu.Lock()
	defer d.mu.Unlock()
	if n := d.find(name); n != nil {
		return bytes.Clone(n.data)
	}
	return nil
}

func (d *Disk) replace(name string, n *node) {
	d.mu.Lock()
	defer d.mu.Unlock()
	folder, base := d.parent(name)
	if folder == nil {
		return
	}
	if old := folder.names[base]; old != nil {
		folder.record(change{node: old, from: base})
	}
	if n != nil {
		folder.record(change{node: n, to: base})
	}
	folder.syncNames()
	d.used = d.root.size()
}

// clone returns a deep copy in which everything is synced.
func (n *node) clone() *node {
	if !n.isFolder() {
		return &node{data: bytes.Clone(n.data), stored: bytes.Clone(n.data)}
	}
	folder := newFolder()
	for name, child := range n.names {
		folder.names[name] = child.clone()
		folder.storedNames[name] = folder.names[name]
	}
	return folder
}
