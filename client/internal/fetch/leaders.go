package fetch

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/client/internal/cluster"
	"github.com/troupe-mq/troupe/client/internal/wakeup"
	"github.com/troupe-mq/troupe/messages/backoff"
)

// maxMetadataPause bounds the wait between metadata refreshes while a partition has no leader.
const maxMetadataPause = time.Second

// followLeaders keeps each partition with the source that fetches from its leader.
func (f *Fetcher) followLeaders() {
	var again <-chan time.Time
	for pause := retryPause; ; {
		metadata := f.config.Cluster.Metadata()
		if f.route(metadata) {
			again, pause = nil, retryPause
		} else if again == nil {
			f.config.Cluster.Refresh()
			again, pause = time.After(pause), backoff.Next(pause, retryPause, maxMetadataPause)
		}
		select {
		case <-metadata.Stale:
		case <-f.needLeaders:
		case <-again:
			again = nil
		case <-f.ctx.Done():
			return
		}
	}
}

// route applies metadata, and reports whether every partition now has a leader.
func (f *Fetcher) route(metadata *cluster.Metadata) (complete bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	complete = true
	for name, p := range f.partitions {
		topic := metadata.Topics[name.Topic]
		if topic != nil && topic.Err != nil && !kerr.IsRetriable(topic.Err) {
			f.fail(p, topic.Err)
		} else if topic == nil && cluster.IsAny(metadata.Err, cluster.ErrSignIn, cluster.ErrTLS) {
			f.fail(p, metadata.Err)
		}
		if topic == nil || int(name.Partition) >= len(topic.Partitions) {
			complete = false
			continue
		}
		if topic.ID != p.topicID && topic.ID != [16]byte{} {
			if p.topicIDConfirmed && p.hasPosition() {
				// The topic was deleted and made again: all that it holds is unread.
				f.truncate(p, 0, Start{Kind: AtEarliest})
			}
			p.topicID, p.topicIDConfirmed, p.leader = topic.ID, false, leader{Broker: -1, Epoch: -1}
		}
		// A broker that is behind may name an earlier leader.
		now := topic.Partitions[name.Partition]
		if next := (leader{now.Leader, now.LeaderEpoch}); next != p.leader && next.Epoch >= p.leader.Epoch {
			p.leader, p.replica, p.needsValidation, p.notBefore = next, -1, p.position.Epoch >= 0, time.Time{}
			// The new leader may not have what was fetched ahead from the old one.
			if p.start.Kind != AtCommit {
				f.rewind(p)
			}
		}
		complete = complete && p.leader.Broker >= 0
	}
	return complete
}

// redirect has a partition read from a follower, or with -1 from its leader again.
func (f *Fetcher) redirect(p *partition, replica int32) {
	p.replica, p.replicaUntil = replica, time.Now().Add(f.config.ReplicaLease)
	p.version++
	f.dispatch(p)
}

// dispatch wakes the source that fetches the partition, and starts it if necessary.
func (f *Fetcher) dispatch(p *partition) {
	broker := p.broker()
	if broker < 0 || f.ctx.Err() != nil {
		return
	}
	if f.sources[broker] == nil {
		f.sources[broker] = &source{Fetcher: f, broker: broker, wake: wakeup.New()}
		f.running.Go(f.sources[broker].run)
	}
	f.sources[broker].wake.Raise()
}
