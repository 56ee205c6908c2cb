package kafkaapi

import (
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/loglimit"
	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/cluster/auth"
	"github.com/troupe-mq/troupe/cluster/transport"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/messages/coordination"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/wire"
)

// Produce has no handle function. Its requests overlap and are not decoded by kmsg, so
// [connection.Offer] starts them itself.
var _ = register(API{
	Key: kmsg.Produce, Min: 3, Max: 13, MaxFrame: anyFrame, waits: true,
	layout: layout{str, i16, i32, structs(str.until(12), uuid.since(13), structs(i32, blob))},
	access: inHandler,
	refuse: refusal(func(q *kmsg.ProduceRequest, r *kmsg.ProduceResponse, code messages.Code) {
		r.Topics = each(q.Topics, func(in kmsg.ProduceRequestTopic, out *kmsg.ProduceResponseTopic) {
			out.Topic, out.TopicID = in.Topic, in.TopicID
			out.Partitions = each(in.Partitions, func(in kmsg.ProduceRequestTopicPartition, out *kmsg.ProduceResponseTopicPartition) {
				out.Partition, out.ErrorCode, out.BaseOffset = in.Partition, code, -1
			})
		})
	}),
})

const (
	appendsPerAllocation = 32
	// maxPooledPartitions keeps the state of a rare huge request out of the pool.
	maxPooledPartitions = 1024

	produceStorageErrors = 4  // the first version whose clients know KAFKA_STORAGE_ERROR
	produceZstd          = 7  // the first that may carry zstd
	produceAbortable     = 11 // the first whose clients know TRANSACTION_ABORTABLE
	produceImplicit      = 12 // the first that adds its partitions to the transaction
)

// produce is a Produce request in flight. It is pooled, with its reply functions,
// so that serving one allocates nothing.
type produce struct {
	exchange exchange
	request  wire.Produce
	replies  []messages.Reply[messages.Appended] // by position in request.Partitions
	pending  atomic.Int32
}

var produces = sync.Pool{New: func() any { return new(produce) }}

// Delivered returns the state of a Produce to the pool.
func (x *exchange) Delivered() {
	if p := x.produce; p != nil && max(cap(p.request.Partitions), cap(p.request.Topics)) <= maxPooledPartitions {
		p.exchange = exchange{}
		produces.Put(p)
	}
}

// start validates each batch, on the caller's goroutine, and sends it to its replica.
func (p *produce) start(header *wire.Request, buffer *wire.Buffer, carrier *stage.Carrier, injected messages.Code) {
	request, g := &p.request, p.exchange.conn.gateway
	view, now := g.config.Backend.View(), g.config.Runtime.UnixMilli()
	if err := request.Decode(header.Version, header.Body, maxItems(view)); err != nil {
		p.exchange.fail(err)
		return
	}
	for i := len(p.replies); i < len(request.Partitions); i++ {
		p.replies = append(p.replies, func(answer messages.Appended) { p.appended(i, answer) })
	}
	caller := p.exchange.conn.caller(view)
	if id := caller.conn.transactionalID; id != "" && injected == 0 {
		injected = caller.needTransaction(opWrite, id)
	}
	request.ThrottleMillis = p.exchange.conn.charge(auth.Produced, len(header.Body))
	p.pending.Store(1)
	for i := range request.Topics {
		named := &request.Topics[i]
		topic := p.topic(view, named)
		code := injected
		if code == 0 && topic == nil && request.Version >= wire.ProduceTopicIDs {
			code = kerr.UnknownTopicID.Code
		} else if code == 0 {
			code = caller.needWrite(topic, named)
		}
		var rules batch.Rules
		if topic != nil {
			config := view.TopicSettings(topic)
			rules = batch.Rules{
				Now:                  now,
				MaxBytes:             int(config.MaxMessageBytes),
				MaxDecompressedBytes: int(config.MaxDecompressedBytes),
				MaxDecompressedBatch: int(view.Settings.Limits.DecompressedBatch),
				RequireKeys:          config.Compact,
				LogAppendTime:        config.LogAppendTime,
				CheckTimestamps:      true,
				BeforeMaxMs:          config.TimestampBeforeMaxMs,
				AfterMaxMs:           config.TimestampAfterMaxMs,
				RefuseZstd:           request.Version < produceZstd,
				Limiter:              g.decompress,
				Pending:              carrier, // Its replicas serve nobody until it has run.
			}
			rules.Codec, rules.Recompress = batch.ParseCodec(config.Compression)
		}
		for j := named.First; j < named.End; j++ {
			request.Partitions[j].Code = code
			if code == 0 {
				p.send(j, topic, &rules, buffer, carrier)
			}
			request.Partitions[j].Records = nil
		}
	}
	request.TransactionalID = nil
	p.finishPart()
}

func (p *produce) topic(view *metadata.View, named *wire.ProduceTopic) *metadata.Topic {
	if p.request.Version >= wire.ProduceTopicIDs {
		return view.TopicByID(named.ID)
	}
	return view.Topic(string(named.Name))
}

