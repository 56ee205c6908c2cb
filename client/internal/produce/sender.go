package produce

import (
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/client/internal/cluster"
)

// requestBytes is the size past which a request takes no further batch.
const requestBytes = 1 << 20

// sender sends the batches of the partitions that one broker leads.
type sender struct {
	broker int32
	wake   signal
	// active holds the partitions that have batches, and some that no longer do.
	active   []*partition
	inFlight int
}

func (s *sender) unlist(p *partition) {
	p.listedOn, s.active = nil, slices.DeleteFunc(s.active, func(other *partition) bool { return other == p })
}

// claim is a batch in a request.
type claim struct {
	partition *partition
	batch     *pending
}

func (e *Engine) senderFor(broker int32) *sender {
	if broker < 0 || e.ctx.Err() != nil {
		return nil
	}
	s := e.senders[broker]
	if s == nil {
		s = &sender{broker: broker, wake: newSignal()}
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
			e.blame(s, err)
			_ = cluster.Sleep(e.ctx, e.cluster.Backoff(failures)) // the loop's condition sees the end
			failures++
			continue
		}
		failures = 0
		if claims, maxVersion := e.claim(s, conn); len(claims) > 0 {
			e.transmit(s, conn, claims, maxVersion)
		}
	}
}

// untilDue gives the time until the sender has something to send, as things stand.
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

func (e *Engine) blame(s *sender, err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, p := range s.active {
		p.trouble = err
	}
}

// claim takes a batch from each partition that has one. Those that still linger go
// along, since the request is sent anyway.
func (e *Engine) claim(s *sender, conn *cluster.Conn) (claims []claim, maxVersion int16) {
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
		e.number(p, b)
		if p.inFlight == 0 {
			p.sentAt = now
		}
		b.inFlight, b.attempts = true, b.attempts+1
		p.inFlight, p.conn, p.sentBy = p.inFlight+1, conn, s
		claims, size = append(claims, claim{p, b}), size+b.draft.Size()
	}
	if seen < len(s.active) {
		// Those that found no room go first next time.
		s.active = slices.Concat(s.active[seen:], s.active[:seen])
	}
	if len(claims) > 0 {
		s.inFlight++
		e.txn.started = e.transactional()
	}
	if e.transactional() && !e.txn.implicit {
		maxVersion = lastExplicitProduce
	}
	return claims, maxVersion
}

func (e *Engine) transmit(s *sender, conn *cluster.Conn, claims []claim, maxVersion int16) {
	request := kmsg.NewPtrProduceRequest()
	// The broker gives up a little before the client would, and so can say why.
	request.Acks, request.TimeoutMillis = e.config.Acks, cluster.Millis(e.config.RequestTimeout/10*9)
	if e.transactional() {
		request.TransactionID = &e.config.TransactionalID
	}
	topics := map[*topic]int{}
	for _, c := range claims {
		if !c.batch.encoded {
			if err := c.batch.draft.Close(e.config.Codec); err != nil {
				e.answer(s, claims, nil, err)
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
			kmsg.ProduceRequestTopicPartition{Partition: c.partition.index, Records: c.batch.draft.Stamp(c.batch.producer)})
	}
	done := func(response kmsg.Response, err error) { e.answer(s, claims, response, err) }
	if err := conn.Start(e.ctx, &cluster.Tuned{Request: request, Max: maxVersion}, done); err != nil {
		done(nil, err)
	}
}

// answer settles a request. With neither response nor error, none was asked for.
func (e *Engine) answer(s *sender, claims []claim, response kmsg.Response, err error) {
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
	for _, c := range claims {
		p, b := c.partition, c.batch
		b.outcome = Outcome{BaseOffset: -1, LogAppendTime: -1, Err: err}
		if result := results[place{p.topic.name, p.index}]; result != nil {
			b.outcome = outcomeOf(result)
		} else if response != nil {
			b.outcome.Err = cluster.Corrupt("the answer to Produce leaves out %s-%d", p.topic.name, p.index)
		}
		b.inFlight, b.answered = false, true
		p.inFlight, p.sentAt = p.inFlight-1, now
		e.settle(p, now)
		if p.sender != s {
			p.wake()
		}
	}
	s.inFlight--
	s.wake.raise()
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
