package produce

import (
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/client/internal/cluster"
	"github.com/troupe-mq/troupe/client/internal/wakeup"
)

// requestBytes is the size past which a request takes no further batch.
const requestBytes = 1 << 20

// sender sends the batches of the partitions that one broker leads.
type sender struct {
	broker int32
	wake   wakeup.Signal
	// active holds the partitions that have batches, and some that no longer do.
	active   []*partition
	inFlight int
}

// sentBatch is a batch in a request.
type sentBatch struct {
	partition *partition
	batch     *producerBatch
}

func (e *Engine) senderFor(broker int32) *sender {
	if broker < 0 || e.ctx.Err() != nil {
		return nil
	}
	s := e.senders[broker]
	if s == nil {
		s = &sender{broker: broker, wake: wakeup.New()}
		e.senders[broker] = s
		e.workers.Go(func() { e.send(s) })
	}
	return s
}

func (e *Engine) send(s *sender) {
	timer := time.NewTimer(time.Hour)
	defer timer.Stop()
	for failures := 0; e.ctx.Err() == nil; {
		if wait := e.untilDue(s); wait > 0 {
			timer.Reset(wait)
			select {
			case <-s.wake:
			case <-timer.C:
			case <-e.ctx.Done():
			}
			continue
		}
		conn, err := e.data.Conn(e.ctx, s.broker)
		if err != nil {
			e.setLastErr(s, err)
			_ = cluster.Sleep(e.ctx, e.cluster.Backoff(failures)) // the loop's condition sees the end
			failures++
			continue
		}
		failures = 0
		if batches, maxVersion := e.drain(s, conn); len(batches) > 0 {
			e.transmit(s, conn, batches, maxVersion)
		}
	}
}

// untilDue returns the time until the sender has something to send, as things stand.
func (e *Engine) untilDue(s *sender) time.Duration {
	e.mu.Lock()
	defer e.mu.Unlock()
	s.active = slices.DeleteFunc(s.active, func(p *partition) bool {
		if len(p.queue) == 0 {
			p.listedOn = nil
		}
		return p.listedOn == nil
	})
	wait, now := time.Hour, time.Now()
	if s.inFlight >= e.config.MaxInFlight {
		return wait
	}
	for _, p := range s.active {
		if b, due := e.next(p); b != nil && (p.inFlight == 0 || p.sentBy == s && p.conn.Err() == nil) {
			wait = min(wait, due.Sub(now))
		}
	}
	return wait
}

func (e *Engine) setLastErr(s *sender, err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, p := range s.active {
		p.lastErr = err
	}
}

// drain takes one batch from each partition that has one to send. It includes batches that are still
// lingering, since a request is being sent anyway.
func (e *Engine) drain(s *sender, conn *cluster.Conn) (batches []sentBatch, maxVersion int16) {
	e.mu.Lock()
	defer e.mu.Unlock()
	now, size, seen := time.Now(), 0, 0
	for _, p := range s.active {
		if size >= requestBytes {
			break
		}
		seen++
		b, _ := e.next(p)
		if b == nil || p.retryAt.After(now) || p.inFlight > 0 && p.conn != conn {
			continue
		}
		p.seal(b)
		e.assignSequence(p, b)
		if p.inFlight == 0 {
			p.sentAt = now
		}
		b.phase, b.attempts = batchInFlight, b.attempts+1
		p.inFlight, p.conn, p.sentBy = p.inFlight+1, conn, s
		batches, size = append(batches, sentBatch{p, b}), size+b.builder.Size()
	}
	if seen < len(s.active) {
		// The partitions that did not fit in this request go first in the next.
		s.active = slices.Concat(s.active[seen:], s.active[:seen])
	}
	if len(batches) > 0 {
		s.inFlight++
		e.txn.started = e.transactional()
	}
	if e.transactional() && !e.txn.implicit {
		maxVersion = lastExplicitProduce
	}
	return batches, maxVersion
}

func (e *Engine) transmit(s *sender, conn *cluster.Conn, batches []sentBatch, maxVersion int16) {
	request := kmsg.NewPtrProduceRequest()
	// The broker gives up a little before the client would, and so can say why.
	request.Acks, request.TimeoutMillis = e.config.Acks, cluster.Millis(e.config.RequestTimeout/10*9)
	if e.transactional() {
		request.TransactionID = &e.config.TransactionalID
	}
	topics := map[*topic]int{}
	for _, c := range batches {
		if !c.batch.encoded {
			if err := c.batch.builder.Close(e.config.Codec); err != nil {
				e.handleResponse(s, batches, nil, err)
				return
			}
			c.batch.encoded = true
		}
		t := c.partition.topic
		i, ok := topics[t]
		if !ok {
			i, topics[t] = len(request.Topics), len(request.Topics)
			request.Topics = append(request.Topics, kmsg.ProduceRequestTopic{Topic: t.name})
		}
		request.Topics[i].Partitions = append(request.Topics[i].Partitions,
			kmsg.ProduceRequestTopicPartition{Partition: c.partition.index, Records: c.batch.builder.Stamp(c.batch.producer)})
	}
	done := func(response kmsg.Response, err error) { e.handleResponse(s, batches, response, err) }
	if err := conn.Start(e.ctx, &cluster.WithOptions{Request: request, Max: maxVersion}, done); err != nil {
		done(nil, err)
	}
}

// handleResponse records the outcome of a request. With acks=0, a success has neither response nor error.
func (e *Engine) handleResponse(s *sender, batches []sentBatch, response kmsg.Response, err error) {
	if err != nil && e.ctx.Err() != nil {
		err = cluster.ErrClosed
	}
	type place struct {
		topic string
		index int32
	}
	results := map[place]*kmsg.ProduceResponseTopicPartition{}
	if response != nil {
		for _, t := range response.(*kmsg.ProduceResponse).Topics {
			for i := range t.Partitions {
				results[place{t.Topic, t.Partitions[i].Partition}] = &t.Partitions[i]
			}
		}
	}
	now := time.Now()
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, c := range batches {
		p, b := c.partition, c.batch
		b.outcome = Outcome{BaseOffset: -1, LogAppendTime: -1, Err: err}
		if result := results[place{p.topic.name, p.index}]; result != nil {
			b.outcome = outcomeOf(result)
		} else if response != nil {
			b.outcome.Err = cluster.Corrupt("the answer to Produce leaves out %s-%d", p.topic.name, p.index)
		}
		b.phase = batchAnswered
		p.inFlight, p.sentAt = p.inFlight-1, now
		e.handleAnswers(p, now)
		if p.sender != s {
			p.wake()
		}
	}
	s.inFlight--
	s.wake.Raise()
}

func outcomeOf(result *kmsg.ProduceResponseTopicPartition) Outcome {
	message := result.ErrorMessage
	if len(result.ErrorRecords) > 0 && result.ErrorRecords[0].ErrorMessage != nil {
		message = result.ErrorRecords[0].ErrorMessage
	}
	switch err := cluster.Err(result.ErrorCode, message); {
	case err == nil:
		return Outcome{BaseOffset: result.BaseOffset, LogAppendTime: result.LogAppendTime}
	case errors.Is(err, kerr.DuplicateSequenceNumber):
		return Outcome{BaseOffset: -1, LogAppendTime: -1}
	default:
		return Outcome{Err: err}
	}
}
