// Package txn is the transaction coordinator. For the transactional IDs that hash to
// one partition of __transaction_state, it says which producer holds each, records
// the partitions that a transaction writes to, decides its outcome, and sees that
// each of them gets a marker.
//
//	          add              end                   markers written
//	Empty ──────────▶ Ongoing ─────▶ PrepareCommit ─────────────────▶ CompleteCommit
//	                   ▲   │  end, timeout, new producer                    │
//	                   │   └───────▶ PrepareAbort ──────────────────▶ CompleteAbort
//	                   └─────────────────────────── add ────────────────────┘
//
// Each arrow is one record, and nothing follows from it until it has committed. So a
// new coordinator knows every decision that anyone has heard of, and finishes it.
//
// Both of Kafka's protocols are served. In the older, a producer adds partitions
// itself and keeps its epoch. In version 2 (KIP-890) the leaders add them, and each
// end raises the epoch, which fences whatever arrives late.
//
// This package is the broker's own and may change in any release.
package txn

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/journal"
	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/coordination"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/peer"
)

// Config is what a transaction coordinator is made of. Its functions do not block, and
// reply exactly once, on any goroutine.
type Config struct {
	// The leader epoch of the Placement is also the coordinator epoch that markers carry.
	coordination.Placement
	// NewProducerID allocates an ID that has never been used.
	NewProducerID func(reply func(id int64, ok bool))
	// WriteMarkers is [Router.WriteMarkers].
	WriteMarkers func(leader messages.NodeID, request *peer.WriteMarkers, reply func([]messages.Code))
}

// New makes a coordinator, which takes [*coordination.Call]. While it knows of no
// transactional ID it holds no timer.
func New(config Config) stage.Actor {
	return journal.New(journal.Config{
		Placement: config.Placement,
		New: func(env journal.Env) journal.Machine {
			return &coordinator{config: config, env: env, transactions: map[string]*transaction{}}
		},
		// A record's size is checked as partitions are added. The one that ends the
		// transaction is a little larger, and must not be refused.
		Limits:  func() journal.Limits { return journal.Limits{CommitTimeout: commitTimeout, MaxBatchBytes: math.MaxInt} },
		Loading: func(kmsg.Request) messages.Code { return kerr.CoordinatorLoadInProgress.Code },
	})
}

// coordinator is the [journal.Machine] of one partition of __transaction_state.
type coordinator struct {
	config Config
	env    journal.Env

	transactions map[string]*transaction
	timers       journal.Timers[*transaction]

	// These are valid only while a message is handled.
	now    journal.Now
	view   *metadata.View
	writes []*journal.Write
}

func (c *coordinator) Apply(entry journal.Entry) error {
	id, err := decodeKey(entry.Key)
	if err != nil {
		return err
	}
	t := c.entry(id)
	if entry.Value == nil {
		t.state = nil
		c.forgetIfUnused(t)
		return nil
	}
	if t.state, err = decodeState(entry.Value); err != nil {
		return fmt.Errorf("transactional ID %q: %w", id, err)
	}
	t.offset = entry.Offset
	return nil
}

func (c *coordinator) Handle(now journal.Now, message any) journal.Effects {
	c.now, c.view, c.writes = now, c.config.View(), nil
	switch m := message.(type) {
	case journal.Loaded:
		for _, id := range c.ids() {
			c.advance(c.transactions[id])
		}
	case journal.Tick:
		c.tick()
	case journal.Finished:
		c.resume(m.Write.Purpose.(*transaction), m.Code == 0)
	case allocatedID:
		if m.ok {
			m.transaction.spareID = m.id
		}
		c.resume(m.transaction, m.ok)
	case markerResults:
		c.onMarkerResults(m)
	case *coordination.Call:
		c.serve(m)
	case messages.Aborter:
		m.Abort()
	}
	deadline := c.timers.Next(now.Clock, len(c.transactions) > 0, c.view.Settings.TransactionCleanupInterval)
	c.view = nil // An idle coordinator must not keep old metadata in memory.
	return journal.Effects{Writes: c.writes, Deadline: deadline}
}

func (*coordinator) Close() {}

func (c *coordinator) serve(call *coordination.Call) {
	if c.config.Deposed(c.view) {
		call.Abort()
		return
	}
	switch request := call.Request.(type) {
	case *kmsg.InitProducerIDRequest:
		c.initProducerID(call, request)
	case *kmsg.AddPartitionsToTxnRequest:
		c.addPartitions(call, request)
	case *kmsg.AddOffsetsToTxnRequest:
		c.addOffsets(call, request)
	case *verifyRequest:
		c.verifyPartition(call, request.VerifyPartition)
	case *kmsg.EndTxnRequest:
		c.endTxn(call, request)
	case *kmsg.DescribeTransactionsRequest:
		call.Reply.Send(c.describe(call, request))
	case *kmsg.ListTransactionsRequest:
		call.Reply.Send(c.list(request))
	default:
		call.Abort()
	}
}

func (c *coordinator) ids() []string { return slices.Sorted(maps.Keys(c.transactions)) }

func (c *coordinator) position(t *transaction) messages.CoordinatorPosition {
	return messages.CoordinatorPosition{CoordinatorEpoch: c.config.LeaderEpoch, Offset: t.offset}
}

// refuse answers all of a call with a code. A client too old to know PRODUCER_FENCED
// gets INVALID_PRODUCER_EPOCH in its place.
func refuse(call *coordination.Call, code messages.Code) {
	knowsFenced := int16(2)
	if call.Request.Key() == kmsg.InitProducerID.Int16() {
		knowsFenced = 4
	}
	if code == kerr.ProducerFenced.Code && call.Request.GetVersion() < knowsFenced {
		code = kerr.InvalidProducerEpoch.Code
	}
	call.Answer(code)
}

// maxExpiries bounds the IDs that one sweep forgets. The next then follows soon.
const maxExpiries = 1000

// due reports whether a time has come. If not, it sets the ID's timer for then.
func (c *coordinator) due(t *transaction, at time.Time) bool {
	if at.After(c.now.Clock) {
		c.timers.WakeBy(t, at)
		return false
	}
	return true
}

func (c *coordinator) tick() {
	transactions, sweep := c.timers.TakeDue(c.now.Clock)
	for _, t := range transactions {
		c.expireQueued(t)
		c.advance(t)
	}
	if sweep {
		c.sweep()
	}
}

// sweep forgets the IDs that have been idle for transactional.id.expiration.ms.
func (c *coordinator) sweep() {
	cutoff, expired := c.now.UnixMilli-c.view.Settings.TransactionalIDExpiration.Milliseconds(), 0
	for _, id := range c.ids() {
		t := c.transactions[id]
		if t.busy || t.state == nil || t.state.ongoing() || t.state.prepared() || t.state.updated > cutoff {
			continue
		}
		expired++
		if expired > maxExpiries {
			c.timers.NextSweep = c.now.Clock.Add(retryWait)
			return
		}
		c.write(t, nil)
	}
}
