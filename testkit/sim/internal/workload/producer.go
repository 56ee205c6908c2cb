package workload

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/testkit/history"
)

const (
	// maxInFlight is how many batches a broker remembers of a producer.
	maxInFlight = 5
	// produceByID is the first version of Produce that names topics by ID.
	produceByID = 13
)

// producer is one producer ID and epoch, with what it has yet to deliver.
type producer struct {
	*client
	record   *history.Producer
	delivery history.Delivery
	id       int64
	epoch    int16
	streams  []*stream
	// transactionalID and the versions of Produce are set for transactions.
	transactionalID *string
	oldest, newest  int16
	// mustReinit says that the producer needs a new ID or epoch before it can go on.
	mustReinit bool
}

// stream is a producer's writes to one partition.
type stream struct {
	to       *partition
	sequence int32
	queue    []*write
	// last is the latest value that was acknowledged, or 0.
	last history.Value
}

func (c *client) runProducer(delivery history.Delivery) {
	for !c.ending {
		p := c.newProducer(delivery)
		for !p.mustReinit && c.idle(c.plan.Pace) {
			for range 1 + c.Loop.Rand.IntN(2) {
				p.enqueue(c.target())
			}
			p.flush()
		}
		p.drain()
	}
}

func (c *client) newProducer(delivery history.Delivery) *producer {
	p := &producer{client: c, record: c.history.Producer(c.name, delivery), delivery: delivery, oldest: 3, newest: produceByID}
	for delivery == history.Idempotent {
		request := versioned(c, 0, kmsg.NewPtrInitProducerIDRequest())
		response := call[*kmsg.InitProducerIDResponse](c, c.anyBroker(), request, 0)
		if response != nil && c.expect(kmsg.InitProducerID, "a new producer", response.ErrorCode) {
			p.id, p.epoch = response.ProducerID, response.ProducerEpoch
			c.checkProducerID(p.id, "")
			break
		}
		c.backOff()
	}
	return p
}

// checkProducerID fails the run if the ID was already given to another producer.
func (c *client) checkProducerID(id int64, transactionalID string) {
	if holder, taken := c.producerIDs[id]; taken && (holder == "" || holder != transactionalID) {
		c.Fail("%s was given producer ID %d, which is taken", c.name, id)
	}
	c.producerIDs[id] = transactionalID
}

func (p *producer) stream(to *partition) *stream {
	for _, s := range p.streams {
		if s.to == to {
			return s
		}
	}
	p.streams = append(p.streams, &stream{to: to})
	return p.streams[len(p.streams)-1]
}

func (p *producer) enqueue(to *partition) {
	s := p.stream(to)
	if len(s.queue) == maxInFlight {
		return
	}
	var identity *batch.Producer
	if p.delivery == history.Idempotent {
		identity = &batch.Producer{ID: p.id, Epoch: p.epoch, Sequence: s.sequence, Transactional: p.transactionalID != nil}
	}
	w := p.newWrite(p.record, to, identity)
	s.sequence += int32(len(w.values))
	s.queue = append(s.queue, w)
}

// drain retries until everything is delivered or the producer must be initialized again.
func (p *producer) drain() {
	for !p.flush() && !p.mustReinit {
		p.backOff()
	}
}

// flush sends what is queued, without waiting between requests, and reports
// whether all of it is now delivered.
func (p *producer) flush() bool {
	type inFlight struct {
		*stream
		*write
		*pendingRequest
		leader
	}
	var sent []inFlight
	for _, s := range p.streams {
		if s.to.topic.deleted {
			s.queue = nil
		}
		if len(s.queue) == 0 {
			continue
		}
		l, known := p.leaderOf(s.to)
		if !known {
			continue
		}
		window := s.queue
		if s.last == 0 || p.plan.AllowDataLoss {
			// A broker takes any sequence from a producer that it does not know, so
			// a second batch could overtake the first.
			window = window[:1]
		}
		for _, w := range window {
			sent = append(sent, inFlight{s, w, p.send(l.node, p.request(s.to, w)), l})
		}
	}
	for _, f := range sent {
		if response, ok := p.await(f.pendingRequest, 0).(*kmsg.ProduceResponse); ok {
			p.handleResponse(f.stream, f.write, f.leader, &response.Topics[0].Partitions[0])
		} else {
			p.forgetLeader(f.to)
		}
	}
	if slices.ContainsFunc(p.streams, func(s *stream) bool { return len(s.queue) > 0 }) {
		return false
	}
	p.failures = 0
	return true
}

func (p *producer) request(to *partition, w *write) *kmsg.ProduceRequest {
	request := kmsg.NewPtrProduceRequest()
	request.Version, request.TransactionID = p.versionIn(p.oldest, p.newest), p.transactionalID
	if to.topic.Transient {
		request.Version = produceByID
	}
	request.Acks, request.TimeoutMillis = -1, millis(p.timeout*3/4)
	if p.delivery == history.BestEffort {
		request.Acks = 1
	}
	request.Topics = []kmsg.ProduceRequestTopic{{
		Topic: to.topic.Name, TopicID: to.topic.id,
		Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: to.index, Records: w.batch}},
	}}
	return request
}

func (p *producer) handleResponse(s *stream, w *write, from leader, answer *kmsg.ProduceResponseTopicPartition) {
	first := len(s.queue) > 0 && s.queue[0] == w
	allowed := []*kerr.Error{kerr.OutOfOrderSequenceNumber}
	if p.transactionalID != nil {
		allowed = append(allowed, transactionErrors...)
	}
	if p.expect(kmsg.Produce, s.to.name, answer.ErrorCode, allowed...) {
		p.acknowledged(s, w, answer.BaseOffset, first)
		return
	}
	p.forgetLeader(s.to)
	switch code := answer.ErrorCode; {
	case code == kerr.OutOfOrderSequenceNumber.Code:
		// A stale leader checks sequences against an old log, so only the current leader's error counts.
		if first && p.isCurrentLeader(s.to, from) && !s.to.topic.deleted {
			p.history.OutOfSequence(w.values[0], s.last)
			p.mustReinit = true
		}
	case endsTransaction(code):
		p.mustReinit = true
	}
}

func (p *producer) acknowledged(s *stream, w *write, offset int64, first bool) {
	if p.Timeline != nil {
		p.Note(p.name, "wrote values %v to %s at offset %d", w.values, s.to.name, offset)
	}
	for i, v := range w.values {
		p.history.Acknowledge(v, offset+int64(i))
	}
	// A batch behind one that must be retried stays queued, and is retried too.
	if first {
		s.queue, s.last = s.queue[1:], w.values[len(w.values)-1]
	}
	if p.delivery != history.BestEffort {
		s.to.knownCommitted = max(s.to.knownCommitted, offset+int64(len(w.values)))
	}
}

// endsTransaction reports whether a code means that the producer is fenced, or
// that its transaction can only abort.
func endsTransaction(code messages.Code) bool {
	return slices.Contains(transactionErrors, kerr.TypedErrorForCode(code))
}
