package broker

import (
	"path/filepath"
	"slices"
	"time"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/storage/setaside"
)

// removalPause spaces attempts to delete a folder, and to tell the controller.
const removalPause = time.Second

// removals tracks the controller's orders to delete partition folders.
type removals struct {
	// orders is those for this broker in view. An order is true once it has been taken up.
	view       *metadata.View
	orders     map[metadata.Removal]bool
	partitions map[messages.PartitionID]bool
	// done is carried out and not yet confirmed.
	done       []metadata.Removal
	confirming bool
	// retries is run when retryTimer fires or the broker stops.
	retries    []func()
	retryTimer stage.Timer
}

func (r *removals) index(view *metadata.View) {
	if r.view == view {
		return
	}
	orders := make(map[metadata.Removal]bool)
	r.partitions = make(map[messages.PartitionID]bool)
	for _, order := range view.Removals {
		if order.Node == view.Self {
			orders[order], r.partitions[order.Partition] = r.orders[order], true
		}
	}
	r.view, r.orders = view, orders
}

// ordered reports whether the partition's folder is to be deleted.
func (r *removals) ordered(view *metadata.View, id messages.PartitionID) bool {
	r.index(view)
	return r.partitions[id]
}

func (n *Broker) startRemovals(view *metadata.View) {
	n.removals.index(view)
	for _, order := range view.Removals {
		if taken, mine := n.removals.orders[order]; mine && !taken {
			n.removals.orders[order] = true
			name := messages.PartitionName(order.TopicName, order.Partition.Index)
			n.claim(name, func() { n.remove(name, order) })
		}
	}
}

// remove deletes a folder that it has claimed, unless the order has been taken back.
func (n *Broker) remove(name string, order metadata.Removal) {
	if !n.removals.orders[order] || n.stopping != nil {
		n.vacate(name)
		return
	}
	// A replica that has only moved away may have set aside the last copy of some records.
	topicDeleted := n.removals.view.TopicByID(order.Partition.Topic) == nil
	// A crash must not leave the folder in the list of logs, or its absence would count as a loss.
	n.recorder.Send(&recordNow{done: func(struct{}) {
		n.config.Runtime.Go(func() { n.deleteFolder(name, order, topicDeleted) })
	}})
}

func (n *Broker) deleteFolder(name string, order metadata.Removal, topicDeleted bool) {
	path := filepath.Join(n.config.Dir.Path(), name)
	n.store.Release(path)
	err := n.config.Dir.Remove(order.TopicName, order.Partition)
	if err == nil && topicDeleted {
		err = setaside.Remove(n.config.FS, path)
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if err != nil {
		n.config.Logger.Error("cannot delete a partition's folder, and will try again", "partition", name, "error", err)
		n.retryRemoval(func() { n.remove(name, order) })
		return
	}
	n.removals.done = append(n.removals.done, order)
	n.confirmRemovals()
	n.vacate(name)
}

func (n *Broker) confirmRemovals() {
	r := &n.removals
	r.done = slices.DeleteFunc(r.done, func(order metadata.Removal) bool { return !r.orders[order] })
	if r.confirming || len(r.done) == 0 || n.stopping != nil {
		return
	}
	r.confirming = true
	again := func() {
		r.confirming = false
		n.confirmRemovals()
	}
	n.Controller().ConfirmRemovals(slices.Clone(r.done), func(code messages.Code) {
		n.locked(func() {
			if code == 0 {
				again()
			} else {
				n.retryRemoval(again)
			}
		})
	})
}

func (n *Broker) retryRemoval(retry func()) {
	r := &n.removals
	r.retries = append(r.retries, retry)
	switch {
	case n.stopping != nil:
		r.retryNow()
	case r.retryTimer == nil:
		r.retryTimer = n.config.Runtime.AfterFunc(removalPause, func() { n.locked(r.retryNow) })
	}
}

func (r *removals) retryNow() {
	if r.retryTimer != nil {
		r.retryTimer.Stop()
	}
	retries := r.retries
	r.retries, r.retryTimer = nil, nil
	for _, retry := range retries {
		retry()
	}
}
