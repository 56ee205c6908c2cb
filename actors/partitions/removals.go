package partitions

import (
	"errors"
	"io/fs"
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

// startRemovals takes up the controller's new orders to delete partition folders. Nothing else
// deletes one. A new life of the actor carries out every open order again, which is harmless.
func (a *actor) startRemovals(before *metadata.View) {
	for _, order := range a.view.Removals.Changes(before.Removals) {
		if order != nil && order.Node == a.view.Self {
			name := messages.PartitionName(order.TopicName, order.Partition.Index)
			a.acquireFolder(name, func() { a.remove(name, *order) })
		}
	}
}

// withdrawn reports whether an order is no longer in the metadata.
func (a *actor) withdrawn(order metadata.Removal) bool {
	current, _ := a.view.Removals.Get(order)
	return current != order
}

// remove deletes a folder that has been acquired for it, unless the order is withdrawn first.
func (a *actor) remove(name string, order metadata.Removal) {
	// A crash must not leave the folder in the list of logs, or its absence would count as a loss.
	a.logList.waiting = append(a.logList.waiting, func() {
		if a.withdrawn(order) {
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
			if err != nil || !topicDeleted {
				return
			}
			// A folder that is still there belongs to a newer topic of that name, and so does what was set aside.
			if _, err = a.config.FS.List(path); errors.Is(err, fs.ErrNotExist) {
				err = setaside.Remove(a.config.FS, path)
			}
		}, func() {
			if err != nil {
				a.ctx.Logger().Error("cannot delete a partition's folder, and will try again", "partition", name, "error", err)
				a.ctx.After(removalRetryDelay, func() { a.remove(name, order) })
				return
			}
			a.removed = append(a.removed, order)
			a.confirmRemovals()
			a.releaseFolder(name)
		})
	})
}

// confirmRemovals tells the controller what has been deleted, with one request at a time.
func (a *actor) confirmRemovals() {
	if a.confirming {
		return
	}
	a.removed = slices.DeleteFunc(a.removed, a.withdrawn)
	if len(a.removed) == 0 {
		return
	}
	a.confirming = true
	again := func() {
		a.confirming = false
		a.confirmRemovals()
	}
	a.config.Controller().ConfirmRemovals(slices.Clone(a.removed), stage.Callback(a.ctx, func(code messages.Code) {
		if code == 0 {
			again()
		} else {
			a.ctx.After(removalRetryDelay, again)
		}
	}))
}
