package kafkaapi

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/messages/coordination"
)

func TestProduceRefusals(t *testing.T) {
	b := newBench(t, nil)
	log := b.addTopic("t", map[string]string{"max.message.bytes": "200"}, 1, 2)[0]
	b.addTopic(coordination.Groups.Topic, nil, 1)
	good, corrupt := batchOf('a', 1), batchOf('a', 1)
	corrupt[len(corrupt)-2]++
	build := func(builder batch.Builder) []byte {
		builder.Add(1, nil, []byte("v"))
		return builder.Build()
	}
	at := func(version int16, request *kmsg.ProduceRequest) *kmsg.ProduceRequest {
		request.Version = version
		return request
	}
	c := b.connect()
	for want, request := range map[*kerr.Error]*kmsg.ProduceRequest{
		kerr.UnknownTopicOrPartition:    produceRequest(1, "t", 2, good),
		kerr.UnknownTopicID:             at(13, produceRequest(1, "t", 0, good)),
		kerr.NotLeaderForPartition:      produceRequest(1, "t", 1, good),
		kerr.InvalidRequiredAcks:        produceRequest(2, "t", 0, good),
		kerr.InvalidTopicException:      produceRequest(1, coordination.Groups.Topic, 0, good),
		kerr.CorruptMessage:             produceRequest(1, "t", 0, corrupt),
		kerr.InvalidRecord:              produceRequest(1, "t", 0, append(batchOf('a', 1), good...)),
		kerr.MessageTooLarge:            produceRequest(1, "t", 0, batchOf('a', 200)),
		kerr.UnsupportedCompressionType: at(6, produceRequest(1, "t", 0, build(batch.Builder{Codec: batch.Zstd}))),
	} {
		got := ask[*kmsg.ProduceResponse](c, request).Topics[0].Partitions[0]
		same(t, "code", messages.CodeName(got.ErrorCode), want.Message)
		same(t, "offset", got.BaseOffset, -1)
	}
	same(t, "batches written", len(log.batches), 0)
}

func TestProduceToAFormerLeaderNamesTheNewOne(t *testing.T) {
	b := newBench(t, nil)
	b.addTopic("t", nil, 2)
	response := ask[*kmsg.ProduceResponse](b.connect(), produceRequest(1, "t", 0, batchOf('a', 1)))
	leader := response.Topics[0].Partitions[0].CurrentLeader
	same(t, "leader and epoch", [2]int32{leader.LeaderID, leader.LeaderEpoch}, [2]int32{2, 4})
	same(t, "address", response.Brokers[0].Host, "two")
}

func TestProduceTellsTheReplicaHowToAnswer(t *testing.T) {
	b := newBench(t, nil)
	log, c := b.addTopic("t", map[string]string{"compression.type": "lz4"}, 1)[0], b.connect()
	log.hold = true
	request := produceRequest(-1, "t", 0, batchOf('a', 100))
	request.TimeoutMillis = 0
	c.send(request)
	message := log.held[0].(*messages.Append)
	same(t, "waits for the commit", message.WaitForCommit, true)
	same(t, "timeout, where 0 would mean none", message.Timeout, time.Millisecond)
	same(t, "codec", batch.Batch(message.Batch).Codec(), batch.LZ4)
	log.release()
	next[*kmsg.ProduceResponse](c)

	// An actor that fails aborts what it has answered. That must not reach a later request.
	log.hold = true
	c.send(request)
	message.Abort()
	c.expectNothing()
}

func TestProduceWithoutAcksIsAnsweredOnlyByClosing(t *testing.T) {
	b := newBench(t, nil)
	log, c := b.addTopic("t", nil, 1)[0], b.connect()
	c.send(produceRequest(0, "t", 0, batchOf('a', 1)))
	same(t, "batches written", len(log.batches), 1)
	same(t, "closed", c.closed, nil)
	c.send(produceRequest(0, "t", 5, batchOf('a', 1)))
	c.expectNothing()
	same(t, "closed", c.closed != nil, true)
}

// A replica may hold one producer's batches back, and would let another's overtake them.
func TestOnlyRequestsOfOneTransactionalIDOverlap(t *testing.T) {
	b := newBench(t, nil)
	log, c := b.addTopic("t", nil, 1)[0], b.connect()
	log.hold = true
	for _, id := range []*string{new("a"), new("a"), nil} {
		request := produceRequest(-1, "t", 0, batchOf('x', 10))
		request.TransactionID = id
		c.send(request)
	}
	same(t, "batches at the replica", log.heldCount(), 2)
	log.release()
	for offset := range int64(3) {
		same(t, "offset", next[*kmsg.ProduceResponse](c).Topics[0].Partitions[0].BaseOffset, offset)
	}
}
