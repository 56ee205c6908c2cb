package client

import (
	"context"
	"errors"
	"fmt"
	"maps"

	"github.com/troupe-mq/troupe/client/internal/fetch"
	"github.com/troupe-mq/troupe/client/internal/member"
)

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
