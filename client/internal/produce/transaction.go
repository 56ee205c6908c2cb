package produce

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/client/internal/cluster"
)

// The errors of transactions, which package client documents.
var (
	ErrAbortRequired    = errors.New("the transaction must be aborted")
	ErrFenced           = errors.New("another producer has taken the transactional ID")
	ErrTransactionState = errors.New("the call does not fit the transaction's state")
	ErrCommitInDoubt    = errors.New("the commit is in doubt: call Commit again")
)

// These are the last versions of each request under the protocol before KIP-890.
const (
	lastExplicitProduce      = 11
	lastExplicitOffsetCommit = 4
	lastExplicitEndTxn       = 4
)

type phase int

const (
	idle phase = iota
	open
	// flushing is the part of a commit that can still turn into an abort.
	flushing
	committing
	aborting
)

func (p phase) String() string {
	return [...]string{
		"no transaction is open", "a transaction is open", "the transaction is being committed",
		"a commit has begun and not ended", "an abort has begun and not ended",
	}[p]
}

type transaction struct {
	phase  phase
	number uint64
	// implicit is KIP-890's protocol: writing to a partition adds it to the
	// transaction, and every end raises the epoch.
	implicit bool
	// started means that the coordinator may know of the transaction, and adding
	// that AddPartitionsToTxn is in flight.
	started, adding bool
	// needsEpochBump means that the epoch must be bumped before the next transaction. A request was
	// abandoned, so its sequence numbers are in doubt and it may still arrive.
	needsEpochBump bool
	// failure wraps ErrAbortRequired, which an abort clears, or ErrFenced, which is permanent.
	failure error
}

func (e *Engine) transactional() bool { return e.config.TransactionalID != "" }

func (t *transaction) accepting() error {
	if t.failure == nil && t.phase != open {
		return t.stateError()
	}
	return t.failure
}

func (t *transaction) stateError() error { return fmt.Errorf("%w: %v", ErrTransactionState, t.phase) }

// failLocked makes the transaction impossible to commit, and returns the error to report for cause.
func (e *Engine) failLocked(cause error) error {
	err := cause
	switch {
	case errors.Is(cause, ErrAbortRequired), errors.Is(cause, ErrFenced):
	case errors.Is(cause, kerr.ProducerFenced):
		err = fmt.Errorf("%w: %w", ErrFenced, cause)
	default:
		err = fmt.Errorf("%w: %w", ErrAbortRequired, cause)
	}
	first := e.txn.failure == nil
	if first || errors.Is(err, ErrFenced) {
		e.txn.failure = err
	}
	if first {
		e.txnFailed.Raise()
		e.notifyMemoryFreed()
	}
	return err
}

// FailTransaction makes the open transaction impossible to commit, because a record could not be sent.
func (e *Engine) FailTransaction(cause error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.txn.phase == open {
		_ = e.failLocked(cause) // the caller reports the cause itself
	}
}

// failQueued fails the batches of a failed transaction. Those in flight fail when their responses come.
func (e *Engine) failQueued() {
	if e.txn.failure != nil {
		e.eachPartition(func(p *partition) { e.failIdle(p, e.txn.failure) })
	}
}

// exclusively runs one transactional call, for at most the delivery timeout.
func (e *Engine) exclusively(ctx context.Context, call func(context.Context, transaction) error) error {
	if !e.transactional() {
		return fmt.Errorf("%w: the producer has no TransactionalID", ErrTransactionState)
	}
	if e.ctx.Err() != nil {
		return cluster.ErrClosed
	}
	ctx, cancel := context.WithTimeout(ctx, e.config.DeliveryTimeout)
	defer cancel()
	defer context.AfterFunc(e.ctx, cancel)()
	select {
	case e.txnLock <- struct{}{}:
		defer func() { <-e.txnLock }()
	case <-ctx.Done():
		return ctx.Err()
	}
	t := e.update(func(*transaction) {})
	if errors.Is(t.failure, ErrFenced) {
		return t.failure
	}
	return call(ctx, t)
}

// update changes the transaction under the lock, and returns a copy of the result.
func (e *Engine) update(change func(*transaction)) transaction {
	e.mu.Lock()
	defer e.mu.Unlock()
	change(&e.txn)
	return e.txn
}

func (e *Engine) currentID() producerID {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.producerID
}

// Begin opens a transaction. The first one fences earlier producers with the same ID.
func (e *Engine) Begin(ctx context.Context) error {
	return e.exclusively(ctx, func(ctx context.Context, t transaction) (err error) {
		switch {
		case t.phase == aborting:
			err = e.abort(ctx)
		case t.phase != idle:
			err = t.stateError()
		case t.needsEpochBump || e.currentID() == noProducerID:
			err = e.initialize(ctx)
		}
		if err == nil {
			e.update(func(t *transaction) { t.phase, t.number, t.started = open, t.number+1, false })
		}
		return err
	})
}

