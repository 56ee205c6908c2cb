package broker

import (
	"cmp"
	"strconv"
	"sync"

	"github.com/troupe-mq/troupe/actors/fetcher"
	"github.com/troupe-mq/troupe/actors/replica"
	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
)

// fetchers holds an actor for each broker that this one has followed, and
// another for each that it has copied a replica from. One that has
// no partitions holds no connection or timer, so it is simply kept.
type fetchers struct {
	spawning          sync.Mutex
	byLeader, copiers table[messages.NodeID, *stage.Ref]
	throttle          fetcher.Throttle
}

func (h replicaHost) Fetcher(leader messages.NodeID) messages.Mailbox {
	return h.fetcher("fetcher ", &h.fetchers.byLeader, leader, nil)
}

func (h replicaHost) Copier(leader messages.NodeID) messages.Mailbox {
	return h.fetcher("copier ", &h.fetchers.copiers, leader, &h.fetchers.throttle)
}

func (n *Broker) fetcher(kind string, known *table[messages.NodeID, *stage.Ref], leader messages.NodeID, throttle *fetcher.Throttle) *stage.Ref {
	f := &n.fetchers
	f.spawning.Lock()
	defer f.spawning.Unlock()
	ref := known.get(leader)
	if ref != nil {
		return ref
	}
	first := true
	config := fetcher.Config{Leader: leader, Network: n.config.Network, View: n.acting.Load, Throttle: throttle, Started: func() {
		if !first {
			n.tellReplicas(replica.FetcherRestarted{Leader: leader})
		}
		first = false
	}}
	ref = n.stage.Spawn(kind+strconv.Itoa(int(leader)), func() stage.Actor { return fetcher.New(config) })
	known.set(leader, ref)
	return ref
}

// tellMoved tells the fetchers whose leader has registered anew or come back, so
// that they wait neither on a dead connection nor out a backoff.
func (f *fetchers) tellMoved(before, view *metadata.View) {
	for _, known := range []*table[messages.NodeID, *stage.Ref]{&f.byLeader, &f.copiers} {
		for _, leader := range known.keys(cmp.Compare[messages.NodeID]) {
			was, is := before.Broker(leader), view.Broker(leader)
			if was != nil && is != nil && (was.Epoch != is.Epoch || was.Fenced && !is.Fenced) {
				known.get(leader).Send(view)
			}
		}
	}
}
