package engine

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/client/streams/internal/state"
)

// ErrNotHere is streams.ErrNotHere.
var ErrNotHere = errors.New("this copy of the application is not running the key's partition")

// Reader reads the stores of one partition. A [Task] sees uncommitted changes, and a [View] does not.
type Reader interface {
	// Get returns an entry's cell, or nil. It is valid until the store changes.
	Get(n *Node, key []byte) []byte
	// Changelog returns the topic of a node's store.
	Changelog(n *Node) string
	Fail(error)
}

// Directory lets other goroutines read the KVs of the tasks that are running.
type Directory struct {
	// mu is held for writing while KVs that are listed change.
	mu     sync.RWMutex
	plan   *Plan
	sizes  map[*Subtopology]int32
	listed map[*Subtopology]map[int32][]state.KV
}

// NewDirectory returns an empty directory.
func NewDirectory(plan *Plan) *Directory {
	return &Directory{plan: plan, sizes: map[*Subtopology]int32{}, listed: map[*Subtopology]map[int32][]state.KV{}}
}

func (d *Directory) list(subtopology *Subtopology, partition, partitions int32, kvs []state.KV) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.listed[subtopology] == nil {
		d.listed[subtopology] = map[int32][]state.KV{}
	}
	d.sizes[subtopology], d.listed[subtopology][partition] = partitions, kvs
}

func (d *Directory) unlist(subtopology *Subtopology, partition int32) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.listed[subtopology], partition)
}

// View is what one partition of a subtopology has committed.
type View struct {
	plan        *Plan
	subtopology *Subtopology
	kvs         []state.KV
	err         error
}

func (v *View) kv(n *Node) state.KV { return v.kvs[slices.Index(v.subtopology.stores, n)] }

func (v *View) Get(n *Node, key []byte) []byte {
	cell, err := v.kv(n).Get(string(key))
	v.Fail(err)
	return cell
}

// Scan is [state.KV.Scan].
func (v *View) Scan(n *Node, lower, upper string, visit func(key string, cell []byte) bool) {
	v.Fail(v.kv(n).Scan(lower, upper, visit))
}

func (v *View) Changelog(n *Node) string { return changelogOf(v.plan.Application, n.store) }

func (v *View) Fail(err error) { v.err = cmp.Or(v.err, err) }

// Find calls read for each local partition of a store until read finds the key, which encode serializes. The
// key's own partition comes first. The others follow because the input's producer may not hash keys as Java
// does.
func (d *Directory) Find(n *Node, encode func(Reader) []byte, read func(*View) bool) error {
	i := slices.IndexFunc(d.plan.Subtopologies, func(s *Subtopology) bool { return slices.Contains(s.stores, n) })
	if i < 0 {
		return fmt.Errorf("store %q is not part of application %q", n.store, d.plan.Application)
	}
	view := &View{plan: d.plan, subtopology: d.plan.Subtopologies[i]}
	key := encode(view)
	if view.err != nil || key == nil {
		return view.err
	}
	d.mu.RLock()
	defer d.mu.RUnlock()
	listed := d.listed[view.subtopology]
	if len(listed) == 0 {
		return ErrNotHere
	}
	home := client.PartitionForKey(key, d.sizes[view.subtopology])
	view.kvs = listed[home]
	if view.kvs != nil && (read(view) || view.err != nil) {
		return view.err
	}
	for _, partition := range slices.Sorted(maps.Keys(listed)) {
		view.kvs = listed[partition]
		if partition != home && (read(view) || view.err != nil) {
			return view.err
		}
	}
	if listed[home] == nil {
		return fmt.Errorf("%w, which is %d", ErrNotHere, home)
	}
	return nil
}
