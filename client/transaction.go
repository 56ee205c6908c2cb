package client

import (
	"context"
	"errors"
	"maps"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/client/internal/produce"
)

// Errors of transactions. Each wraps its cause, if there is one.
var (
	// ErrAbortRequired means that part of the transaction failed. After Abort, the
	// producer can begin another.
	ErrAbortRequired = produce.ErrAbortRequired
	// ErrFenced means that a newer producer has the same TransactionalID or, before
	// Kafka 4, that a transaction timed out. This producer can only be closed.
	ErrFenced = produce.ErrFenced
	// ErrCommitInDoubt means that Commit stopped waiting before the coordinator answered. Call Commit again
	// to learn the outcome.
	ErrCommitInDoubt = produce.ErrCommitInDoubt
	// ErrTransactionState means that a call is not allowed in the transaction's state, such as a Send before
	// Begin.
	ErrTransactionState = produce.ErrTransactionState
)

// Transact runs do in a transaction, which it commits if do returns nil and aborts
// otherwise. Unless the error is [ErrFenced] or [ErrCommitInDoubt], nothing was
// committed and Transact may be called again.
func (p *Producer[K, V]) Transact(ctx context.Context, do func(context.Context) error) (err error) {
	if err := p.Begin(ctx); err != nil {
		return err
	}
	ended := false
	defer func() {
		if ended {
			return
		}
		// The abort is tried even if ctx has ended, because an open transaction blocks readers of committed
		// records.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), p.client.config.DialTimeout)
		defer cancel()
		err = errors.Join(err, p.Abort(ctx))
	}()
	if err = do(ctx); err == nil {
		err = p.Commit(ctx)
		ended = err == nil || errors.Is(err, ErrCommitInDoubt) || errors.Is(err, ErrFenced)
	}
	return err
}

// Begin opens a transaction. A producer has one at a time, and any goroutine may send
// in it. The first Begin fences earlier producers with the same TransactionalID and
// ends the transaction that they left open.
func (p *Producer[K, V]) Begin(ctx context.Context) error { return p.engine.Begin(ctx) }

// Commit waits for the transaction's records, and makes them visible to readers of
// committed records, all or none. If any send in the transaction failed, even before
// its record was queued, it returns [ErrAbortRequired].
func (p *Producer[K, V]) Commit(ctx context.Context) error { return p.engine.Commit(ctx) }

// Abort drops the open transaction, if there is one. If it is cut short, the next Abort or Begin completes it.
func (p *Producer[K, V]) Abort(ctx context.Context) error {
	err := p.engine.Abort(ctx)
	if err == nil {
		p.unreported.Store(nil)
	}
	return err
}

// SendOffsets commits a group's offsets if, and when, the open transaction commits.
func (p *Producer[K, V]) SendOffsets(ctx context.Context, member Membership, offsets map[TopicPartition]Offset) error {
	request := kmsg.NewPtrTxnOffsetCommitRequest()
	request.Group, request.MemberID = member.Group, member.MemberID
	if member.MemberID != "" {
		request.Generation = member.Generation
	}
	if member.InstanceID != "" {
		request.InstanceID = &member.InstanceID
	}
	for name, partitions := range partitionsByTopic(maps.Keys(offsets)) {
		topic := kmsg.TxnOffsetCommitRequestTopic{Topic: name}
		for _, partition := range partitions {
			o := offsets[TopicPartition{name, partition}]
			topic.Partitions = append(topic.Partitions, kmsg.TxnOffsetCommitRequestTopicPartition{
				Partition: partition, Offset: o.Next, LeaderEpoch: o.leaderEpoch(), Metadata: &o.Metadata,
			})
		}
		request.Topics = append(request.Topics, topic)
	}
	return p.engine.SendOffsets(ctx, request)
}
