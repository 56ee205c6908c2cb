// Package fetcher is the actor that pulls, from one leader, for every replica that
// follows it. It keeps one Fetch under way on an incremental session, and hands
// each partition's answer to its replica; see [messages.Follow].
//
// A second, throttled fetcher for the same leader serves the replicas that moves
// are adding, so that they never hold up one that is in sync.
//
// This package is the broker's own and may change in any release.
package fetcher

import (
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/backoff"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/peer"
	"github.com/troupe-mq/troupe/messages/wire"
)

const (
	// busyWait is how long the next fetch waits for a replica to store the last answer.
	// A replica that takes longer is left out of the fetch, so that it holds up no other.
	busyWait = 50 * time.Millisecond
	// interruptAfter is how long a new partition waits for a parked fetch to return
	// before the fetch is given up. It lets the partitions of one change gather.
	interruptAfter = 2 * time.Millisecond
	firstBackoff   = 10 * time.Millisecond
)

// Config is what a fetcher needs from its broker.
type Config struct {
	Leader  messages.NodeID
	Network peer.Network
	View    func() *metadata.View
	// Started is called at the start of each life. The fetcher knows no partitions
	// then, so the leader's followers must state their positions again.
	Started func()
	// Throttle, if set, makes the fetcher a throttled one. All of a broker's share one Throttle.
	Throttle *Throttle
}

type fetcher struct {
	Config
	ctx     *stage.Context
	session session
	// limiter is nil unless the fetcher is throttled.
	limiter *limiter

	link    peer.FetchLink
	address string
	// inFlight is the fetch under way, or nil.
	inFlight *kmsg.FetchRequest
	onAnswer func(answer)
	// interruptAt, if set, is when to give up the fetch under way.
	interruptAt time.Time
	// added is true if a partition has been added since the last fetch began. The next fetch then
	// does not wait at the leader, and so need not be interrupted. Otherwise partitions that
	// come one by one, as those of a large new topic do, would let no fetch finish.
	added bool
	// busyUntil bounds the wait for busy replicas, and retryAt is the end of a backoff.
	busyUntil, retryAt time.Time
	backoff            time.Duration
	alarm              *stage.Alarm
}

// New makes one life of a fetcher. Besides Follow and Unfollow it takes a
// *[metadata.View] whenever the leader's registration has changed.
func New(config Config) stage.Actor {
	return &fetcher{Config: config, session: session{partitions: map[messages.PartitionID]*partition{}}}
}

func (f *fetcher) Start(ctx *stage.Context) {
	f.ctx = ctx
	f.alarm = ctx.NewAlarm(func() {}) // Idle follows every message.
	f.onAnswer = stage.CarriedCallback(ctx, f.answered)
	if f.Throttle != nil {
		f.limiter = &limiter{leader: f.Leader, receiving: f.Throttle}
	}
	f.Started()
}

func (f *fetcher) Stop(*stage.Context) { f.disconnect() }

func (f *fetcher) Receive(ctx *stage.Context, message any) {
	switch m := message.(type) {
	case *messages.Follow:
		expected := f.session.follow(m)
		if !expected && f.limiter != nil {
			f.limiter.charge(0, f.View(), ctx.Now())
		}
		if !expected && !m.CanWait {
			f.retryAt, f.added = time.Time{}, true
			// A throttled fetch is not parked but full of data, which would be sent again.
			if f.inFlight != nil && f.inFlight.MaxWaitMillis > 0 && f.limiter == nil && f.interruptAt.IsZero() {
				f.interruptAt = ctx.Now().Add(interruptAfter)
			}
		}
	case messages.ChargeThrottle:
		f.limiter.charge(m.Bytes, f.View(), ctx.Now())
	case messages.Unfollow:
		f.session.unfollow(m)
	case *metadata.View:
		f.disconnect()
		f.retryAt = time.Time{}
	}
}

// Idle decides what to do next, once all that has arrived is known.
func (f *fetcher) Idle(ctx *stage.Context) {
	now := ctx.Now()
	if f.inFlight != nil {
		if f.interruptAt.IsZero() || !f.reached(now, f.interruptAt) {
			return
		}
		f.disconnect()
	}
	if f.limiter != nil && !f.reached(now, f.limiter.readyAt(f.View(), now)) {
		return
	}
	if f.reached(now, f.retryAt) && (f.session.busy == 0 || f.reached(now, f.busyUntil)) {
		f.fetch()
	}
}