// initialize gets a new epoch, which aborts whatever the old one left open.
func (e *Engine) initialize(ctx context.Context) error {
	id := e.currentID()
	request := kmsg.NewPtrInitProducerIDRequest()
	request.TransactionalID, request.TransactionTimeoutMillis = &e.config.TransactionalID, cluster.Millis(e.config.TransactionTimeout)
	request.ProducerID, request.ProducerEpoch = id.id, id.epoch
	err := e.cluster.Retry(ctx, func() error {
		conn, err := e.control.CoordinatorConn(ctx, cluster.Transaction, e.config.TransactionalID)
		if err != nil {
			return err
		}
		if err := ask(ctx, e, request, e.setProducerID); err != nil {
			return err
		}
		e.update(func(t *transaction) { t.implicit = conn.Feature("transaction.version") >= 2 })
		return nil
	})
	if cluster.IsAny(err, kerr.ProducerFenced, kerr.InvalidProducerEpoch) {
		return e.fail(fmt.Errorf("%w: %w", ErrFenced, err))
	}
	if err != nil {
		return fmt.Errorf("taking the transactional ID %q: %w", e.config.TransactionalID, err)
	}
	e.update(func(t *transaction) { t.needsEpochBump = false })
	return nil
}

func (e *Engine) fail(cause error) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.failLocked(cause)
}

// Commit delivers the transaction's records and makes them visible.
func (e *Engine) Commit(ctx context.Context) error {
	return e.exclusively(ctx, func(ctx context.Context, t transaction) error {
		if t.phase == open {
			e.update(func(t *transaction) { t.phase = flushing })
			err := e.Flush(ctx)
			t = e.update(func(t *transaction) {
				if err != nil {
					_ = e.failLocked(err) // the first failure is the one to report
				}
				t.phase = committing
				if t.failure != nil {
					t.phase = open
				}
			})
			if t.failure != nil {
				return t.failure
			}
		}
		if t.phase != committing {
			return t.stateError()
		}
		var refusal *kerr.Error
		switch err := e.end(ctx, t, true); {
		case err == nil:
			e.update(func(t *transaction) { t.phase = idle })
			return nil
		case errors.As(err, &refusal) && ctx.Err() == nil && refusal != kerr.UnknownServerError:
			e.update(func(t *transaction) { t.phase = open })
			return e.fail(err)
		default:
			return fmt.Errorf("%w: %w", ErrCommitInDoubt, err)
		}
	})
}

// Abort drops the transaction. With none open it does nothing.
func (e *Engine) Abort(ctx context.Context) error {
	return e.exclusively(ctx, func(ctx context.Context, t transaction) error {
		switch t.phase {
		case idle:
			return nil
		case committing:
			return ErrCommitInDoubt
		default:
			return e.abort(ctx)
		}
	})
}

var errAborted = errors.New("it was given up")

func (e *Engine) abort(ctx context.Context) error {
	e.update(func(t *transaction) {
		t.phase = aborting
		_ = e.failLocked(errAborted) // reported with each record that has not been sent
		e.failQueued()
	})
	if err := e.Flush(ctx); err != nil {
		return err
	}
	t := e.update(func(t *transaction) { t.needsEpochBump = t.needsEpochBump || t.adding })
	err := e.end(ctx, t, false)
	var refusal *kerr.Error
	if err != nil && (ctx.Err() != nil || !errors.As(err, &refusal)) {
		return err
	}
	// A refusal means that the coordinator timed the transaction out, or has a newer producer. InitProducerID
	// shows which.
	if err != nil || t.needsEpochBump && (!t.implicit || !t.started) {
		if err := e.initialize(ctx); err != nil {
			return err
		}
	}
	t = e.update(func(t *transaction) {
		t.phase, t.needsEpochBump = idle, false
		if !errors.Is(t.failure, ErrFenced) {
			t.failure = nil
		}
	})
	return t.failure
}

func (e *Engine) end(ctx context.Context, t transaction, commit bool) error {
	if !t.started {
		return nil
	}
	id := e.currentID()
	request := kmsg.NewPtrEndTxnRequest()
	request.TransactionalID, request.ProducerID, request.ProducerEpoch, request.Commit = e.config.TransactionalID, id.id, id.epoch, commit
	versioned := &cluster.WithOptions{Request: request, Max: lastExplicitEndTxn}
	if t.implicit {
		versioned.Min, versioned.Max = lastExplicitEndTxn+1, 0
	}
	return e.cluster.Retry(ctx, func() error {
		return ask(ctx, e, versioned, func(r *kmsg.EndTxnResponse) error {
			if !t.implicit {
				return cluster.Err(r.ErrorCode, nil)
			}
			return e.setProducerID(&kmsg.InitProducerIDResponse{ErrorCode: r.ErrorCode, ProducerID: r.ProducerID, ProducerEpoch: r.ProducerEpoch})
		})
	})
}

// abortOnClose aborts an open transaction, so that readers need not wait for it to time out.
func (e *Engine) abortOnClose(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, e.config.RequestTimeout)
	defer cancel()
	if t := e.update(func(*transaction) {}); t.phase == idle || errors.Is(t.failure, ErrFenced) {
		return nil
	}
	return e.Abort(ctx)
}
