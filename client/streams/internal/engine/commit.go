package engine

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/client/internal/cluster"
	"github.com/troupe-mq/troupe/client/internal/fetch"
	"github.com/troupe-mq/troupe/client/internal/member"
)

const (
	// refreshInterval is how often even an idle application commits, which renews its checkpoints.
	refreshInterval = time.Hour
	purgeInterval   = 30 * time.Second
	// maxRollbacks is how many rollbacks in a row make Run give up. Those due to rebalances or outages do not
	// count.
	maxRollbacks = 8
)

// commit makes the work of all running tasks durable. After an error, they must be rolled back.
func (r *runner) commit() error {
	defer func() {
		r.commitDue.Store(false)
		r.commitTimer.Reset(r.CommitInterval)
	}()
	running := r.runningTasks()
	refresh := time.Since(r.refreshed) > refreshInterval
	// Every task's offsets are sent, even if unchanged. They let the group refuse a copy that has lost the
	// task, and make the task's next owner wait for the transaction to end.
	offsets, needed := map[fetch.Partition]int64{}, refresh
	for _, a := range running {
		a.task.forwardChanges()
		if a.task.failure != nil {
			return a.task.failure
		}
		for _, p := range a.queues {
			if p != nil {
				offsets[p.name] = p.position()
				needed = needed || p.position() != p.committed
			}
		}
		for _, n := range a.subtopology.stores {
			needed = needed || a.task.Store(n).Changed()
		}
	}
	if len(running) == 0 || !needed && !r.writer.used {
		return nil
	}
	if err := r.write(running, offsets); err != nil {
		return err
	}
	r.writer.used, r.rollbacks = false, 0
	if err := r.commitStores(running, refresh); err != nil {
		return err
	}
	r.Cache.Trim()
	for _, a := range running {
		for i, p := range a.queues {
			if p == nil {
				continue
			}
			if offsets[p.name] > max(p.committed, 0) && a.subtopology.sources[i].reads.Internal {
				r.purgeable.Store(client.TopicPartition(p.name), offsets[p.name])
			}
			p.committed = offsets[p.name]
		}
	}
	r.app.updateStats(func(s *Stats) {
		s.Processed, s.Late, s.NullKeys, s.Bad = s.Processed+r.Counts.Processed, s.Late+r.Counts.Late, s.NullKeys+r.Counts.NullKeys, s.Bad+r.Counts.Bad
	})
	r.Counts = Counts{}
	return nil
}

// write sends a commit to the brokers. Without a transaction, the order prevents loss: first the results,
// then the state that records having sent them, then the offsets. What one store passes to another is a
// result too, so each task's stores are written from its last to its first.
func (r *runner) write(running []*assignedTask, offsets map[fetch.Partition]int64) error {
	w, session := r.writer, r.member.Session()
	if session.Over() {
		return asWriteError(member.ErrEvicted)
	}
	if err := w.begin(); err != nil {
		return err
	}
	most := 0
	for _, a := range running {
		most = max(most, len(a.logs))
	}
	for i := most - 1; i >= 0; i-- {
		if !w.transactional() {
			if err := w.flush(); err != nil {
				return err
			}
		}
		for _, a := range running {
			if i >= len(a.logs) {
				continue
			}
			if err := a.task.Store(a.subtopology.stores[i]).Log(w.logTo(a.logs[i])); err != nil {
				return err
			}
		}
	}
	if err := w.flush(); err != nil {
		return err
	}
	if !w.transactional() {
		commits := map[fetch.Partition]member.Commit{}
		for p, offset := range offsets {
			commits[p] = member.Commit{Position: startAt(offset).Position}
		}
		return asWriteError(r.member.Commit(r.ctx, session, commits))
	}
	next := map[client.TopicPartition]client.Offset{}
	for p, offset := range offsets {
		next[client.TopicPartition(p)] = client.Offset{Next: offset}
	}
	identity := r.member.Identity()
	membership := client.Membership{Group: r.Name, MemberID: identity.ID, InstanceID: r.InstanceID, Generation: identity.Generation}
	if err := w.producer.SendOffsets(r.ctx, membership, next); err != nil {
		return asWriteError(err)
	}
	return asWriteError(w.producer.Commit(r.ctx))
}

