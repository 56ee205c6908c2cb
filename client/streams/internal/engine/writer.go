package engine

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"sync/atomic"
	"time"

	"github.com/troupe-mq/troupe/client"
)

const (
	bufferBytes = 8 << 20
	// abortTimeout is how long a discarded producer may take to abort.
	abortTimeout = 5 * time.Second
)

// writeError is a failure to write or to commit, from which a rollback may recover.
type writeError struct{ error }

func (e writeError) Unwrap() error { return e.error }

func asWriteError(err error) error {
	if err == nil {
		return nil
	}
	return writeError{err}
}

// writer is an application's producer. After any failure it is discarded and opened again.
type writer struct {
	ctx      context.Context
	client   *client.Client
	config   client.ProducerConfig[[]byte, []byte]
	producer *client.Producer[[]byte, []byte]
	// used says that something was sent since the last commit. With transactions, one is then open.
	used bool
	// failed has the first failure of a changelog record of this producer.
	failed *atomic.Pointer[error]
}

func newWriter(ctx context.Context, c *client.Client, config Config) *writer {
	w := &writer{ctx: ctx, client: c, config: client.ProducerConfig[[]byte, []byte]{BufferBytes: bufferBytes, Compression: config.Compression}}
	if config.ExactlyOnce {
		// The group fences a copy that has lost its tasks, so any transactional ID will do. A stable one lets
		// a restarted copy abort at once the transaction that it left open.
		w.config.TransactionalID = config.Name + "-" + cmp.Or(config.InstanceID, rand.Text())
		w.config.TransactionTimeout = config.TransactionTimeout
	}
	return w
}

func (w *writer) transactional() bool { return w.config.TransactionalID != "" }

// open creates a producer if there is none. An empty transaction then ends the one that the last producer
// left open.
func (w *writer) open() (err error) {
	if w.producer != nil {
		return nil
	}
	if w.producer, err = client.NewProducer(w.client, w.config); err != nil {
		return err
	}
	w.failed = new(atomic.Pointer[error])
	if w.transactional() {
		return asWriteError(w.producer.Transact(w.ctx, func(context.Context) error { return nil }))
	}
	return nil
}

func (w *writer) discard() {
	if w.producer == nil {
		return
	}
	ctx, cancel := context.WithTimeout(w.ctx, abortTimeout)
	defer cancel()
	// Nothing that it holds has committed, and the next producer or the timeout aborts what it leaves.
	_ = w.producer.Close(ctx)
	w.producer, w.used = nil, false
}

func (w *writer) begin() error {
	if w.used {
		return nil
	}
	w.used = true
	if w.transactional() {
		return asWriteError(w.producer.Begin(w.ctx))
	}
	return nil
}

func (w *writer) send(r *Record) error {
	if err := w.begin(); err != nil {
		return err
	}
	return asWriteError(w.producer.SendFunc(w.ctx, client.Record[[]byte, []byte]{
		Topic: r.Topic, Key: r.Key, Value: r.Value, Headers: r.Headers, Timestamp: time.UnixMilli(r.Timestamp),
	}, nil))
}

// logTo returns the function that writes to a changelog.
func (w *writer) logTo(l *loggedStore) func(key, value []byte) error {
	failed, now := w.failed, time.Now()
	done := func(result client.Result, err error) {
		if err != nil {
			failed.CompareAndSwap(nil, new(err))
		} else if result.Offset >= 0 {
			l.written.Store(result.Offset + 1)
		}
	}
	return func(key, value []byte) error {
		return asWriteError(w.producer.SendFunc(w.ctx, client.Record[[]byte, []byte]{
			Topic: l.name.Topic, Partition: &l.name.Partition, Key: key, Value: value, Timestamp: now,
		}, done))
	}
}

func (w *writer) flush() error {
	err := w.producer.Flush(w.ctx)
	if failure := w.failed.Load(); failure != nil {
		err = errors.Join(err, *failure)
	}
	return asWriteError(err)
}
