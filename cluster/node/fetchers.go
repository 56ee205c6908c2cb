package node

import (
	"cmp"
	"strconv"
	"sync"

	"github.com/troupe-mq/troupe/actors/fetcher"
	"github.com/troupe-mq/troupe/actors/replica"
	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages"
)

// fetchers holds an actor for each broker that this one has followed. One that has
// no partitions holds no connection or timer, so it is simply kept.
type fetchers struct {
	spawning sync.Mutex
	byLeader table[messages.NodeID, *stage.Ref]
}

func (n *Node) fetcher(leader messages.NodeID) *stage.Ref {
	f := &n.fetchers
	f.spawning.Lock()
	defer f.spawning.Unlock()
	ref := f.byLeader.get(leader)
	if ref != nil {
		return ref
	}
	first := true
	config := fetcher.Config{Leader: leader, Network: n.config.Network, View: n.acting.Load, Started: func() {
		if !first {
			n.tellReplicas(replica.Refollow{Leader: leader})
		}
		first = false
	}}
	ref = n.stage.Spawn("fetcher "+strconv.Itoa(int(leader)), func() stage.Actor { return fetcher.New(config) })
	f.byLeader.set(leader, ref)
	return ref
}

// tellMoved tells the fetchers whose leader has registered anew or come back, so
// that they wait neither on a dead connection nor out a backoff.
func (f *fetchers) tellMoved(before, view *messages.View) {
	for _, leader := range f.byLeader.keys(cmp.Compare[messages.NodeID]) {
		was, is := before.Broker(leader), view.Broker(leader)
		if was != nil && is != nil && (was.Epoch != is.Epoch || was.Fenced && !is.Fenced) {
			f.byLeader.get(leader).Send(view)
		}
	}
}
