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
			e.update(func(t *transaction) { t.gap = true })
			return e.fail(fmt.Errorf("committing the offsets of group %q: %w", request.Group, err))
		}
		return nil
	})
}

func (e *Engine) sendOffsets(ctx context.Context, t transaction, request *kmsg.TxnOffsetCommitRequest) error {
	self := e.self()
	request.TransactionalID, request.ProducerID, request.ProducerEpoch = e.config.TransactionalID, self.id, self.epoch
	tuned := &cluster.Tuned{Request: request}
	if request.MemberID != "" {
		tuned.Min = 3 // earlier versions would drop the membership, and with it the fencing
	}
	if !t.implicit {
		tuned.Max = lastExplicitOffsetCommit
		add := kmsg.NewPtrAddOffsetsToTxnRequest()
		add.TransactionalID, add.ProducerID, add.ProducerEpoch, add.Group = e.config.TransactionalID, self.id, self.epoch, request.Group
		if err := e.cluster.Retry(ctx, func() error {
			_, err := e.ask(ctx, add, func(r kmsg.Response) int16 { return r.(*kmsg.AddOffsetsToTxnResponse).ErrorCode })
			return err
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
		_, err := e.control.Coordinator(ctx, cluster.Group, request.Group, tuned, func(r kmsg.Response) int16 {
			for _, topic := range r.(*kmsg.TxnOffsetCommitResponse).Topics {
				for _, p := range topic.Partitions {
					answered++
					if p.ErrorCode != 0 {
						return p.ErrorCode
					}
				}
			}
			return 0
		})
		if err == nil && answered != asked {
			return cluster.Corrupt("%d offsets were sent and %d answered", asked, answered)
		}
		return err
	})
}
