// Package produce is the producer from serialized records on: the accumulator, a
// sender for each broker, idempotence and transactions.
//
// One mutex guards all state. A record is encoded into its batch under it, and nothing
// else happens per record: waking, compressing, sending and reporting are per batch.
//
//	Append -> partition's queue -> broker's sender -> connection -> settle -> reporter
//
// This package is the SDK's own and may change in any release.
package produce

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/troupe-mq/troupe/client/internal/cluster"
	"github.com/troupe-mq/troupe/messages/batch"
)

// ErrDeliveryTimeout means that a batch was not acknowledged in time.
var ErrDeliveryTimeout = errors.New("the delivery timeout has passed")

// Config has no defaults.
type Config struct {
	Acks       int16
	Idempotent bool
	Codec      batch.Codec

	BatchBytes, BufferBytes, MaxRecordBytes int
	// MaxInFlight is at most 5, the number of batches by which a broker knows a retry.
	MaxInFlight int
	// MaxAttempts is 0 for no limit.
	MaxAttempts int

	Linger, DeliveryTimeout, RequestTimeout time.Duration
	CreateTopics                            bool

	TransactionalID    string
	TransactionTimeout time.Duration

	Logger *slog.Logger
	// Report is told the fate of every batch, on one goroutine, in each partition's order.
	// It must not keep the entries.
	Report func(Outcome, []Entry)
}

// Entry is what the engine remembers of a record.
type Entry struct {
	Tag       any
	Timestamp int64
}

// Outcome is the fate of a batch.
type Outcome struct {
	Topic     string
	Partition int32
	// BaseOffset and LogAppendTime are -1 when the broker gave none.
	BaseOffset, LogAppendTime int64
	Err                       error
}

// Engine is safe for concurrent use.
type Engine struct {
	config  Config
	cluster *cluster.Cluster
	// data carries Produce, and control what goes to coordinators.
	data, control *cluster.Pool
	// ctx ends when the engine stops working, and closing when it stops accepting.
	ctx, closing    context.Context
	stop, stopInput context.CancelFunc
	workers         sync.WaitGroup

	wakeWatcher, wakeSweeper, wakeEnroller, wakeReporter signal
	// reported is closed when the reporter has ended.
	reported chan struct{}
	// txnTurn is held through each transactional call.
	txnTurn chan struct{}

	mu      sync.Mutex
	closed  bool
	stopped bool
	topics  map[string]*topic
	senders map[int32]*sender
	// used is the memory charged to batches that the reporter has yet to take.
	used int
	// room is closed when memory is freed. It is nil while nobody waits for that.
	room chan struct{}
	// serial numbers the batches, and live counts those not yet reported.
	serial   uint64
	live     int
	flushes  []*flush
	finished []*pending
	identity identity
	txn      transaction
}

// signal wakes a goroutine. Signals that it has not yet seen merge into one.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// New starts an engine, which must be closed.
func New(c *cluster.Cluster, config Config) *Engine {
	e := &Engine{
		config: config, cluster: c, data: c.NewPool(), control: c.NewPool(),
		wakeWatcher: newSignal(), wakeSweeper: newSignal(), wakeEnroller: newSignal(), wakeReporter: newSignal(),
		reported: make(chan struct{}), txnTurn: make(chan struct{}, 1),
		topics: map[string]*topic{}, senders: map[int32]*sender{}, identity: noIdentity,
	}
	e.ctx, e.stop = context.WithCancel(c.Context())
	e.closing, e.stopInput = context.WithCancel(e.ctx)
	e.workers.Go(e.watch)
	e.workers.Go(e.enrol)
	go e.report()
	return e
}

// flush waits for the batches up to a serial number.
type flush struct {
	upTo uint64
	left int
	done chan struct{}
}

// Flush sends what lingers, and waits until every record appended so far has been reported.
func (e *Engine) Flush(ctx context.Context) error {
	e.mu.Lock()
	if e.live == 0 {
		e.mu.Unlock()
		return nil
	}
	f := &flush{e.serial, e.live, make(chan struct{})}
	e.flushes = append(e.flushes, f)
	e.hurry()
	e.mu.Unlock()
	select {
	case <-f.done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-e.ctx.Done():
		select {
		case <-f.done:
			return nil
		default:
			return cluster.ErrClosed
		}
	}
}

// hurry ends the lingering of every batch.
func (e *Engine) hurry() {
	for _, s := range e.senders {
		for _, p := range s.active {
			if n := len(p.queue); n > 0 {
				p.queue[n-1].due = time.Time{}
			}
		}
		s.wake.raise()
	}
}

// reportGrace is how long Close waits for Report once all else has stopped.
const reportGrace = 2 * time.Second

// Close delivers what it can until ctx ends, and fails the rest. It aborts an open transaction.
func (e *Engine) Close(ctx context.Context) error {
	e.mu.Lock()
	e.closed = true
	e.mu.Unlock()
	e.stopInput()
	var err error
	if e.transactional() {
		err = e.abandon(ctx)
	} else {
		err = e.drain(ctx)
	}
	e.mu.Lock()
	e.stop() // under the lock, so that no sender starts from here on
	e.mu.Unlock()
	e.data.Close()
	e.control.Close()
	e.workers.Wait()

	e.mu.Lock()
	e.eachPartition(func(p *partition) { e.failIdle(p, cluster.ErrClosed) })
	e.stopped = true
	e.mu.Unlock()
	e.wakeReporter.raise()
	select {
	case <-e.reported:
		return err
	case <-time.After(reportGrace):
		return errors.Join(err, errors.New("a callback has not returned"))
	}
}

// drain is a Flush that a stuck callback cannot hold up for ever.
func (e *Engine) drain(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, e.config.DeliveryTimeout+reportGrace)
	defer cancel()
	return e.Flush(ctx)
}

func (e *Engine) eachPartition(visit func(*partition)) {
	for _, t := range e.topics {
		for _, p := range t.partitions {
			visit(p)
		}
	}
}

// report runs the application's callbacks, away from the lock and the connections.
func (e *Engine) report() {
	defer close(e.reported)
	var taken []*pending
	for range e.wakeReporter {
		e.mu.Lock()
		taken, e.finished = e.finished, taken[:0]
		stopped := e.stopped
		for _, b := range taken {
			e.used -= b.charge
		}
		e.offerRoom()
		e.mu.Unlock()

		for _, b := range taken {
			putBuffer(b.draft.Bytes())
			e.config.Report(b.outcome, b.entries)
		}

		e.mu.Lock()
		for _, b := range taken {
			e.retire(b)
		}
		e.mu.Unlock()
		for i, b := range taken {
			b.recycle()
			taken[i] = nil
		}
		if stopped {
			return
		}
	}
}

func (e *Engine) retire(b *pending) {
	e.live--
	waiting := e.flushes[:0]
	for _, f := range e.flushes {
		if b.serial <= f.upTo {
			f.left--
		}
		if f.left == 0 {
			close(f.done)
		} else {
			waiting = append(waiting, f)
		}
	}
	e.flushes = waiting
}

func (e *Engine) offerRoom() {
	if e.room != nil {
		close(e.room)
		e.room = nil
	}
}
