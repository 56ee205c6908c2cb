package produce

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/client/internal/cluster"
)

// SendOffsets makes a group's offsets part of the transaction. It fills in the
// request's producer fields.
func (e *Engine) SendOffsets(ctx context.Context, request *kmsg.TxnOffsetCommitRequest) error {
	return e.exclusively(ctx, func(ctx context.Context, t transaction) error {
		if err := t.accepting(); err != nil || len(request.Topics) == 0 {
			return err
		}
		e.update(func(t *transaction) { t.started = true })
		if err := e.sendOffsets(ctx, t, request); err != nil {
			e.update(func(t *transaction) { t.needsEpochBump = true })
			return e.fail(fmt.Errorf("committing the offsets of group %q: %w", request.Group, err))
		}
		return nil
	})
}

func (e *Engine) sendOffsets(ctx context.Context, t transaction, request *kmsg.TxnOffsetCommitRequest) error {
	id := e.currentID()
	request.TransactionalID, request.ProducerID, request.ProducerEpoch = e.config.TransactionalID, id.id, id.epoch
	versioned := &cluster.WithOptions{Request: request}
	if request.MemberID != "" {
		versioned.Min = 3 // earlier versions would drop the membership, and with it the fencing
	}
	if !t.implicit {
		versioned.Max = lastExplicitOffsetCommit
		add := kmsg.NewPtrAddOffsetsToTxnRequest()
		add.TransactionalID, add.ProducerID, add.ProducerEpoch, add.Group = e.config.TransactionalID, id.id, id.epoch, request.Group
		if err := e.cluster.Retry(ctx, func() error {
			return ask(ctx, e, add, func(r *kmsg.AddOffsetsToTxnResponse) error { return cluster.Err(r.ErrorCode, nil) })
		}); err != nil {
			return err
		}
	}
	asked := 0
	for _, topic := range request.Topics {
		asked += len(topic.Partitions)
	}
	return e.cluster.Retry(ctx, func() error {
		answered := 0
		_, err := cluster.AskCoordinator(ctx, e.control, cluster.Group, request.Group, versioned, func(r *kmsg.TxnOffsetCommitResponse) error {
			for _, topic := range r.Topics {
				for _, p := range topic.Partitions {
					answered++
					if p.ErrorCode != 0 {
						return cluster.Err(p.ErrorCode, nil)
					}
				}
			}
			return nil
		})
		if err == nil && answered != asked {
			return cluster.Corrupt("%d offsets were sent and %d answered", asked, answered)
		}
		return err
	})
}
