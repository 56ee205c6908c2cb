package produce

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/client/internal/cluster"
)

// identity is how brokers know an idempotent producer.
type identity struct {
	id    int64
	epoch int16
}

var noIdentity = identity{-1, -1}

// enrolled reports whether the brokers are ready for a partition's batches: the
// producer has an ID, and the partition is part of the transaction.
func (e *Engine) enrolled(p *partition) bool {
	if e.transactional() {
		return e.txn.implicit || p.transaction == e.txn.number
	}
	return !e.config.Idempotent || e.identity != noIdentity
}

// enrol does what the partitions that are not enrolled wait for.
func (e *Engine) enrol() {
	for failures := 0; ; {
		select {
		case <-e.wakeEnroller:
		case <-e.ctx.Done():
			return
		}
		var waiting []*partition
		e.mu.Lock()
		e.eachPartition(func(p *partition) {
			if len(p.queue) > 0 && !e.enrolled(p) {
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
			err = e.identify()
		}
		e.mu.Lock()
		for _, p := range waiting {
			p.trouble = err
			if err != nil && !cluster.Retriable(err) && number == e.txn.number && e.ctx.Err() == nil {
				e.failIdle(p, err)
			}
		}
		for _, s := range e.senders {
			s.wake.raise()
		}
		e.mu.Unlock()
		if !cluster.Retriable(err) {
			failures = 0
			continue
		}
		_ = cluster.Sleep(e.ctx, e.cluster.Pause(err, failures)) // the select above sees the end
		failures++
		e.wakeEnroller.raise()
	}
}

// identify gets an ID for a producer without transactions.
func (e *Engine) identify() error {
	answer, err := e.control.Any(e.ctx, kmsg.NewPtrInitProducerIDRequest())
	if err == nil {
		err = e.assume(answer.(*kmsg.InitProducerIDResponse))
	}
	if err != nil {
		return fmt.Errorf("getting a producer ID: %w", err)
	}
	return nil
}

func (e *Engine) assume(response *kmsg.InitProducerIDResponse) error {
	if err := cluster.Err(response.ErrorCode, nil); err != nil {
		return err
	}
	if response.ProducerID < 0 || response.ProducerEpoch < 0 {
		return cluster.Corrupt("the producer's ID is %d and its epoch %d", response.ProducerID, response.ProducerEpoch)
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.identity = identity{response.ProducerID, response.ProducerEpoch}
	return nil
}

// addPartitions is the older protocol's way into a transaction.
func (e *Engine) addPartitions(partitions []*partition, number uint64) error {
	e.mu.Lock()
	if e.txn.number != number || e.txn.failure != nil {
		e.mu.Unlock()
		return nil
	}
	self := e.identity
	e.txn.started, e.txn.adding = true, true
	e.mu.Unlock()

	request := kmsg.NewPtrAddPartitionsToTxnRequest()
	request.TransactionalID, request.ProducerID, request.ProducerEpoch = e.config.TransactionalID, self.id, self.epoch
	for _, p := range partitions {
		if n := len(request.Topics); n == 0 || request.Topics[n-1].Topic != p.topic.name {
			request.Topics = append(request.Topics, kmsg.AddPartitionsToTxnRequestTopic{Topic: p.topic.name})
		}
		last := &request.Topics[len(request.Topics)-1]
		last.Partitions = append(last.Partitions, p.index)
	}
	_, err := e.ask(e.ctx, request, func(r kmsg.Response) (code int16) {
		for _, t := range r.(*kmsg.AddPartitionsToTxnResponse).Topics {
			for _, p := range t.Partitions {
				if p.ErrorCode != 0 && (code == 0 || code == kerr.OperationNotAttempted.Code) {
					code = p.ErrorCode
				}
			}
		}
		return code
	})

	e.mu.Lock()
	defer e.mu.Unlock()
	e.txn.adding = false
	if err != nil {
		// If the request may yet arrive, it must find the epoch changed.
		e.txn.gap = e.txn.gap || errors.Is(err, cluster.ErrDisconnected)
		return fmt.Errorf("adding partitions to the transaction: %w", err)
	}
	for _, p := range partitions {
		p.transaction = number
	}
	return nil
}

// ask sends a request to the transaction's coordinator, once.
func (e *Engine) ask(ctx context.Context, request kmsg.Request, code func(kmsg.Response) int16) (kmsg.Response, error) {
	return e.control.Coordinator(ctx, cluster.Transaction, e.config.TransactionalID, request, code)
}
