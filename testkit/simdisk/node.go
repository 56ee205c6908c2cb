package simdisk

import (
	"bytes"
	"maps"
	"math/rand/v2"
	"slices"
)

// sector is the unit in which writes tear. It is small, so that small tests see tears.
const sector = 64

// node is a file or a folder.
type node struct {
	// data is a file as a process sees it, and stored as the disk has it.
	data, stored []byte
	// shared is set while writes may point into data, which spares appends a copy.
	shared   bool
	writes   []write
	unlinked bool

	// names is a folder as a process sees it, and storedNames as the disk has it.
	names, storedNames map[string]*node
	changes            []change
	// cachedAt is the count of evictions when the file was last read.
	cachedAt int
}

// write is an unsynced change to a file: data at a position, or a cut to that size.
type write struct {
	position int
	data     []byte
	cut      bool
}

// change is an unsynced change to a folder: node loses one name, gains one, or both.
type change struct {
	node     *node
	from, to string
}

func newFolder() *node { return &node{names: map[string]*node{}, storedNames: map[string]*node{}} }

func (n *node) isFolder() bool { return n.names != nil }

func (n *node) size() int64 {
	total := int64(len(n.data))
	for _, child := range n.names {
		total += child.size()
	}
	return total
}

// unshare must come before any change to bytes that data already holds.
func (n *node) unshare() {
	if n.shared {
		n.data, n.shared = bytes.Clone(n.data), false
	}
}

func (n *node) write(p []byte, position int) {
	if position < len(n.data) {
		n.unshare()
		n.data = put(n.data, position, p)
		n.writes = append(n.writes, write{position: position, data: bytes.Clone(p)})
		return
	}
	n.data, n.shared = put(n.data, position, p), true
	n.writes = append(n.writes, write{position: position, data: n.data[position:]})
}

func (n *node) truncate(size int) {
	if size != len(n.data) {
		n.unshare()
		n.data = resize(n.data, size)
		n.writes = append(n.writes, write{position: size, cut: true})
	}
}

func (n *node) flip(position int, bit byte) {
	n.unshare()
	n.data[position] ^= bit
	if position < len(n.stored) {
		n.stored[position] ^= bit
	}
	for i, w := range n.writes {
		if at := position - w.position; at >= 0 && at < len(w.data) {
			n.writes[i].data = bytes.Clone(w.data)
			n.writes[i].data[at] ^= bit
		}
	}
}

func (n *node) sync() {
	for _, w := range n.writes {
		n.stored = w.apply(n.stored)
	}
	n.writes = nil
}

// failSync forgets the unsynced data, and keeps only the changes of size.
func (n *node) failSync() {
	n.writes = slices.DeleteFunc(n.writes, func(w write) bool { return !w.cut })
}

func (w write) apply(data []byte) []byte {
	if w.cut {
		return resize(data, w.position)
	}
	return put(data, w.position, w.data)
}

func (n *node) record(c change) {
	c.apply(n.names)
	n.changes = append(n.changes, c)
}

func (c change) apply(names map[string]*node) {
	if c.from != "" {
		if names[c.from] != c.node {
			return
		}
		delete(names, c.from)
	}
	if c.to != "" {
		names[c.to] = c.node
	}
}

func (n *node) syncNames() {
	for _, c := range n.changes {
		c.apply(n.storedNames)
	}
	n.changes = nil
}

func (n *node) losePower(random *rand.Rand) {
	if !n.isFolder() {
		n.loseWrites(random)
		return
	}
	kept, lossy := survivors(random, len(n.changes))
	for _, c := range n.changes[:kept] {
		if !lossy || c.from == "" || random.IntN(3) > 0 {
			c.apply(n.storedNames)
		}
	}
	n.names, n.changes = maps.Clone(n.storedNames), nil
	for _, name := range slices.Sorted(maps.Keys(n.names)) {
		n.names[name].losePower(random)
	}
}

// loseWrites keeps a prefix of the writes, the last perhaps cut short, and may
// leave out sectors of them. It keeps a cut if it keeps any later write, as a
// file system's journal does.
func (n *node) loseWrites(random *rand.Rand) {
	kept, lossy := survivors(random, len(n.writes))
	for i, w := range n.writes[:kept] {
		if i == kept-1 && !w.cut && random.IntN(2) == 0 {
			w.data = w.data[:random.IntN(len(w.data)+1)]
		}
		if w.cut || !lossy {
			n.stored = w.apply(n.stored)
			continue
		}
		n.stored = resize(n.stored, max(len(n.stored), w.position+len(w.data)))
		for at := 0; at < len(w.data); {
			end := min(len(w.data), at+sector-(w.position+at)%sector)
			if random.IntN(8) > 0 {
				copy(n.stored[w.position+at:], w.data[at:end])
			}
			at = end
		}
	}
	n.data, n.shared, n.writes, n.unlinked = bytes.Clone(n.stored), false, nil, false
}

// survivors draws how many of some changes reach the disk, and whether there are holes among those.
func survivors(random *rand.Rand, changes int) (kept int, lossy bool) {
	if changes == 0 {
		return 0, false
	}
	switch random.IntN(5) {
	case 0:
		return 0, false
	case 1:
		return changes, false
	case 2:
		return changes, true
	default:
		return random.IntN(changes + 1), random.IntN(2) == 0
	}
}

func resize(data []byte, size int) []byte {
	if size <= len(data) {
		return data[:size]
	}
	return append(data, make([]byte, size-len(data))...)
}

func put(data []byte, position int, p []byte) []byte {
	data = resize(data, max(len(data), position))
	return append(data, p[copy(data[position:], p):]...)
}
