package broker

import (
	"github.com/troupe-mq/troupe/actors/disk"
	"github.com/troupe-mq/troupe/actors/replica"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/peer"
	"github.com/troupe-mq/troupe/storage"
)

// folder is the line for a partition's folder, which one replica or one removal has
// at a time. Two lives of a topic share the folder's name.
type folder struct {
	waiting []func()
}

// claim calls use, under the node's lock, once the folder is free. use must lead to
// a call of vacate.
func (n *Broker) claim(name string, use func()) {
	if f := n.folders[name]; f != nil {
		f.waiting = append(f.waiting, use)
		return
	}
	n.folders[name] = &folder{}
	use()
}

func (n *Broker) vacate(name string) {
	f := n.folders[name]
	if len(f.waiting) == 0 || n.stopping != nil {
		delete(n.folders, name)
		n.proceedWithStop()
		return
	}
	use := f.waiting[0]
	f.waiting = f.waiting[1:]
	use()
}

// locked runs f under the node's lock, soon. The caller may hold the lock.
func (n *Broker) locked(f func()) {
	n.config.Runtime.Go(func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		f()
	})
}

// host starts a replica, as soon as its folder is free.
func (n *Broker) host(topic string, id messages.PartitionID) {
	name := messages.PartitionName(topic, id.Index)
	waited := n.folders[name] != nil
	n.claim(name, func() {
		view := n.acting.Load()
		if !hosts(view, view.Partition(id)) {
			n.vacate(name)
			return
		}
		n.routes.replicas.set(id, replica.Spawn(n.stage, replicaHost{n}, topic, id, n.config.Dir.TakeExtent(id)))
		if waited {
			n.updateCoordinators(view, false)
		}
	})
}

// retire stops a replica. Its log is synced unless it is about to be deleted.
func (n *Broker) retire(topic string, id messages.PartitionID) {
	h := n.routes.replicas.get(id)
	if h == nil {
		return
	}
	n.unroute(id, h)
	vacate := func(whole bool) {
		n.locked(func() {
			n.tainted = n.tainted || !whole
			if s := n.stopping; s != nil {
				record, _ := logRecord(topic, id, h)
				s.logs = append(s.logs, record)
			}
			n.vacate(messages.PartitionName(topic, id.Index))
		})
	}
	switch {
	case n.stopping != nil && n.stopping.abrupt:
		h.Stop(func() { vacate(false) })
	case n.stopping == nil && n.removals.ordered(n.acting.Load(), id):
		h.Stop(func() { vacate(true) })
	default:
		h.Close(vacate)
	}
}

// replicaHost implements [replica.Host].
type replicaHost struct{ *Broker }

func (h replicaHost) View() *metadata.View { return h.acting.Load() }

func (h replicaHost) SpaceBudget() *disk.SpaceBudget { return h.room }

func (h replicaHost) OpenLog(topic string, id messages.PartitionID, config storage.Config) (*storage.Log, error) {
	path, err := h.config.Dir.Partition(topic, id)
	if err != nil {
		return nil, err
	}
	return h.store.Open(path, config, h.config.Runtime.UnixMilli())
}

func (h replicaHost) Report(report peer.ReplicaReport, reply func(messages.Code)) {
	h.Controller().Report(report, reply)
}

func (h replicaHost) VerifyPartition(request *peer.VerifyPartition, reply func(peer.PartitionVerified)) {
	h.txnRouter.VerifyPartition(request, reply)
}
