package workload

import (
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
	// spoilt says that the producer cannot go on under its ID and epoch.
	spoilt bool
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
		for !p.spoilt && c.rest(c.plan.Pace) {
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
		request := kmsg.NewPtrInitProducerIDRequest()
		request.Version = c.version(kmsg.InitProducerID, 0)
		response := call[*kmsg.InitProducerIDResponse](c, c.anyBroker(), request, 0)
		if response != nil && c.expect(kmsg.InitProducerID, "a new producer", response.ErrorCode) {
			p.id, p.epoch = response.ProducerID, response.ProducerEpoch
			c.claim(p.id, "")
			break
		}
		c.backOff()
	}
	return p
}

// claim checks that a producer ID is not another's.
func (c *client) claim(id int64, transactionalID string) {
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

// drain retries until all is delivered or the producer is spoilt.
func (p *producer) drain() {
	for !p.flush() && !p.spoilt {
		p.backOff()
	}
}

// flush sends what is queued, without waiting between requests, and reports
// whether all of it is now delivered.
func (p *producer) flush() bool {
	type flight struct {
		*stream
		*write
		*exchange
		leader
	}
	var flights []flight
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
		if s.last == 0 || p.plan.Reckless {
			// A broker takes any sequence from a producer that it does not know, so
			// a second batch could overtake the first.
			window = window[:1]
		}
		for _, w := range window {
			flights = append(flights, flight{s, w, p.send(l.node, p.request(s.to, w)), l})
		}
	}
	for _, f := range flights {
		if response, ok := p.await(f.exchange, 0).(*kmsg.ProduceResponse); ok {
			p.settle(f.stream, f.write, f.leader, &response.Topics[0].Partitions[0])
		} else {
			p.forgetLeader(f.to)
		}
	}
	for _, s := range p.streams {
		if len(s.queue) > 0 {
			return false
		}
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

func (p *producer) settle(s *stream, w *write, from leader, answer *kmsg.ProduceResponseTopicPartition) {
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
		// A leader that does not know that it is deposed judges by an old log.
		if first && p.current(s.to, from) && !s.to.topic.deleted {
			p.history.OutOfSequence(w.values[0], s.last)
			p.spoilt = true
		}
	case endsTransaction(code):
		p.spoilt = true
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
		s.to.seen = max(s.to.seen, offset+int64(len(w.values)))
	}
}

// endsTransaction reports whether a code means that the producer is fenced, or
// that its transaction can only abort.
func endsTransaction(code messages.Code) bool {
	for _, err := range transactionErrors {
		if err.Code == code {
			return true
		}
	}
	return false
}
