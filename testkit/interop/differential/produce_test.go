//go:build integration

package differential

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

// epoch is the start of the scripts' timestamps. It is recent enough for retention to
// keep the records, and too old to pass for the brokers' own time.
var epoch = time.Now().Add(-time.Hour).UnixMilli()

// records makes a batch with a record at each of those times after epoch.
func records(builder batch.Builder, times ...int64) []byte {
	for _, t := range times {
		builder.Add(epoch+t, fmt.Append(nil, "key", t), bytes.Repeat([]byte("value"), 20), batch.Header{Key: "h", Value: []byte("v")})
	}
	return builder.Build()
}

func plain(times ...int64) []byte { return records(batch.Builder{}, times...) }

// edited changes a batch, and gives it a good checksum again.
func edited(t rig.T, data []byte, edit func(*kmsg.RecordBatch)) []byte {
	var b kmsg.RecordBatch
	rig.Check(t, b.ReadFrom(slices.Clone(data)))
	edit(&b)
	data = b.AppendTo(nil)
	binary.BigEndian.PutUint32(data[8:], uint32(len(data)-12))
	binary.BigEndian.PutUint32(data[17:], crc32.Checksum(data[21:], crc32.MakeTable(crc32.Castagnoli)))
	return data
}

func produceRequest(version, acks int16, to topic, partition int32, data []byte) *kmsg.ProduceRequest {
	return &kmsg.ProduceRequest{Version: version, Acks: acks, TimeoutMillis: 30_000, Topics: []kmsg.ProduceRequestTopic{
		{Topic: to.name, TopicID: to.id, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: partition, Records: data}}},
	}}
}

func (s *session) write(to topic, partition int32, batches ...[]byte) {
	for _, data := range batches {
		s.ask("setting up", produceRequest(12, -1, to, partition, data))
	}
}

func produce(s *session) {
	to, stamped := s.createTopic("produced", 2), s.createTopic("stamped", 1, "message.timestamp.type", "LogAppendTime")
	recoded, internal := s.createTopic("recoded", 1, "compression.type", "lz4"), s.awaitGroups()
	for v := range int16(3) {
		s.ask("advertised for old clients, but not served", produceRequest(v, 1, to, 0, plain(0)))
	}
	for v := range versions(kmsg.Produce) {
		s.ask("acks=1", produceRequest(v, 1, to, 0, plain(0, 1)))
		s.post(produceRequest(v, 0, to, 0, plain(2)))
		s.ask("acks=all after acks=0", produceRequest(v, -1, to, 0, plain(3)))
		s.ask("acks=0 with an error", produceRequest(v, 0, to, 5, plain(0)))
		s.ask("acks=2", produceRequest(v, 2, to, 0, plain(0)))
		s.ask("a missing topic", produceRequest(v, 1, missing, 0, plain(0)))
		s.ask("an internal topic", produceRequest(v, 1, internal, 0, plain(0)))
		s.ask("log append time", produceRequest(v, 1, stamped, 0, plain(0, 1)))
		for codec := batch.Gzip; codec <= batch.Zstd; codec++ {
			s.ask(codec.String(), produceRequest(v, 1, to, 1, records(batch.Builder{Codec: codec}, 5, 4)))
		}
		mixed := produceRequest(v, -1, to, 0, plain(4))
		mixed.Topics[0].Partitions = append(mixed.Topics[0].Partitions, kmsg.ProduceRequestTopicPartition{Partition: -1, Records: plain(0)})
		mixed.Topics = append(mixed.Topics, produceRequest(v, -1, recoded, 0, records(batch.Builder{Codec: batch.Gzip}, 1, 2)).Topics...)
		s.ask("several partitions", mixed)
	}
	for _, written := range []topic{to, stamped, recoded} {
		s.ask("what "+written.name+" holds", fetchRequest(17, written, 0, 0))
	}
}

