package client

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/client/internal/fetch"
	"github.com/troupe-mq/troupe/client/internal/member"
)

// Consumer reads its share of some topics, as a member of a group. It joins at the
// first Poll, and its share changes only inside Poll. It is safe for concurrent use.
type Consumer[K, V any] struct {
	*intake[K, V]
	config ConsumerConfig[K, V]
	member *member.Member

	automatic atomic.Bool
	// commitTimer sets commitDue.
	commitTimer *time.Timer
	commitDue   atomic.Bool
	// committing is held from choosing offsets until they are stored. So commits
	// keep their order, and no partition is given up while one of its is under way.
	committing chan struct{}
	background sync.WaitGroup

	mu sync.Mutex
	// committed is what the group is known to hold, for partitions that are assigned.
	committed map[TopicPartition]int64
}

// NewConsumer checks config and gives a consumer. It does no I/O.
func NewConsumer[K, V any](c *Client, config ConsumerConfig[K, V]) (*Consumer[K, V], error) {
	config, configErr := config.withDefaults()
	in, settings, err := newIntake(c, ReaderConfig[K, V]{Key: config.Key, Value: config.Value, Reset: config.Reset, Fetch: config.Fetch})
	if err := errors.Join(configErr, err); err != nil {
		return nil, fmt.Errorf("consumer config: %w", err)
	}
	consumer := &Consumer[K, V]{intake: in, config: config, committing: make(chan struct{}, 1), committed: map[TopicPartition]int64{}}
	in.group = consumer
	consumer.automatic.Store(!config.ManualCommit)
	err = in.start(consumer, func() {
		consumer.member = member.New(member.Config{
			Cluster: c.cluster, Group: config.Group, InstanceID: config.InstanceID, Rack: c.config.Rack,
			Topics: config.Topics, Pattern: config.Pattern, PatternInterval: c.config.MetadataMaxAge, Assignor: assignors[config.Balancer],
			SessionTimeout: config.SessionTimeout, HeartbeatInterval: config.HeartbeatInterval, PollTimeout: config.PollTimeout,
			Wake: in.wake, Logger: c.log,
		})
		settings.Committed = consumer.member.Committed
		in.fetcher = fetch.New(settings)
		consumer.commitTimer = time.AfterFunc(config.CommitInterval, func() {
			consumer.commitDue.Store(true)
			in.wake()
		})
	})
	if err != nil {
		return nil, err
	}
	return consumer, nil
}

// Membership is what [Producer.SendOffsets] needs to commit for this consumer.
func (c *Consumer[K, V]) Membership() Membership {
	standing := c.member.Standing()
	return Membership{Group: c.config.Group, MemberID: standing.ID, InstanceID: c.config.InstanceID, Generation: standing.Generation}
}

// Close ends a Poll that is waiting, runs OnRevoked, commits unless commits are
// manual, leaves the group and closes the deserializers. It waits for brokers until
// ctx ends, and at most for the client's RequestTimeout. An error means that the last
// commit may not have been stored. The consumer is closed either way.
func (c *Consumer[K, V]) Close(ctx context.Context) error {
	return c.close(ctx, func(ctx context.Context, alone bool) (err error) {
		if alone {
			err = c.resign(ctx)
		} else {
			err = fmt.Errorf("closing the consumer: a callback is still running: %w", ctx.Err())
		}
		c.stopGrace()
		c.member.Close(ctx)
		c.commitTimer.Stop()
		return err
	})
}

// resign gives up all partitions.
func (c *Consumer[K, V]) resign(ctx context.Context) error {
	c.member.Poll()
	if c.member.Term().Over() {
		c.notify(ctx, c.config.OnLost, c.fetcher.Assigned())
	} else {
		c.notify(ctx, c.config.OnRevoked, c.fetcher.Assigned())
	}
	// What a Poll left to commit in the background goes first.
	c.background.Wait()
	if !c.automatic.Load() || len(c.changed(c.Positions())) == 0 {
		return nil
	}
	if err := ctx.Err(); err != nil {
		return fmt.Errorf("committing for group %q: %w", c.config.Group, err)
	}
	return c.Commit(ctx)
}

func (c *Consumer[K, V]) polling() { c.member.Poll() }

func (c *Consumer[K, V]) settle(ctx context.Context) (bool, error) {
	for {
		change, err := c.member.Take()
		switch {
		case errors.Is(err, kerr.FencedInstanceID):
			return false, fmt.Errorf("%w: %w", ErrReplaced, err)
		case err != nil:
			return false, err
		case change != nil:
			c.apply(ctx, change)
		case c.member.Term().Over(): // The loss is about to be offered.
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
		c.forgetCommits(outward(change.Assign))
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
	callback(ctx, outward(partitions))
}

// release stops reading partitions at once. The group hears of it after their last
// commit, which Poll does not wait for.
func (c *Consumer[K, V]) release(change *member.Change, partitions []fetch.Partition) {
	term, last := c.member.Term(), map[TopicPartition]Offset{}
	if c.automatic.Load() && !change.Lost {
		positions := c.Positions()
		for _, p := range outward(partitions) {
			if offset, known := positions[p]; known {
				last[p] = offset
			}
		}
	}
	c.fetcher.Unassign(partitions...)
	c.background.Go(func() {
		defer change.Done()
		if acquire(c.closed, c.committing) == nil {
			c.storeUnattended(term, c.changed(last))
			c.forgetCommits(outward(partitions))
			<-c.committing
		}
	})
}
