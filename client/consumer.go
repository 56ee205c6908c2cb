package client

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/client/internal/fetch"
	"github.com/troupe-mq/troupe/client/internal/member"
)

// Consumer reads topics as a member of a group, which assigns it some of their partitions. It joins at the
// first Poll, and its assignment changes only inside Poll. It is safe for concurrent use.
type Consumer[K, V any] struct {
	*poller[K, V]
	config ConsumerConfig[K, V]
	member *member.Member

	automatic atomic.Bool
	// commitTimer sets commitDue.
	commitTimer *time.Timer
	commitDue   atomic.Bool
	// committing is held from choosing offsets until they are stored. That keeps commits in order, and keeps
	// a partition from being released while a commit for it is in flight.
	committing chan struct{}
	background sync.WaitGroup

	mu sync.Mutex
	// committed is what the group is known to hold, for partitions that are assigned.
	committed map[TopicPartition]int64
}

// NewConsumer checks config and returns a consumer. It does no I/O.
func NewConsumer[K, V any](c *Client, config ConsumerConfig[K, V]) (*Consumer[K, V], error) {
	config, configErr := config.withDefaults()
	in, settings, err := newPoller(c, ReaderConfig[K, V]{Key: config.Key, Value: config.Value, Reset: config.Reset, Fetch: config.Fetch})
	if err := errors.Join(configErr, err); err != nil {
		return nil, fmt.Errorf("consumer config: %w", err)
	}
	consumer := &Consumer[K, V]{poller: in, config: config, committing: make(chan struct{}, 1), committed: map[TopicPartition]int64{}}
	in.group = consumer
	consumer.automatic.Store(!config.ManualCommit)
	err = in.start(consumer, func() {
		consumer.member = member.New(member.Config{
			Cluster: c.cluster, Group: config.Group, InstanceID: config.InstanceID, Rack: c.config.Rack,
			Topics: config.Topics, Pattern: config.Pattern, PatternInterval: c.config.MetadataMaxAge, Assignor: assignors[config.Balancer],
			SessionTimeout: config.SessionTimeout, HeartbeatInterval: config.HeartbeatInterval, PollTimeout: config.PollTimeout,
			Wake: in.wake.Raise, Logger: c.log,
		})
		settings.Committed = consumer.member.Committed
		in.fetcher = fetch.New(settings)
		consumer.commitTimer = time.AfterFunc(config.CommitInterval, func() {
			consumer.commitDue.Store(true)
			in.wake.Raise()
		})
	})
	if err != nil {
		return nil, err
	}
	return consumer, nil
}

// Membership is what [Producer.SendOffsets] needs to commit for this consumer.
func (c *Consumer[K, V]) Membership() Membership {
	identity := c.member.Identity()
	return Membership{Group: c.config.Group, MemberID: identity.ID, InstanceID: c.config.InstanceID, Generation: identity.Generation}
}

// Close ends a Poll that is waiting, runs OnRevoked, commits unless commits are manual, leaves the group and
// closes the deserializers. Its commit leaves out the messages of the last Poll, since the application may be
// stopping because it failed on one. To include them, call [Consumer.Commit] first.
//
// It waits for brokers until ctx ends, and at most for the client's RequestTimeout. An error means that the last
// commit may not have been stored. The consumer is closed either way.
func (c *Consumer[K, V]) Close(ctx context.Context) error {
	return c.close(ctx, func(ctx context.Context, pollEnded bool) (err error) {
		if pollEnded {
			err = c.releaseAll(ctx)
		} else {
			err = fmt.Errorf("closing the consumer: a callback is still running: %w", ctx.Err())
		}
		c.stopWaiting()
		c.member.Close(ctx)
		c.commitTimer.Stop()
		return err
	})
}

