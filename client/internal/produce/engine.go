// Package produce takes the producer's serialized records to the brokers. It has the accumulator, a sender
// for each broker, idempotence and transactions.
//
// One mutex guards all state. Encoding a record into its batch, under that mutex, is the only work done for
// each record. Waking, compressing, sending and reporting are done once for each batch.
//
//	Append -> partition's queue -> broker's sender -> connection -> handleAnswers -> reporter
//
// This package is the SDK's own and may change in any release.
package produce

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/troupe-mq/troupe/client/internal/cluster"
	"github.com/troupe-mq/troupe/client/internal/wakeup"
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
	// MaxInFlight is at most 5, since a broker recognizes a retry only among a producer's last 5 batches.
	MaxInFlight int
	// MaxAttempts is 0 for no limit.
	MaxAttempts int

	Linger, DeliveryTimeout, RequestTimeout time.Duration
	CreateTopics                            bool

	TransactionalID    string
	TransactionTimeout time.Duration

	Logger *slog.Logger
	// Report is called with the outcome of every batch, on one goroutine, in each partition's order. It must
	// not keep the entries.
	Report func(Outcome, []Entry)
}

// Entry is what the engine remembers of a record.
type Entry struct {
	Tag       any
	Timestamp int64
}

// Outcome is the result of a batch.
type Outcome struct {
	Topic     string
	Partition int32
	// BaseOffset and LogAppendTime are -1 when the broker gave none.
	BaseOffset, LogAppendTime int64
	Err                       error
}

type enginePhase uint8

const (
	engineRunning  enginePhase = iota
	engineDraining             // Close has begun, and no more records are accepted.
	engineStopped              // Every batch has been handed to the reporter.
)

// Engine is safe for concurrent use.
type Engine struct {
	config  Config
	cluster *cluster.Cluster
	// data carries Produce requests, and control carries the requests to coordinators.
	data, control *cluster.Pool
	// ctx ends when the engine stops working, and closing when it stops accepting.
	ctx, closing    context.Context
	stop, stopInput context.CancelFunc
	workers         sync.WaitGroup

	wakeMonitor, txnFailed, wakeRegistrar, wakeReporter wakeup.Signal
	// reported is closed when the reporter has ended.
	reported chan struct{}
	// txnLock is held throughout each transactional call.
	txnLock chan struct{}

	mu      sync.Mutex
	phase   enginePhase
	topics  map[string]*topic
	senders map[int32]*sender
	// used is the memory charged to batches that the reporter has yet to take.
	used int
	// memoryFreed is closed when memory is freed. It is nil while no Append is waiting.
	memoryFreed chan struct{}
	// serial numbers the batches, and live counts those not yet reported.
	serial     uint64
	live       int
	flushes    []*flush
	finished   []*producerBatch
	producerID producerID
	txn        transaction
}

// New starts an engine, which must be closed.
func New(c *cluster.Cluster, config Config) *Engine {
	e := &Engine{
		config: config, cluster: c, data: c.NewPool(), control: c.NewPool(),
		wakeMonitor: wakeup.New(), txnFailed: wakeup.New(), wakeRegistrar: wakeup.New(), wakeReporter: wakeup.New(),
		reported: make(chan struct{}), txnLock: make(chan struct{}, 1),
		topics: map[string]*topic{}, senders: map[int32]*sender{}, producerID: noProducerID,
	}
	e.ctx, e.stop = context.WithCancel(c.Context())
	e.closing, e.stopInput = context.WithCancel(e.ctx)
	e.workers.Go(e.monitor)
	e.workers.Go(e.register)
	go e.report()
	return e
}

// flush waits for the batches up to a serial number.
type flush struct {
	upTo uint64
	left int
	done chan struct{}
}

// Flush sends the lingering batches at once, and waits until every record appended so far has been reported.
func (e *Engine) Flush(ctx context.Context) error {
	e.mu.Lock()
	if e.live == 0 {
		e.mu.Unlock()
		return nil
	}
	f := &flush{e.serial, e.live, make(chan struct{})}
	e.flushes = append(e.flushes, f)
	e.endLinger()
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

// endLinger makes every batch due now.
func (e *Engine) endLinger() {
	for _, s := range e.senders {
		for _, p := range s.active {
			if n := len(p.queue); n > 0 {
				p.queue[n-1].due = time.Time{}
			}
		}
		s.wake.Raise()
	}
}

// reportGrace is how long Close waits for Report once all else has stopped.
const reportGrace = 2 * time.Second

// Close delivers what it can until ctx ends, and fails the rest. It aborts an open transaction.
func (e *Engine) Close(ctx context.Context) error {
	e.mu.Lock()
	e.phase = engineDraining
	e.mu.Unlock()
	e.stopInput()
	var err error
	if e.transactional() {
		err = e.abortOnClose(ctx)
	} else {
		// The timeout keeps a stuck callback from holding up the flush for ever.
		ctx, cancel := context.WithTimeout(ctx, e.config.DeliveryTimeout+reportGrace)
		defer cancel()
		err = e.Flush(ctx)
	}
	e.mu.Lock()
	e.stop() // under the lock, so that no sender starts from here on
	e.mu.Unlock()
	e.data.Close()
	e.control.Close()
	e.workers.Wait()

	e.mu.Lock()
	e.eachPartition(func(p *partition) { e.failIdle(p, cluster.ErrClosed) })
	e.phase = engineStopped
	e.mu.Unlock()
	e.wakeReporter.Raise()
	select {
	case <-e.reported:
		return err
	case <-time.After(reportGrace):
		return errors.Join(err, errors.New("a callback has not returned"))
	}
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
	var taken []*producerBatch
	for range e.wakeReporter {
		e.mu.Lock()
		taken, e.finished = e.finished, taken[:0]
		stopped := e.phase == engineStopped
		for _, b := range taken {
			e.used -= b.charge
		}
		e.notifyMemoryFreed()
		e.mu.Unlock()

		for _, b := range taken {
			putBuffer(b.builder.Bytes())
			e.config.Report(b.outcome, b.entries)
		}

		e.mu.Lock()
		for _, b := range taken {
			e.countReported(b)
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

func (e *Engine) countReported(b *producerBatch) {
	e.live--
	e.flushes = slices.DeleteFunc(e.flushes, func(f *flush) bool {
		if b.serial <= f.upTo {
			f.left--
		}
		if f.left == 0 {
			close(f.done)
		}
		return f.left == 0
	})
}

func (e *Engine) notifyMemoryFreed() {
	if e.memoryFreed != nil {
		close(e.memoryFreed)
		e.memoryFreed = nil
	}
}
