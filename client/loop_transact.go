package client

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/client/internal/cluster"
	"github.com/troupe-mq/troupe/client/internal/fetch"
)

// maxAborts is how many transactions in a row may fail before [ExactlyOnce] gives up. Those that a rebalance
// aborted do not count.
const maxAborts = 5

// ExactlyOnce reads from a consumer, and writes what transform returns in the same
// transaction as the consumer's offsets and any dead letters. So readers of committed
// records see each message's result once, whatever crashes. transform itself may see
// a message again, and should have no other effect.
//
// The producer needs a TransactionalID that no other running producer has, and nothing else may use it while
// the loop runs. When the loop stops, it aborts the open transaction, whose messages are the next to be read.
// See also [Consumer.AtLeastOnce].
func ExactlyOnce[K, V, L, W any](ctx context.Context, from *Consumer[K, V], to *Producer[L, W], config LoopConfig,
	transform func(context.Context, Message[K, V]) ([]Record[L, W], error),
) error {
	if !to.transactional {
		return errors.New("ExactlyOnce needs a producer with a TransactionalID")
	}
	l, err := newLoop(from, config)
	if err != nil {
		return err
	}
	// A send that fails later fails the transaction.
	l.sendDeadLetter = func(ctx context.Context, letter Record[[]byte, []byte]) error {
		return to.sendRaw(ctx, letter, func(Result, error) {})
	}
	for aborts := 0; ; {
		// The first Begin aborts what a predecessor left open, which would hold up the poll.
		if err := to.Begin(ctx); err != nil {
			return err
		}
		again, err := runTransaction(ctx, l, to, transform)
		if err == nil {
			aborts = 0
			continue
		}
		if !causedByRebalance(err) {
			aborts++
		}
		if !again || aborts == maxAborts {
			return err
		}
		l.client.log.Info("a transaction was aborted, and its messages will be read again", "group", l.config.Group, "error", err)
		if err := cluster.Sleep(ctx, l.client.cluster.Backoff(aborts)); err != nil {
			return err
		}
	}
}

// runTransaction fills and ends one transaction. With an error, it reports whether another may succeed.
func runTransaction[K, V, L, W any](ctx context.Context, l *loop[K, V], to *Producer[L, W],
	transform func(context.Context, Message[K, V]) ([]Record[L, W], error),
) (again bool, err error) {
	var firsts []rawMessage
	var output []Record[L, W]
	seen := map[TopicPartition]bool{}
	handle := func(ctx context.Context, m Message[K, V]) error {
		records, err := transform(ctx, m)
		if err == nil {
			output = records
		}
		return err
	}
	returned := false
	defer func() {
		// An application that recovers from a panic may run the loop again.
		if !returned {
			cleanup, cancel := l.cleanupContext(ctx)
			defer cancel()
			l.unread(firsts...)
			_ = to.Abort(cleanup) // if this fails, the next Begin completes it
		}
	}()
	err = l.round(ctx, func(m rawMessage) error {
		if !seen[m.TopicPartition()] {
			seen[m.TopicPartition()], firsts = true, append(firsts, m)
		}
		output = nil
		err := l.process(ctx, m, handle)
		for i := 0; err == nil && i < len(output); i++ {
			err = to.SendFunc(ctx, output[i], func(Result, error) {})
		}
		return err
	})
	returned = true
	offsets := l.changed(l.Positions())
	// A closed consumer has no positions, and the output must not be committed without them.
	err = errors.Join(err, l.checkOpen())
	if err == nil && len(offsets) > 0 {
		err = to.SendOffsets(ctx, l.Membership(), offsets)
	}
	committing := err == nil
	if committing {
		err = to.Commit(ctx)
	}
	cleanup, cancel := l.cleanupContext(ctx)
	defer cancel()
	if committing && err != nil && errors.Is(err, ctx.Err()) {
		err = to.Commit(cleanup)
	}
	switch {
	case err == nil:
		l.noteCommits(offsets, true)
		return true, nil
	case committing && !errors.Is(err, ErrAbortRequired):
		// Only the coordinator knows whether it was committed.
		l.noteCommits(offsets, false)
		for p := range offsets {
			_ = l.fetcher.Seek(fetch.Start{Kind: fetch.AtCommit}, fetch.Partition(p)) // fails only once the consumer is closed
		}
		return false, err
	}
	l.unread(firsts...)
	if abortErr := to.Abort(cleanup); abortErr != nil {
		return false, errors.Join(err, abortErr)
	}
	return errors.Is(err, ErrAbortRequired), err
}

// causedByRebalance reports whether the group refused offsets because the member's generation is out of date.
func causedByRebalance(err error) bool {
	return cluster.IsAny(err, kerr.IllegalGeneration, kerr.UnknownMemberID, kerr.RebalanceInProgress, kerr.StaleMemberEpoch, kerr.FencedMemberEpoch)
}
