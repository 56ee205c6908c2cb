package engine

import (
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

// Reader reads the stores of one partition: a [Task] as they are, and a [View] as they have committed.
type Reader interface {
	// Get gives an entry's cell, or nil. It is valid until the store changes.
	Get(n *Node, key []byte) []byte
	// Changelog gives the topic of a node's store.
	Changelog(n *Node) string
	Fail(error)
}

// Directory lets other goroutines read the shelves of the tasks that are running.
type Directory struct {
	// mu is held for writing while shelves that are listed change.
	mu     sync.RWMutex
	plan   *Plan
	sizes  map[*Stage]int32
	listed map[*Stage]map[int32][]state.Shelf
}

// NewDirectory gives an empty directory.
func NewDirectory(plan *Plan) *Directory {
	return &Directory{plan: plan, sizes: map[*Stage]int32{}, listed: map[*Stage]map[int32][]state.Shelf{}}
}

func (d *Directory) list(stage *Stage, partition, partitions int32, shelves []state.Shelf) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.listed[stage] == nil {
		d.listed[stage] = map[int32][]state.Shelf{}
	}
	d.sizes[stage], d.listed[stage][partition] = partitions, shelves
}

func (d *Directory) unlist(stage *Stage, partition int32) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.listed[stage], partition)
}

// View is what one partition of a stage has committed.
type View struct {
	plan    *Plan
	stage   *Stage
	shelves []state.Shelf
	err     error
}

func (v *View) shelf(n *Node) state.Shelf { return v.shelves[slices.Index(v.stage.stores, n)] }

// Get is for [Reader].
func (v *View) Get(n *Node, key []byte) []byte {
	cell, err := v.shelf(n).Get(string(key))
	v.Fail(err)
	return cell
}

// Scan is [state.Shelf.Scan].
func (v *View) Scan(n *Node, lower, upper string, visit func(key string, cell []byte) bool) {
	v.Fail(v.shelf(n).Scan(lower, upper, visit))
}

// Changelog is for [Reader].
func (v *View) Changelog(n *Node) string { return changelogOf(v.plan.Application, n.store) }

// Fail is for [Reader].
func (v *View) Fail(err error) {
	if v.err == nil {
		v.err = err
	}
}

// Find calls read for the partitions of a store's stage until it reports that it has
// found the key, whose bytes encode gives. The key's own partition comes first. The
// others follow because the input's producer may not hash keys as Java does.
func (d *Directory) Find(n *Node, encode func(Reader) []byte, read func(*View) bool) error {
	i := slices.IndexFunc(d.plan.Stages, func(s *Stage) bool { return slices.Contains(s.stores, n) })
	if i < 0 {
		return fmt.Errorf("store %q is not part of application %q", n.store, d.plan.Application)
	}
	view := &View{plan: d.plan, stage: d.plan.Stages[i]}
	key := encode(view)
	if view.err != nil || key == nil {
		return view.err
	}
	d.mu.RLock()
	defer d.mu.RUnlock()
	listed := d.listed[view.stage]
	if len(listed) == 0 {
		return ErrNotHere
	}
	home := client.PartitionForKey(key, d.sizes[view.stage])
	view.shelves = listed[home]
	if view.shelves != nil && (read(view) || view.err != nil) {
		return view.err
	}
	for _, partition := range slices.Sorted(maps.Keys(listed)) {
		view.shelves = listed[partition]
		if partition != home && (read(view) || view.err != nil) {
			return view.err
		}
	}
	if listed[home] == nil {
		return fmt.Errorf("%w, which is %d", ErrNotHere, home)
	}
	return nil
}