// releaseAll gives up all partitions, after a last automatic commit.
func (c *Consumer[K, V]) releaseAll(ctx context.Context) error {
	c.member.Poll()
	if c.member.Session().Over() {
		c.notify(ctx, c.config.OnLost, c.fetcher.Assigned())
	} else {
		c.notify(ctx, c.config.OnRevoked, c.fetcher.Assigned())
	}
	// What a Poll left to commit in the background goes first.
	c.background.Wait()
	if !c.automatic.Load() || len(c.changed(c.processed())) == 0 {
		return nil
	}
	if err := ctx.Err(); err != nil {
		return fmt.Errorf("committing for group %q: %w", c.config.Group, err)
	}
	return c.commit(ctx, func() (map[TopicPartition]Offset, error) { return c.changed(c.processed()), nil })
}

// processed gives the positions from before the last Poll, except where the application has committed part of that Poll.
func (c *Consumer[K, V]) processed() map[TopicPartition]Offset {
	offsets, unprocessed := c.Positions(), c.fetcher.Unprocessed()
	c.mu.Lock()
	defer c.mu.Unlock()
	for name, first := range unprocessed {
		p := TopicPartition(name)
		if next := c.committed[p]; next > first.Offset && next <= offsets[p].Next {
			delete(offsets, p)
		} else {
			offsets[p] = offsetAt(first.Offset, first.Epoch)
		}
	}
	return offsets
}

func (c *Consumer[K, V]) polling() { c.member.Poll() }

func (c *Consumer[K, V]) beforeTake(ctx context.Context) (bool, error) {
	for {
		change, err := c.member.Take()
		switch {
		case errors.Is(err, kerr.FencedInstanceID):
			return false, fmt.Errorf("%w: %w", ErrReplaced, err)
		case err != nil:
			return false, err
		case change != nil:
			c.apply(ctx, change)
		case c.member.Session().Over(): // The member is about to report the partitions as lost.
			return false, nil
		default:
			if c.commitDue.Load() {
				c.commitInBackground()
			}
			return true, nil
		}
	}
}

// apply finishes in deferred calls, so that a callback's panic cannot stall the group.
func (c *Consumer[K, V]) apply(ctx context.Context, change *member.Change) {
	switch {
	case change.Lost:
		lost := c.fetcher.Assigned()
		defer c.release(change, lost)
		c.notify(ctx, c.config.OnLost, lost)
	case len(change.Revoke) > 0:
		defer c.release(change, change.Revoke)
		c.notify(ctx, c.config.OnRevoked, change.Revoke)
	default:
		defer change.Done()
		c.forgetCommits(convert[TopicPartition](change.Assign))
		c.fetcher.Assign(fetch.Start{Kind: fetch.AtCommit}, change.Assign...)
		c.notify(ctx, c.config.OnAssigned, change.Assign)
	}
}

func (c *Consumer[K, V]) notify(ctx context.Context, callback func(context.Context, []TopicPartition), partitions []fetch.Partition) {
	if callback == nil || len(partitions) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), c.config.PollTimeout)
	defer cancel()
	defer context.AfterFunc(c.closed, cancel)()
	callback(ctx, convert[TopicPartition](partitions))
}

// release stops reading partitions at once. The group is told after their last commit, which runs in the
// background.
func (c *Consumer[K, V]) release(change *member.Change, partitions []fetch.Partition) {
	session, last := c.member.Session(), map[TopicPartition]Offset{}
	if c.automatic.Load() && !change.Lost {
		positions := c.Positions()
		for _, p := range convert[TopicPartition](partitions) {
			if offset, known := positions[p]; known {
				last[p] = offset
			}
		}
	}
	c.fetcher.Unassign(partitions...)
	c.background.Go(func() {
		defer change.Done()
		if acquire(c.closed, c.committing) == nil {
			c.storeOrLog(session, c.changed(last))
			c.forgetCommits(convert[TopicPartition](partitions))
			<-c.committing
		}
	})
}