// reached reports whether a time has come, and sets the alarm for it if not.
func (f *fetcher) reached(now, at time.Time) bool {
	if now.Before(at) {
		f.alarm.By(at)
		return false
	}
	return true
}

// disconnect gives up the connection, and with it the session and any fetch under way.
func (f *fetcher) disconnect() {
	if f.link != nil {
		f.link.Close()
	}
	f.link, f.inFlight, f.interruptAt = nil, nil, time.Time{}
	f.session.id, f.session.epoch = 0, fullFetch
}

func (f *fetcher) fetch() {
	view := f.View()
	leader := view.Broker(f.Leader)
	if leader == nil {
		return
	}
	if f.address != leader.PeerAddress {
		f.disconnect()
		f.address = leader.PeerAddress
	}
	config := view.Settings
	request := kmsg.NewPtrFetchRequest()
	request.Version = wire.FollowerFetchVersion
	request.ReplicaState.ID, request.ReplicaState.Epoch = view.Self, view.BrokerEpoch
	request.MinBytes, request.MaxBytes = config.ReplicaFetchMinBytes, config.ReplicaFetchResponseMaxBytes
	if !f.added {
		request.MaxWaitMillis = int32(config.ReplicaFetchWaitMax.Milliseconds())
	}
	if f.limiter != nil {
		request.MaxBytes = f.limiter.limit(request.MaxBytes)
	}
	f.session.fill(request, config.ReplicaFetchMaxBytes)
	f.added = false
	if len(f.session.partitions) == 0 {
		f.disconnect()
		return
	}
	if f.link == nil {
		f.link = f.Network.Follow(f.address)
	}
	f.inFlight = request
	f.link.Fetch(request, config.ReplicaFetchWaitMax+config.ReplicaSocketTimeout, func(response *kmsg.FetchResponse, buffer messages.Releaser, err error) {
		f.onAnswer(answer{request, response, buffer, err})
	})
}

type answer struct {
	request  *kmsg.FetchRequest
	response *kmsg.FetchResponse
	buffer   messages.Releaser
	err      error
}

func (a answer) Abort() {
	if a.buffer != nil {
		a.buffer.Release()
	}
}

func (f *fetcher) answered(a answer) {
	if a.request != f.inFlight {
		a.Abort()
		return
	}
	f.inFlight, f.interruptAt = nil, time.Time{}
	if a.err == nil {
		a.err = kerr.ErrorForCode(a.response.ErrorCode)
	}
	if a.err != nil {
		a.Abort()
		f.backOff(a.err)
		return
	}
	f.backoff = 0
	f.session.advance(a.response.SessionID)
	f.busyUntil = f.ctx.Now().Add(busyWait)
	f.distribute(a)
}

func (f *fetcher) backOff(err error) {
	if f.backoff == 0 {
		f.ctx.Logger().Info("a fetch from a leader failed and will be retried", "leader", f.Leader, "error", err)
	}
	f.disconnect()
	f.backoff = backoff.Next(f.backoff, firstBackoff, max(f.View().Settings.ReplicaFetchBackoff, firstBackoff))
	f.retryAt = f.ctx.Now().Add(f.backoff)
}

// distribute hands each partition's answer to its replica.
func (f *fetcher) distribute(a answer) {
	buffer := &sharedBuffer{buffer: a.buffer}
	buffer.references.Store(1)
	defer buffer.Release()
	for i := range a.response.Topics {
		topic := &a.response.Topics[i]
		for j := range topic.Partitions {
			p := &topic.Partitions[j]
			position := f.session.claim(messages.PartitionID{Topic: topic.TopicID, Index: p.Partition})
			if position == nil {
				continue
			}
			fetched := &messages.Fetched{
				For: position, Code: p.ErrorCode, Batches: p.RecordBatches, Buffer: buffer,
				HighWatermark: p.HighWatermark, LogStartOffset: p.LogStartOffset,
			}
			if p.DivergingEpoch.EndOffset >= 0 {
				fetched.Diverging = &messages.EpochEnd{Epoch: p.DivergingEpoch.Epoch, EndOffset: p.DivergingEpoch.EndOffset}
			}
			buffer.references.Add(1)
			f.ctx.Send(position.Replica, fetched)
		}
	}
}

// sharedBuffer releases a response's buffer when the last replica is done with it.
type sharedBuffer struct {
	buffer     messages.Releaser
	references atomic.Int32
}

func (b *sharedBuffer) Release() {
	if b.references.Add(-1) == 0 && b.buffer != nil {
		b.buffer.Release()
	}
}
