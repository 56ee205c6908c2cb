package simdisk

import "bytes"

// The calls in this file play an operator's part. No injected fault affects them, and what they change is durable at once.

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
