package simdisk

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"maps"
	"slices"

	"github.com/troupe-mq/troupe/storage/vfs"
)

// mount implements vfs.FS for one run of a process.
type mount struct {
	*Disk
	mountedIn int
}

// do runs one operation under the disk's lock, unless a fault stops it.
func (m *mount) do(op Op, name string, run func() error) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	err := m.admit(op, name)
	if err == nil {
		err = run()
	}
	return pathError(op, name, err)
}

func (m *mount) admit(op Op, name string) error {
	if m.mountedIn == m.generation && op >= OpCreate && m.crashIn > 0 {
		m.crashIn--
		if m.crashIn == 0 {
			m.kill()
		}
	}
	if m.mountedIn != m.generation {
		return ErrDead
	}
	if m.fault != nil {
		return m.fault(op, name)
	}
	return nil
}

func pathError(op Op, name string, err error) error {
	if err == nil || errors.Is(err, io.EOF) {
		return err
	}
	return &fs.PathError{Op: op.String(), Path: name, Err: err}
}

func (m *mount) Open(name string, mode vfs.Mode) (vfs.File, error) {
	op := OpOpen
	if mode >= vfs.Create {
		op = OpCreate
	}
	f := &file{mount: m, name: name, writable: mode != vfs.ReadOnly}
	err := m.do(op, name, func() (err error) {
		if f.node, err = m.open(name, mode); err == nil {
			m.openFiles++
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return f, nil
}

func (m *mount) open(name string, mode vfs.Mode) (*node, error) {
	folder, base := m.parent(name)
	if folder == nil {
		return nil, fs.ErrNotExist
	}
	n := folder.names[base]
	switch {
	case n == nil && mode < vfs.Create:
		return nil, fs.ErrNotExist
	case n == nil:
		n = &node{}
		folder.record(change{node: n, to: base})
	case n.isFolder():
		return nil, fs.ErrInvalid
	case mode == vfs.Overwrite:
		m.used -= int64(len(n.data))
		n.truncate(0)
	}
	return n, nil
}

func (m *mount) Mkdir(name string) error {
	return m.do(OpMkdir, name, func() error {
		folder, base := m.parent(name)
		switch {
		case folder == nil:
			return fs.ErrNotExist
		case m.find(name) != nil:
			return fs.ErrExist
		}
		folder.record(change{node: newFolder(), to: base})
		return nil
	})
}

func (m *mount) List(dir string) (entries []vfs.Entry, err error) {
	err = m.do(OpList, dir, func() error {
		folder := m.find(dir)
		if folder == nil || !folder.isFolder() {
			return fs.ErrNotExist
		}
		for _, name := range slices.Sorted(maps.Keys(folder.names)) {
			n := folder.names[name]
			entries = append(entries, vfs.Entry{Name: name, IsDir: n.isFolder(), Size: int64(len(n.data))})
		}
		return nil
	})
	return entries, err
}

func (m *mount) Rename(from, to string) error {
	return m.do(OpRename, from, func() error {
		folder, oldName := m.parent(from)
		target, newName := m.parent(to)
		if folder == nil || folder.names[oldName] == nil {
			return fs.ErrNotExist
		}
		n, replaced := folder.names[oldName], folder.names[newName]
		switch {
		case target != folder:
			return fs.ErrInvalid
		case replaced == n:
			return nil
		case replaced != nil && (replaced.isFolder() || n.isFolder()):
			return fs.ErrExist
		case replaced != nil:
			m.unlink(replaced)
		}
		folder.record(change{node: n, from: oldName, to: newName})
		return nil
	})
}

func (m *mount) unlink(n *node) {
	m.used -= int64(len(n.data))
	n.unlinked = true
}

func (m *mount) Remove(name string) error {
	return m.do(OpRemove, name, func() error {
		folder, base := m.parent(name)
		switch {
		case folder == nil || folder.names[base] == nil:
			return fs.ErrNotExist
		case len(folder.names[base].names) > 0:
			return fs.ErrExist
		}
		m.remove(folder, base)
		return nil
	})
}

func (m *mount) RemoveAll(name string) error {
	return m.do(OpRemove, name, func() error {
		if folder, base := m.parent(name); folder != nil && folder.names[base] != nil {
			m.remove(folder, base)
		}
		return nil
	})
}

func (m *mount) remove(folder *node, name string) {
	n := folder.names[name]
	for _, child := range slices.Sorted(maps.Keys(n.names)) {
		m.remove(n, child)
	}
	m.unlink(n)
	folder.record(change{node: n, from: name})
}

func (m *mount) SyncDir(dir string) error {
	return m.do(OpSyncDir, dir, func() error {
		folder := m.find(dir)
		if folder == nil || !folder.isFolder() {
			return fs.ErrNotExist
		}
		folder.syncNames()
		return nil
	})
}

func (m *mount) Lock(name string) (io.Closer, error) {
	held := &lock{mount: m}
	err := m.do(OpCreate, name, func() (err error) {
		if held.node, err = m.open(name, vfs.Create); err != nil {
			return err
		}
		if m.locks[held.node] {
			return vfs.ErrLocked
		}
		m.locks[held.node] = true
		return nil
	})
	if err != nil {
		return nil, err
	}
	return held, nil
}

type lock struct {
	mount *mount
	node  *node
}

func (l *lock) Close() error {
	l.mount.mu.Lock()
	defer l.mount.mu.Unlock()
	if l.mount.mountedIn == l.mount.generation {
		delete(l.mount.locks, l.node)
	}
	l.node = nil
	return nil
}

// unbounded is the size that a disk with no capacity reports.
const unbounded = 1 << 40

func (m *mount) Space(dir string) (space vfs.Space, err error) {
	err = m.do(OpList, dir, func() error {
		space.Total = cmp.Or(m.capacity, unbounded)
		space.Usable = max(space.Total-m.used, 0)
		return nil
	})
	return space, err
}