func badBatches(s *session) {
	to := s.createTopic("guarded", 1, "max.message.bytes", "1000", "cleanup.policy", "compact", "message.timestamp.before.max.ms", "86400000")
	good, zipped := plain(0, 1), records(batch.Builder{Codec: batch.Gzip}, 0, 1)
	flipped := slices.Clone(good)
	flipped[len(flipped)-1]++
	var keyless batch.Builder
	keyless.Add(epoch, []byte("k"), nil)
	keyless.Add(epoch, nil, []byte("v"))
	edit := func(data []byte, edit func(*kmsg.RecordBatch)) []byte { return edited(s.t, data, edit) }
	for _, c := range []struct {
		label string
		data  []byte
	}{
		{"empty", []byte{}},
		{"cut short", good[:len(good)-5]},
		{"a bad checksum", flipped},
		{"two batches", slices.Concat(good, good)},
		{"too large", plain(0, 1, 2, 3, 4, 5, 6, 7, 8, 9)},
		{"no key", keyless.Build()},
		{"too old", plain(0, -2*86400000)},
		{"too new", plain(86400000)},
		{"magic 1", edit(good, func(b *kmsg.RecordBatch) { b.Magic = 1 })},
		{"a base offset", edit(good, func(b *kmsg.RecordBatch) { b.FirstOffset = 5 })},
		{"a control batch", edit(good, func(b *kmsg.RecordBatch) { b.Attributes |= 0x20 })},
		{"log append time", edit(good, func(b *kmsg.RecordBatch) { b.Attributes |= 0x08 })},
		{"a wrong last offset", edit(good, func(b *kmsg.RecordBatch) { b.LastOffsetDelta = 5 })},
		{"fewer records than it says", edit(good, func(b *kmsg.RecordBatch) { b.NumRecords, b.LastOffsetDelta = 3, 2 })},
		{"more records than it says", edit(good, func(b *kmsg.RecordBatch) { b.NumRecords, b.LastOffsetDelta = 1, 0 })},
		{"fewer compressed records than it says", edit(zipped, func(b *kmsg.RecordBatch) { b.NumRecords, b.LastOffsetDelta = 3, 2 })},
		{"no records", edit(good, func(b *kmsg.RecordBatch) { b.NumRecords, b.LastOffsetDelta, b.Records = 0, -1, nil })},
		{"a producer without a sequence", edit(good, func(b *kmsg.RecordBatch) { b.ProducerID, b.ProducerEpoch = 5, 0 })},
		{"not gzip", edit(good, func(b *kmsg.RecordBatch) { b.Attributes |= 1 })},
		{"an unknown codec", edit(good, func(b *kmsg.RecordBatch) { b.Attributes |= 7 })},
		{"a transaction without an ID", records(batch.Builder{Producer: &batch.Producer{ID: 5, Transactional: true}}, 0)},
		{"a wrong max timestamp", edit(good, func(b *kmsg.RecordBatch) { b.MaxTimestamp += 100 })},
	} {
		for _, v := range []int16{7, 13} {
			s.ask(c.label, produceRequest(v, 1, to, 0, c.data))
		}
	}
	s.ask("what was stored", fetchRequest(17, to, 0))

	for _, limit := range []string{"50", "150"} {
		bounded := s.createTopic("guarded-"+limit, 1, "max.decompressed.message.bytes", limit)
		s.ask("records that expand past "+limit, produceRequest(7, 1, bounded, 0, zipped))
		s.ask("plain records past "+limit, produceRequest(7, 1, bounded, 0, good))
	}
	stamped := s.createTopic("guarded-time", 1, "message.timestamp.type", "LogAppendTime")
	s.ask("log append time on both", produceRequest(7, 1, stamped, 0, edit(good, func(b *kmsg.RecordBatch) { b.Attributes |= 0x08 })))
}

func idempotence(s *session) {
	until(s.connection, kmsg.NewPtrInitProducerIDRequest(), func(r *kmsg.InitProducerIDResponse) bool { return r.ErrorCode == 0 })
	for v := range versions(kmsg.InitProducerID) {
		request := &kmsg.InitProducerIDRequest{Version: v, ProducerID: -1, ProducerEpoch: -1}
		request.ProducerID = s.ask("new", request).(*kmsg.InitProducerIDResponse).ProducerID
		s.ask("an ID without an epoch", request)
		request.ProducerEpoch = 0
		s.ask("renewed", request)
		s.ask("an empty transactional ID", &kmsg.InitProducerIDRequest{Version: v, TransactionalID: new(""), ProducerID: -1, ProducerEpoch: -1})
	}

	to := s.createTopic("idempotent", 1)
	send := func(label string, id int64, epoch int16, sequence int32) {
		data := records(batch.Builder{Producer: &batch.Producer{ID: id, Epoch: epoch, Sequence: sequence}}, 0, 1)
		s.ask(label, produceRequest(12, -1, to, 0, data))
	}
	for i := range int32(7) {
		send("in order", 900, 0, 2*i)
	}
	send("the last again", 900, 0, 12)
	send("the fifth last again", 900, 0, 4)
	send("the sixth last again", 900, 0, 2)
	send("an overlap", 900, 0, 13)
	send("a gap", 900, 0, 20)
	send("a new epoch that does not start at 0", 900, 1, 14)
	send("a new epoch", 900, 1, 0)
	send("the old epoch", 900, 0, 14)
	send("an unknown producer in mid-sequence", 901, 3, math.MaxInt32)
	send("after the wrap", 901, 3, 1)
	s.ask("what was stored", fetchRequest(17, to, 0))
}