// commitInBackground runs inside a poll, when all that was handed out has been processed.
func (c *Consumer[K, V]) commitInBackground() {
	c.commitDue.Store(false)
	if !c.automatic.Load() {
		return
	}
	c.commitTimer.Reset(c.config.CommitInterval)
	select {
	case c.committing <- struct{}{}:
	default:
		return
	}
	session, offsets := c.member.Session(), c.changed(c.Positions())
	c.background.Go(func() {
		c.storeOrLog(session, offsets)
		<-c.committing
	})
}

func (c *Consumer[K, V]) storeOrLog(session *member.Session, offsets map[TopicPartition]Offset) {
	ctx, cancel := context.WithTimeout(c.closed, c.client.config.RequestTimeout)
	defer cancel()
	if err := c.store(ctx, session, offsets); err != nil {
		c.client.log.Warn("an automatic commit failed, so messages may be read again", "group", c.config.Group, "error", err)
	}
}

// Commit stores the consumer's position in each of its partitions, which covers every message that Poll has
// returned. It retries through failures and rebalances until ctx ends. If the group evicts the consumer, it
// returns [ErrEvicted].
func (c *Consumer[K, V]) Commit(ctx context.Context) error {
	return c.commit(ctx, func() (map[TopicPartition]Offset, error) { return c.changed(c.Positions()), nil })
}

// CommitOffsets is [Consumer.Commit] for chosen offsets, such as those of [Message.Next].
// If a partition is not the consumer's, it stores nothing and returns [ErrNotAssigned].
func (c *Consumer[K, V]) CommitOffsets(ctx context.Context, offsets map[TopicPartition]Offset) error {
	return c.commit(ctx, func() (map[TopicPartition]Offset, error) {
		for p, offset := range offsets {
			if err := errors.Join(c.fetcher.Check(fetch.Partition(p)), At(offset).check()); err != nil {
				return nil, err
			}
		}
		return offsets, nil
	})
}

func (c *Consumer[K, V]) commit(ctx context.Context, choose func() (map[TopicPartition]Offset, error)) error {
	if c.closed.Err() != nil {
		return ErrClosed
	}
	if err := acquire(ctx, c.committing); err != nil {
		return err
	}
	defer func() { <-c.committing }()
	// The session is read before the offsets. If it is a new one, the previous one's partitions are already
	// unassigned.
	session := c.member.Session()
	offsets, err := choose()
	if err == nil {
		err = c.store(ctx, session, offsets)
	}
	// A closed consumer has no positions, and committing none of them must not be reported as success.
	if c.closed.Err() != nil && (err == nil && len(offsets) == 0 || err != nil && ctx.Err() == nil) {
		return ErrClosed
	}
	return err
}

func (c *Consumer[K, V]) store(ctx context.Context, session *member.Session, offsets map[TopicPartition]Offset) error {
	if len(offsets) == 0 {
		return nil
	}
	commits := make(map[fetch.Partition]member.Commit, len(offsets))
	for p, offset := range offsets {
		commits[fetch.Partition(p)] = member.Commit{Position: At(offset).start.Position, Metadata: offset.Metadata}
	}
	err := c.member.Commit(ctx, session, commits)
	c.noteCommits(offsets, err == nil)
	if err != nil {
		return fmt.Errorf("committing for group %q: %w", c.config.Group, err)
	}
	return nil
}

// changed drops from offsets those that the group holds already.
func (c *Consumer[K, V]) changed(offsets map[TopicPartition]Offset) map[TopicPartition]Offset {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(offsets, func(p TopicPartition, offset Offset) bool {
		next, known := c.committed[p]
		return known && next == offset.Next
	})
	return offsets
}

// noteCommits records the outcome of a commit. One that failed may yet have been stored.
func (c *Consumer[K, V]) noteCommits(offsets map[TopicPartition]Offset, stored bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for p, offset := range offsets {
		c.committed[p] = offset.Next
		if !stored {
			delete(c.committed, p)
		}
	}
}

func (c *Consumer[K, V]) forgetCommits(partitions []TopicPartition) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, p := range partitions {
		delete(c.committed, p)
	}
}
