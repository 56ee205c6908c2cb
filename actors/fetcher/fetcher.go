// Package fetcher is the actor that pulls, from one leader, for every replica that
// follows it. It keeps one Fetch under way on an incremental session, and hands
// each partition's answer to its replica; see [messages.Follow].
//
// A copier is a second fetcher for the same leader, which keeps to a throttle. It serves
// the replicas that moves are adding, so that they never hold up one that is in sync.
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
	// patience is how long the next fetch waits for a replica to digest the last.
	// One that is busy with something else for longer falls behind alone.
	patience = 50 * time.Millisecond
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
	// Throttle, which a broker's copiers share, makes the fetcher one of them.
	Throttle *Throttle
}

type fetcher struct {
	Config
	ctx     *stage.Context
	session *session
	// pacer is nil but in a copier.
	pacer *pacer

	link    peer.FetchLink
	address string
	// flight numbers the fetch under way, and is 0 when there is none.
	flight, flights uint64
	onAnswer        func(answer)
	// interruptAt, if set, is when to give up the fetch under way.
	interruptAt time.Time
	// joined is true if a partition has come since the last fetch began. The next is
	// then brief: it does not park, and so is not given up. Otherwise partitions that
	// come one by one, as those of a large new topic do, would let no fetch finish.
	joined, brief bool
	// patientUntil bounds the wait for busy replicas, and retryAt is the end of a backoff.
	patientUntil, retryAt time.Time
	backoff               time.Duration
	alarm                 *stage.Alarm
}

// New makes one life of a fetcher. Besides Follow and Unfollow it takes a
// *[metadata.View] whenever the leader's registration has changed.
func New(config Config) stage.Actor { return &fetcher{Config: config, session: newSession()} }

func (f *fetcher) Start(ctx *stage.Context) {
	f.ctx = ctx
	f.alarm = ctx.NewAlarm(func() {}) // Idle follows every message.
	f.onAnswer = stage.CarriedCallback(ctx, f.answered)
	if f.Throttle != nil {
		f.pacer = &pacer{leader: f.Leader, receiving: f.Throttle}
	}
	f.Started()
}

func (f *fetcher) Stop(*stage.Context) { f.hangUp() }

func (f *fetcher) Receive(ctx *stage.Context, message any) {
	switch m := message.(type) {
	case *messages.Follow:
		expected := f.session.follow(m)
		if !expected && f.pacer != nil {
			f.pacer.charge(0, f.View(), ctx.Now())
		}
		if !expected && !m.CanWait {
			f.retryAt, f.joined = time.Time{}, true
			// A copier's fetch is not parked but full of data, which would be sent again.
			if f.flight != 0 && f.pacer == nil && !f.brief && f.interruptAt.IsZero() {
				f.interruptAt = ctx.Now().Add(interruptAfter)
			}
		}
	case messages.Copied:
		f.pacer.charge(m.Bytes, f.View(), ctx.Now())
	case messages.Unfollow:
		f.session.unfollow(m)
	case *metadata.View:
		f.hangUp()
		f.retryAt = time.Time{}
	}
}

// Idle decides what to do next, once all that has arrived is known.
func (f *fetcher) Idle(ctx *stage.Context) {
	now := ctx.Now()
	if f.flight != 0 {
		if f.interruptAt.IsZero() || !f.due(now, f.interruptAt) {
			return
		}
		f.hangUp()
	}
	if f.pacer != nil && !f.due(now, f.pacer.readyAt(f.View(), now)) {
		return
	}
	if f.due(now, f.retryAt) && (f.session.busy == 0 || f.due(now, f.patientUntil)) {
		f.fetch()
	}
}

// due reports whether a time has come, and sets the alarm for it if not.
func (f *fetcher) due(now, at time.Time) bool {
	if now.Before(at) {
		f.alarm.By(at)
		return false
	}
	return true
}

// hangUp gives up the connection, and with it the session and any fetch under way.
func (f *fetcher) hangUp() {
	if f.link != nil {
		f.link.Close()
	}
	f.link, f.flight, f.interruptAt = nil, 0, time.Time{}
	f.session.id = 0
	f.session.restart()
}

func (f *fetcher) fetch() {
	view := f.View()
	leader := view.Broker(f.Leader)
	if leader == nil {
		return
	}
	if f.address != leader.PeerAddress {
		f.hangUp()
		f.address = leader.PeerAddress
	}
	config := view.Settings
	request := kmsg.NewPtrFetchRequest()
	request.Version = wire.FollowerFetchVersion
	request.ReplicaState.ID, request.ReplicaState.Epoch = view.Self, view.BrokerEpoch
	request.MinBytes, request.MaxBytes = config.ReplicaFetchMinBytes, config.ReplicaFetchResponseMaxBytes
	f.brief, f.joined = f.joined, false
	if !f.brief {
		request.MaxWaitMillis = int32(config.ReplicaFetchWaitMax.Milliseconds())
	}
	if f.pacer != nil {
		request.MaxBytes = f.pacer.limit(request.MaxBytes)
	}
	f.session.fill(request, config.ReplicaFetchMaxBytes)
	if len(f.session.partitions) == 0 {
		f.hangUp()
		return
	}
	if f.link == nil {
		f.link = f.Network.Follow(f.address)
	}
	f.flights++
	f.flight = f.flights
	flight, onAnswer := f.flight, f.onAnswer
	f.link.Fetch(request, config.ReplicaFetchWaitMax+config.ReplicaSocketTimeout, func(response *kmsg.FetchResponse, buffer messages.Releaser, err error) {
		onAnswer(answer{flight: flight, response: response, buffer: buffer, err: err})
	})
}

type answer struct {
	flight   uint64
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
	if a.flight != f.flight {
		a.Abort()
		return
	}
	f.flight, f.interruptAt = 0, time.Time{}
	if a.err == nil {
		a.err = kerr.ErrorForCode(a.response.ErrorCode)
	}
	if a.err != nil {
		a.Abort()
		f.failed(a.err)
		return
	}
	f.backoff = 0
	f.session.answered(a.response.SessionID)
	f.patientUntil = f.ctx.Now().Add(patience)
	f.deal(a)
}

func (f *fetcher) failed(err error) {
	if f.backoff == 0 {
		f.ctx.Logger().Info("a fetch from a leader failed and will be retried", "leader", f.Leader, "error", err)
	}
	f.hangUp()
	f.backoff = backoff.Next(f.backoff, firstBackoff, max(f.View().Settings.ReplicaFetchBackoff, firstBackoff))
	f.retryAt = f.ctx.Now().Add(f.backoff)
}

// deal hands each partition's answer to its replica.
func (f *fetcher) deal(a answer) {
	buffer := &sharedBuffer{buffer: a.buffer}
	buffer.holders.Store(1)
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
			buffer.holders.Add(1)
			f.ctx.Send(position.Replica, fetched)
		}
	}
}

// sharedBuffer releases a response's buffer when the last replica is done with it.
type sharedBuffer struct {
	buffer  messages.Releaser
	holders atomic.Int32
}

func (b *sharedBuffer) Release() {
	if b.holders.Add(-1) == 0 && b.buffer != nil {
		b.buffer.Release()
	}
}