func (r *runner) commitStores(running []*assignedTask, refresh bool) error {
	r.app.Directory.mu.Lock()
	defer r.app.Directory.mu.Unlock()
	now := time.Now()
	for _, a := range running {
		for i, n := range a.subtopology.stores {
			if l, store := a.logs[i], a.task.Store(n); refresh || store.Changed() {
				l.checkpoint.Offset, l.checkpoint.Time = max(l.checkpoint.Offset, l.written.Load()), now
				if err := store.Commit(l.checkpoint); err != nil {
					return err
				}
			}
		}
	}
	if refresh {
		r.refreshed = now
	}
	return nil
}

// recover rolls back to the last commit, or returns an error if that would not help.
func (r *runner) recover(ctx context.Context, cause error) error {
	if _, recoverable := errors.AsType[writeError](cause); !recoverable || cluster.IsAny(cause, fatalErrors...) {
		return cause
	}
	if !causedByRebalance(cause) {
		// A timeout is how an outage shows, and an outage is waited out however long it lasts.
		if !cluster.IsAny(cause, client.ErrDeliveryTimeout, context.DeadlineExceeded) || errors.Is(cause, kerr.UnknownTopicOrPartition) {
			r.rollbacks++
		}
		if r.rollbacks == maxRollbacks || ctx.Err() != nil {
			return fmt.Errorf("the work since the last commit is left to be done again: %w", cause)
		}
	}
	r.Logger.Warn("the application goes back to its last commit", "error", cause)
	err := r.rollBack()
	_ = cluster.Sleep(ctx, r.cluster.Backoff(r.rollbacks)) // the loop notices that ctx has ended
	return err
}

// rollBack restarts every task from what the brokers hold. It need not know whether the last commit
// succeeded: if it did, restoring brings the stores up to date with it.
func (r *runner) rollBack() error {
	former := slices.Clone(r.tasks)
	r.writer.discard()
	r.dropTasks(func(*assignedTask) bool { return true })
	r.Counts = Counts{}
	r.app.updateStats(func(s *Stats) { s.Rollbacks++ })
	return r.addTasks(former)
}

// fatalErrors would come again after a rollback.
var fatalErrors = []error{
	client.ErrClosed, client.ErrUnsupported, kerr.MessageTooLarge, kerr.RecordListTooLarge, kerr.InvalidRecord, kerr.InvalidTimestamp,
	kerr.InvalidTransactionTimeout, kerr.TopicAuthorizationFailed, kerr.GroupAuthorizationFailed,
	kerr.TransactionalIDAuthorizationFailed, kerr.ClusterAuthorizationFailed,
}

// causedByRebalance reports whether the group refused a commit because this copy's generation is out of date.
func causedByRebalance(err error) bool {
	return cluster.IsAny(err, member.ErrEvicted, kerr.IllegalGeneration, kerr.UnknownMemberID, kerr.RebalanceInProgress, kerr.FencedInstanceID)
}

func (r *runner) purgeRegularly() {
	for cluster.Sleep(r.ctx, purgeInterval) == nil {
		r.purge()
	}
}

// purge deletes the records of repartition topics that have been processed and committed.
func (r *runner) purge() {
	for partition, offset := range r.purgeable.Range {
		ctx, cancel := context.WithTimeout(r.ctx, abortTimeout)
		err := r.admin.DeleteRecords(ctx, partition.(client.TopicPartition), offset.(int64))
		cancel()
		if err != nil {
			r.Logger.Warn("a repartition topic keeps records that have been processed", "error", err)
			return
		}
		r.purgeable.CompareAndDelete(partition, offset)
	}
}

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
