package partitions

import (
	"path/filepath"
	"slices"
	"time"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/storage/setaside"
)

// removalRetryDelay spaces attempts to delete a folder, and to tell the controller.
const removalRetryDelay = time.Second

// removals tracks the controller's orders to delete partition folders. Nothing else
// deletes one. A new life of the actor carries out every open order again, which is harmless.
type removals struct {
	// orders has this broker's orders in the present view, and partitions their partitions.
	orders     map[metadata.Removal]bool
	partitions map[messages.PartitionID]bool
	// unstarted has the orders that came with that view.
	unstarted []metadata.Removal
	// done has those that were carried out, until the controller withdraws them.
	done       []metadata.Removal
	confirming bool
}

func (r *removals) update(view *metadata.View) {
	known := r.orders
	r.orders, r.partitions, r.unstarted = make(map[metadata.Removal]bool), make(map[messages.PartitionID]bool), nil
	for order := range view.Removals.All() {
		if order.Node != view.Self {
			continue
		}
		r.orders[order], r.partitions[order.Partition] = true, true
		if !known[order] {
			r.unstarted = append(r.unstarted, order)
		}
	}
}

func (a *actor) startRemovals() {
	for _, order := range a.removals.unstarted {
		name := messages.PartitionName(order.TopicName, order.Partition.Index)
		a.acquireFolder(name, func() { a.remove(name, order) })
	}
}

// remove deletes a folder that has been acquired for it, unless the order is withdrawn first.
func (a *actor) remove(name string, order metadata.Removal) {
	// A crash must not leave the folder in the list of logs, or its absence would count as a loss.
	a.afterLogListWrite(func() {
		if !a.removals.orders[order] {
			a.releaseFolder(name)
			return
		}
		// A replica that has only moved away may have set aside the last copy of some records.
		topicDeleted := a.view.TopicByID(order.Partition.Topic) == nil
		var err error
		a.ctx.GoLimited(func() {
			path := filepath.Join(a.config.Dir.Path(), name)
			a.config.Store.Release(path)
			err = a.config.Dir.Remove(order.TopicName, order.Partition)
			if err == nil && topicDeleted {
				err = setaside.Remove(a.config.FS, path)
			}
		}, func() {
			if err != nil {
				a.ctx.Logger().Error("cannot delete a partition's folder, and will try again", "partition", name, "error", err)
				a.ctx.After(removalRetryDelay, func() { a.remove(name, order) })
				return
			}
			a.removals.done = append(a.removals.done, order)
			a.confirmRemovals()
			a.releaseFolder(name)
		})
	})
}

// confirmRemovals tells the controller what has been deleted, with one request at a time.
func (a *actor) confirmRemovals() {
	r := &a.removals
	if r.confirming {
		return
	}
	r.done = slices.DeleteFunc(r.done, func(order metadata.Removal) bool { return !r.orders[order] })
	if len(r.done) == 0 {
		return
	}
	r.confirming = true
	again := func() {
		r.confirming = false
		a.confirmRemovals()
	}
	a.config.Controller().ConfirmRemovals(slices.Clone(r.done), stage.Callback(a.ctx, func(code messages.Code) {
		if code == 0 {
			again()
		} else {
			a.ctx.After(removalRetryDelay, again)
		}
	}))
}