// send hands the ith partition's batch to its replica, or records why not.
func (p *produce) send(i int, topic *metadata.Topic, rules *batch.Rules, buffer *wire.Buffer, carrier *stage.Carrier) {
	request, partition, c := &p.request, &p.request.Partitions[i], p.exchange.conn
	mailbox, code := c.gateway.replica(topic, partition.Index)
	switch {
	case code == kerr.UnknownTopicOrPartition.Code:
	case request.Acks < -1 || request.Acks > 1:
		code = kerr.InvalidRequiredAcks.Code
	case coordination.IsInternalTopic(topic.Name):
		code, partition.Message = kerr.InvalidTopicException.Code, "Only the broker writes to "+topic.Name+"."
	}
	partition.Code = code
	if code != 0 {
		return
	}
	valid, invalid := batch.Validate(partition.Records, *rules)
	if invalid != nil {
		partition.Code, partition.Message = invalid.Code, invalid.Message
		if invalid.Limit != "" {
			loglimit.Reached(c.gateway.config.Logger, invalid.Limit, "client", c.origin.Host, "topic", topic.Name)
		}
		if invalid.Record >= 0 {
			partition.BadRecords = []wire.BadRecord{{Index: invalid.Record, Message: invalid.Message}}
		}
		return
	}
	var transaction *messages.Transaction
	if valid.IsTransactional() {
		transaction = c.transactionOf(request.Version)
		if transaction == nil {
			partition.Code, partition.Message = kerr.TransactionalIDAuthorizationFailed.Code, "A transactional batch needs a transactional ID."
			return
		}
	}

	if len(c.appends) == 0 {
		c.appends = make([]messages.Append, appendsPerAllocation)
	}
	message := &c.appends[0]
	c.appends = c.appends[1:]
	buffer.Retain()
	*message = messages.Append{
		Batch: valid, Buffer: buffer, Origin: messages.FromClient, Transaction: transaction, LeaderEpoch: messages.AnyEpoch,
		WaitForCommit: request.Acks == -1, Timeout: timeout(request.TimeoutMillis), Reply: p.replies[i],
	}
	p.pending.Add(1)
	carrier.Send(mailbox, message)
}

// transactionOf describes the transaction of the current Produce, or gives nil if it names none.
func (c *connection) transactionOf(version int16) *messages.Transaction {
	if c.transactionalID == "" {
		return nil
	}
	if want := (messages.Transaction{ID: c.transactionalID, Implicit: version >= produceImplicit}); c.transaction == nil || *c.transaction != want {
		c.transaction = &messages.Transaction{ID: want.ID, Implicit: want.Implicit}
	}
	return c.transaction
}

func (p *produce) appended(i int, answer messages.Appended) {
	defer p.exchange.contain()
	partition := &p.request.Partitions[i]
	partition.Code, partition.Message = answer.Code, answer.Message
	partition.BaseOffset, partition.LogAppendTime, partition.LogStartOffset = answer.BaseOffset, answer.LogAppendTime, answer.LogStartOffset
	p.finishPart()
}

// finishPart answers once the last partition has its result. From then on, p may be in use for
// another request.
func (p *produce) finishPart() {
	if p.pending.Add(-1) > 0 {
		return
	}
	x, request := &p.exchange, &p.request
	var nodes []wire.Node
	for i := range request.Topics {
		named := &request.Topics[i]
		for j := named.First; j < named.End; j++ {
			partition := &request.Partitions[j]
			if partition.Code == 0 {
				continue
			}
			x.meter.countError(partition.Code)
			if request.Acks == 0 {
				// Such a client reads no answer. A closed connection is what makes it look again.
				x.fail(fmt.Errorf("a Produce with acks=0 failed with %s", messages.CodeName(partition.Code)))
				return
			}
			if partition.Code == kerr.KafkaStorageError.Code && request.Version < produceStorageErrors {
				partition.Code = kerr.NotLeaderForPartition.Code
			}
			if partition.Code == kerr.TransactionAbortable.Code && request.Version < produceAbortable {
				partition.Code = kerr.InvalidTxnState.Code
			}
			view := x.view()
			partition.Leader = x.conn.leaderHint(view, p.topic(view, named).Partition(partition.Index), partition.Code, &nodes)
		}
	}
	var response *transport.Response
	if request.Acks != 0 {
		response = transport.NewResponse()
		response.Frame = request.AppendResponse(response.Frame, x.correlationID, nodes)
	}
	x.send(response)
}

// needWrite checks one topic of a Produce, without allocating. topic is nil if it does not exist.
func (c caller) needWrite(topic *metadata.Topic, named *wire.ProduceTopic) messages.Code {
	switch {
	case c.Unlimited():
		return 0
	case topic != nil:
		return c.needTopic(opWrite, topic.Name)
	default:
		return c.needTopic(opWrite, string(named.Name))
	}
}
