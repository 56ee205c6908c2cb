// Package fetch reads partitions ahead of a consumer, and keeps its place in each.
//
// One goroutine follows the leaders, one looks up a group's commits, and one for
// each leader fetches. What they fetch waits, still encoded, in one queue, and
// [Fetcher.Take] decodes it on the consumer's own goroutine.
package fetch

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/client/internal/cluster"
	"github.com/troupe-mq/troupe/client/internal/wakeup"
	"github.com/troupe-mq/troupe/messages/backoff"
)

// Partition names a partition.
type Partition struct {
	Topic     string
	Partition int32
}

// Compare orders partitions by topic, and then by number.
func (p Partition) Compare(q Partition) int {
	return cmp.Or(cmp.Compare(p.Topic, q.Topic), cmp.Compare(p.Partition, q.Partition))
}

// Position is the offset to read next, with the leader epoch of the record before it, or -1.
type Position struct {
	Offset int64
	Epoch  int32
}

// Start says where to read from: a known [Position], or one that has to be looked up.
type Start struct {
	Kind Kind
	Position
	// Millis is the time for [AtTime].
	Millis int64
}

// Kind is a way to find a position.
type Kind int8

// The kinds of [Start].
const (
	AtEarliest Kind = iota
	AtLatest
	AtOffset
	AtTime
	AtCommit
)

// leader is a partition's leader. Broker is negative if it has none.
type leader struct{ Broker, Epoch int32 }

// Config is what a [Fetcher] needs. Its functions must return once their context ends.
type Config struct {
	Cluster *cluster.Cluster
	// Committed returns a group's commits: a negative offset for a partition that has
	// none, and no entry for one that should be asked about again.
	Committed func(ctx context.Context, partitions []Partition) (map[Partition]Position, error)
	// Wake says that Take has something to give. It must not block.
	Wake func()
	// Reset is where to go with no valid position. With nil, that is an error.
	Reset *Start

	ReadCommitted                         bool
	MinBytes, MaxBytes, MaxPartitionBytes int32
	MaxWait                               time.Duration
	// Rack lets a leader name a nearer replica, and ReplicaLease is how long that replica is then read.
	Rack         string
	ReplicaLease time.Duration
	Logger       *slog.Logger
}

// The errors that a [Failure] holds, beside those of brokers.
var (
	ErrNoOffset = errors.New("the group has committed no offset, and resetting is off")
	ErrCorrupt  = errors.New("a batch is corrupt")
)

// ErrNotAssigned is for a partition that the fetcher does not read.
var ErrNotAssigned = errors.New("the partition is not assigned to this consumer")

// Failure is a problem with one partition that must be reported to the consumer.
type Failure struct {
	Partition Partition
	// Offset is the position, or -1 if there is none yet.
	Offset int64
	// Err is nil if the log was cut back to End, where reading goes on.
	Err error
	End int64
}

const (
	// retryPause is the wait after a transient error, and reportPause after one that was reported.
	retryPause  = 100 * time.Millisecond
	reportPause = time.Second
)

// partition is the state of one assigned partition.
type partition struct {
	name Partition
	// start is how to find the position, until its kind is AtOffset.
	start Start
	// position is the next offset to consume, and ahead is the next to fetch. They differ only while chunks,
	// the number that are queued for the partition, is positive.
	position, ahead Position
	chunks          int
	// handedOut is the first record that was taken in the fetcher's round number handedOutIn.
	handedOut   Position
	handedOutIn uint64
	// version is incremented to invalidate the requests in flight, for example by a seek.
	version uint64

	topicID [16]byte
	leader  leader
	// topicIDConfirmed is set once a broker has accepted topicID.
	topicIDConfirmed bool
	// replica is the follower that the leader named as nearer, to be read until replicaUntil, or -1.
	replica      int32
	replicaUntil time.Time
	// needsValidation is set until this leader has confirmed that its log reaches position.
	needsValidation bool
	// behindSince is when the leader's epoch was first seen to be older than position's.
	behindSince time.Time

	// end is how far the log could be read at the last fetch, or -1.
	end int64
	// Pausing a partition drops what was fetched ahead. Holding it only stops further fetches.
	paused, held bool
	notBefore    time.Time
}

func (p *partition) hasPosition() bool { return p.start.Kind == AtOffset }

// broker returns the broker that gets the partition's next request. Only a leader answers lookups.
func (p *partition) broker() int32 {
	if p.replica >= 0 {
		return p.replica
	}
	return p.leader.Broker
}

// Fetcher is safe for concurrent use.
type Fetcher struct {
	config  Config
	pool    *cluster.Pool
	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup
	// needLeaders and needCommits say that a partition needs its leader, or its commit.
	needLeaders, needCommits wakeup.Signal
	// round counts the calls of [Fetcher.MarkProcessed], from 1.
	round atomic.Uint64

	mu         sync.Mutex
	partitions map[Partition]*partition
	sources    map[int32]*source
	queue      []*chunk
	// failures has at most one entry for each partition.
	failures []Failure
	// positionChanged is closed, and dropped, when a call of Position should look again.
	positionChanged chan struct{}
}

// New starts a fetcher with no partitions.
func New(config Config) *Fetcher {
	f := &Fetcher{
		config: config, pool: config.Cluster.NewPool(), needLeaders: wakeup.New(), needCommits: wakeup.New(),
		partitions: map[Partition]*partition{}, sources: map[int32]*source{},
	}
	f.round.Store(1)
	f.ctx, f.stop = context.WithCancel(context.Background())
	f.running.Go(f.followLeaders)
	if config.Committed != nil {
		f.running.Go(f.lookUpCommits)
	}
	return f
}

// Close returns once the fetcher's goroutines have ended.
func (f *Fetcher) Close() {
	f.mu.Lock() // No source starts after this.
	f.stop()
	f.mu.Unlock()
	f.pool.Close()
	f.running.Wait()
	f.mu.Lock()
	defer f.mu.Unlock()
	f.partitions, f.queue, f.failures = map[Partition]*partition{}, nil, nil
	f.notifyPositionWaiters()
}

// await waits for a signal, which may be nil, or for d. It reports false once the fetcher is closed.
func (f *Fetcher) await(s wakeup.Signal, d time.Duration) bool {
	select {
	case <-s:
	case <-time.After(d):
	case <-f.ctx.Done():
	}
	return f.ctx.Err() == nil
}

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
