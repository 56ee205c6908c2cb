package produce

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/client/internal/cluster"
)

// producerID is the ID and epoch by which brokers know an idempotent producer.
type producerID struct {
	id    int64
	epoch int16
}

var noProducerID = producerID{-1, -1}

// registered reports whether a partition's batches may be sent: the producer has an ID and, in a transaction,
// the partition has been added to it.
func (e *Engine) registered(p *partition) bool {
	if e.transactional() {
		return e.txn.implicit || p.transaction == e.txn.number
	}
	return !e.config.Idempotent || e.producerID != noProducerID
}

// register gets a producer ID, or adds partitions to the transaction, whenever batches are waiting for that.
func (e *Engine) register() {
	for failures := 0; ; {
		select {
		case <-e.wakeRegistrar:
		case <-e.ctx.Done():
			return
		}
		var waiting []*partition
		e.mu.Lock()
		e.eachPartition(func(p *partition) {
			if len(p.queue) > 0 && !e.registered(p) {
				waiting = append(waiting, p)
			}
		})
		number := e.txn.number
		e.mu.Unlock()
		if waiting == nil {
			continue
		}
		var err error
		if e.transactional() {
			err = e.addPartitions(waiting, number)
		} else {
			err = e.initProducerID()
		}
		e.mu.Lock()
		for _, p := range waiting {
			p.lastErr = err
			if err != nil && !cluster.Retriable(err) && number == e.txn.number && e.ctx.Err() == nil {
				e.failIdle(p, err)
			}
		}
		for _, s := range e.senders {
			s.wake.Raise()
		}
		e.mu.Unlock()
		if !cluster.Retriable(err) {
			failures = 0
			continue
		}
		_ = cluster.Sleep(e.ctx, e.cluster.RetryDelay(err, failures)) // the select above sees the end
		failures++
		e.wakeRegistrar.Raise()
	}
}

// initProducerID gets an ID for a producer without transactions.
func (e *Engine) initProducerID() error {
	answer, err := e.control.Any(e.ctx, kmsg.NewPtrInitProducerIDRequest())
	if err == nil {
		err = e.setProducerID(answer.(*kmsg.InitProducerIDResponse))
	}
	if err != nil {
		return fmt.Errorf("getting a producer ID: %w", err)
	}
	return nil
}

func (e *Engine) setProducerID(response *kmsg.InitProducerIDResponse) error {
	if err := cluster.Err(response.ErrorCode, nil); err != nil {
		return err
	}
	if response.ProducerID < 0 || response.ProducerEpoch < 0 {
		return cluster.Corrupt("the producer's ID is %d and its epoch %d", response.ProducerID, response.ProducerEpoch)
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.producerID = producerID{response.ProducerID, response.ProducerEpoch}
	return nil
}

// addPartitions adds partitions to the transaction explicitly, as the protocol before KIP-890 requires.
func (e *Engine) addPartitions(partitions []*partition, number uint64) error {
	e.mu.Lock()
	if e.txn.number != number || e.txn.failure != nil {
		e.mu.Unlock()
		return nil
	}
	id := e.producerID
	e.txn.started, e.txn.adding = true, true
	e.mu.Unlock()

	request := kmsg.NewPtrAddPartitionsToTxnRequest()
	request.TransactionalID, request.ProducerID, request.ProducerEpoch = e.config.TransactionalID, id.id, id.epoch
	for _, p := range partitions {
		if n := len(request.Topics); n == 0 || request.Topics[n-1].Topic != p.topic.name {
			request.Topics = append(request.Topics, kmsg.AddPartitionsToTxnRequestTopic{Topic: p.topic.name})
		}
		last := &request.Topics[len(request.Topics)-1]
		last.Partitions = append(last.Partitions, p.index)
	}
	err := ask(e.ctx, e, request, func(r *kmsg.AddPartitionsToTxnResponse) error {
		var code int16
		for _, t := range r.Topics {
			for _, p := range t.Partitions {
				if p.ErrorCode != 0 && (code == 0 || code == kerr.OperationNotAttempted.Code) {
					code = p.ErrorCode
				}
			}
		}
		return cluster.Err(code, nil)
	})

	e.mu.Lock()
	defer e.mu.Unlock()
	e.txn.adding = false
	if err != nil {
		// The request may still reach the coordinator. A new epoch keeps it from affecting the next
		// transaction.
		e.txn.needsEpochBump = e.txn.needsEpochBump || errors.Is(err, cluster.ErrDisconnected)
		return fmt.Errorf("adding partitions to the transaction: %w", err)
	}
	for _, p := range partitions {
		p.transaction = number
	}
	return nil
}

// ask sends a request to the transaction's coordinator, once.
func ask[R kmsg.Response](ctx context.Context, e *Engine, request kmsg.Request, check func(R) error) error {
	_, err := cluster.AskCoordinator(ctx, e.control, cluster.Transaction, e.config.TransactionalID, request, check)
	return err
}
