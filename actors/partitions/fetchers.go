package partitions

import (
	"fmt"

	"github.com/troupe-mq/troupe/actors/fetcher"
	"github.com/troupe-mq/troupe/actors/replica"
	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
)

// fetcherKey names one of the two fetchers for a leader. The throttled one serves the replicas that a move is adding.
type fetcherKey struct {
	leader    messages.NodeID
	throttled bool
}

func (h replicaHost) Fetcher(leader messages.NodeID) messages.Mailbox {
	return h.fetcher(fetcherKey{leader, false})
}

func (h replicaHost) ThrottledFetcher(leader messages.NodeID) messages.Mailbox {
	return h.fetcher(fetcherKey{leader, true})
}

func (s *Supervisor) fetcher(key fetcherKey) *stage.Ref {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.fetchers[key]
}

// spawnFetchers starts the missing fetchers that a topic's replicas will ask for. None is
// ever stopped, since one without partitions holds no connection and no timer.
func (a *actor) spawnFetchers(topic *metadata.Topic, self messages.NodeID) {
	for _, p := range partitionsOf(topic) {
		if !hostedBy(self, p) || p.Leader == self || p.Leader == messages.NoNode {
			continue
		}
		a.spawnFetcher("fetcher", p.Leader, nil)
		if p.Throttles(self) {
			a.spawnFetcher("throttled-fetcher", p.Leader, &a.throttle)
		}
	}
}

func (a *actor) spawnFetcher(kind string, leader messages.NodeID, throttle *fetcher.Throttle) {
	key := fetcherKey{leader, throttle != nil}
	if a.fetchers[key] != nil {
		return
	}
	restarted := false
	config := fetcher.Config{Leader: leader, Network: a.config.Network, View: a.ActorView, Throttle: throttle, Started: func() {
		if restarted {
			a.ctx.Post(func() { a.tellReplicas(replica.FetcherRestarted{Leader: leader}) })
		}
		restarted = true
	}}
	ref := a.ctx.Spawn(fmt.Sprint(kind, " ", leader), func() stage.Actor { return fetcher.New(config) })
	a.locked(func() { a.fetchers[key] = ref })
}

// wakeFetchers tells the fetchers whose leader has registered anew or come back, so
// that they wait neither on a dead connection nor for the end of a backoff.
func (a *actor) wakeFetchers(before *metadata.View) {
	for _, is := range a.view.Brokers {
		was := before.Broker(is.ID)
		returned := was != nil && (was.Epoch != is.Epoch || was.Fenced && !is.Fenced)
		for _, throttled := range []bool{false, true} {
			if ref := a.fetchers[fetcherKey{is.ID, throttled}]; returned && ref != nil {
				ref.Send(a.view)
			}
		}
	}
}
