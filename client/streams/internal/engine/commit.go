package engine

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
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
	// maxSetbacks is how many rollbacks in a row, rebalances and outages aside, show that the next would come too.
	maxSetbacks = 8
)

// commit makes the work of all running tasks last. After an error, they must be rolled back.
func (r *runner) commit() error {
	defer func() {
		r.commitDue.Store(false)
		r.commitTimer.Reset(r.CommitInterval)
	}()
	running := slices.DeleteFunc(slices.Clone(r.jobs), func(j *job) bool { return j.task == nil })
	refresh := time.Since(r.refreshed) > refreshInterval
	// Every task's offsets are sent, moved or not. They are what lets the group refuse a
	// copy that has lost the task, and what makes its next owner wait for the outcome.
	offsets, needed := map[fetch.Partition]int64{}, refresh
	for _, j := range running {
		j.task.announce()
		if j.task.failure != nil {
			return j.task.failure
		}
		for _, p := range j.pipes {
			if p != nil {
				offsets[p.name] = p.position()
				needed = needed || p.position() != p.committed
			}
		}
		for _, n := range j.stage.stores {
			needed = needed || j.task.Store(n).Changed()
		}
	}
	if len(running) == 0 || !needed && !r.writer.used {
		return nil
	}
	if err := r.write(running, offsets); err != nil {
		return err
	}
	r.writer.used, r.setbacks = false, 0
	if err := r.shelve(running, refresh); err != nil {
		return err
	}
	r.Cache.Trim()
	for _, j := range running {
		for i, p := range j.pipes {
			if p == nil {
				continue
			}
			if offsets[p.name] > max(p.committed, 0) && j.stage.sources[i].reads.Internal {
				r.purger.offer(client.TopicPartition(p.name), offsets[p.name])
			}
			p.committed = offsets[p.name]
		}
	}
	r.app.note(func(s *Stats) {
		s.Processed, s.Late, s.NullKeys, s.Bad = s.Processed+r.Counts.Processed, s.Late+r.Counts.Late, s.NullKeys+r.Counts.NullKeys, s.Bad+r.Counts.Bad
	})
	r.Counts = Counts{}
	return nil
}

// write is the brokers' part of a commit. Without a transaction the order is what loses
// nothing: results, then the state that remembers having sent them, then offsets. What a
// store passes to another is a result too, so each task's stores go from its last to its first.
func (r *runner) write(running []*job, offsets map[fetch.Partition]int64) error {
	w, term := r.writer, r.member.Term()
	if term.Over() {
		return writing(member.ErrEvicted)
	}
	if err := w.begin(); err != nil {
		return err
	}
	most := 0
	for _, j := range running {
		most = max(most, len(j.logs))
	}
	for i := most - 1; i >= 0; i-- {
		if !w.transactional() {
			if err := w.flush(); err != nil {
				return err
			}
		}
		for _, j := range running {
			if i >= len(j.logs) {
				continue
			}
			if err := j.task.Store(j.stage.stores[i]).Log(w.logTo(j.logs[i])); err != nil {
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
		return writing(r.member.Commit(r.ctx, term, commits))
	}
	next := map[client.TopicPartition]client.Offset{}
	for p, offset := range offsets {
		next[client.TopicPartition(p)] = client.Offset{Next: offset}
	}
	standing := r.member.Standing()
	membership := client.Membership{Group: r.Name, MemberID: standing.ID, InstanceID: r.InstanceID, Generation: standing.Generation}
	if err := w.producer.SendOffsets(r.ctx, membership, next); err != nil {
		return writing(err)
	}
	return writing(w.producer.Commit(r.ctx))
}

func (r *runner) shelve(running []*job, refresh bool) error {
	r.app.Directory.mu.Lock()
	defer r.app.Directory.mu.Unlock()
	now := time.Now()
	for _, j := range running {
		for i, n := range j.stage.stores {
			if l, store := j.logs[i], j.task.Store(n); refresh || store.Changed() {
				l.checkpoint.Offset, l.checkpoint.Time = max(l.checkpoint.Offset, l.written.Load()), now
				if err := store.Shelve(l.checkpoint); err != nil {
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

// recover goes back to the last commit, or gives an error if that would not help.
func (r *runner) recover(ctx context.Context, cause error) error {
	if _, curable := errors.AsType[writeError](cause); !curable || isAny(cause, incurable) {
		return cause
	}
	if !outdated(cause) {
		if !isAny(cause, unanswered) || errors.Is(cause, kerr.UnknownTopicOrPartition) {
			r.setbacks++
		}
		if r.setbacks == maxSetbacks || ctx.Err() != nil {
			return fmt.Errorf("the work since the last commit is left to be done again: %w", cause)
		}
	}
	r.Logger.Warn("the application goes back to its last commit", "error", cause)
	err := r.rollBack()
	_ = cluster.Sleep(ctx, r.cluster.Backoff(r.setbacks)) // the loop notices that ctx has ended
	return err
}

// rollBack starts every task again from what the brokers hold. It need not know how the
// last commit ended: if it went through, restoring brings the shelves up to it.
func (r *runner) rollBack() error {
	former := slices.Clone(r.jobs)
	r.writer.discard()
	r.dropJobs(func(*job) bool { return true })
	r.Counts = Counts{}
	r.app.note(func(s *Stats) { s.Rollbacks++ })
	return r.addJobs(former)
}

var (
	incurable = []error{
		client.ErrClosed, client.ErrUnsupported, kerr.MessageTooLarge, kerr.RecordListTooLarge, kerr.InvalidRecord, kerr.InvalidTimestamp,
		kerr.InvalidTransactionTimeout, kerr.TopicAuthorizationFailed, kerr.GroupAuthorizationFailed,
		kerr.TransactionalIDAuthorizationFailed, kerr.ClusterAuthorizationFailed,
	}
	// unanswered is how an outage shows, once the SDK has tried for its DeliveryTimeout.
	unanswered = []error{client.ErrDeliveryTimeout, context.DeadlineExceeded}
	movedOn    = []error{member.ErrEvicted, kerr.IllegalGeneration, kerr.UnknownMemberID, kerr.RebalanceInProgress, kerr.FencedInstanceID}
)

// outdated reports whether the group refused a commit because it has moved on.
func outdated(err error) bool { return isAny(err, movedOn) }

func isAny(err error, targets []error) bool {
	return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
}

// purger has the commits in repartition topics, before which no record is needed again.
type purger struct {
	mu      sync.Mutex
	commits map[client.TopicPartition]int64
}

func (p *purger) offer(partition client.TopicPartition, offset int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.commits == nil {
		p.commits = map[client.TopicPartition]int64{}
	}
	p.commits[partition] = max(p.commits[partition], offset)
}

func (r *runner) purgeRegularly() {
	for cluster.Sleep(r.ctx, purgeInterval) == nil {
		r.purge()
	}
}

func (r *runner) purge() {
	r.purger.mu.Lock()
	commits := maps.Clone(r.purger.commits)
	r.purger.mu.Unlock()
	for partition, offset := range commits {
		ctx, cancel := context.WithTimeout(r.ctx, abortPatience)
		err := r.admin.DeleteRecords(ctx, partition, offset)
		cancel()
		if err != nil {
			r.Logger.Warn("a repartition topic keeps records that have been processed", "error", err)
			return
		}
		r.purger.mu.Lock()
		if r.purger.commits[partition] == offset {
			delete(r.purger.commits, partition)
		}
		r.purger.mu.Unlock()
	}
}
