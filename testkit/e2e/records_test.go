package e2e

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/troupe-mq/troupe/testkit"
	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

// codecs is in the order of Kafka's numbers for them.
var codecs = []struct {
	name   string
	franz  kgo.CompressionCodec
	sarama sarama.CompressionCodec
}{
	{"uncompressed", kgo.NoCompression(), sarama.CompressionNone},
	{"gzip", kgo.GzipCompression(), sarama.CompressionGZIP},
	{"snappy", kgo.SnappyCompression(), sarama.CompressionSnappy},
	{"lz4", kgo.Lz4Compression(), sarama.CompressionLZ4},
	{"zstd", kgo.ZstdCompression(), sarama.CompressionZSTD},
}

// padding makes a value worth compressing, without which franz-go does not.
var padding = strings.Repeat("x", 300)

func saramaConfig() *sarama.Config {
	config := sarama.NewConfig()
	config.Version = sarama.V3_6_0_0
	config.Producer.Return.Successes, config.Producer.RequiredAcks, config.Producer.Idempotent = true, sarama.WaitForAll, true
	config.Net.MaxOpenRequests = 1
	config.Consumer.Offsets.Initial, config.Consumer.MaxWaitTime = sarama.OffsetOldest, 20*time.Millisecond
	config.Consumer.Group.Rebalance.Retry.Backoff, config.Metadata.Retry.Backoff = 50*time.Millisecond, 50*time.Millisecond
	config.Consumer.Group.Rebalance.Retry.Max, config.Metadata.Retry.Max = 200, 200
	return config
}

func saramaWrite(t *testing.T, c *testkit.Cluster, codec sarama.CompressionCodec, topic string, values []string) {
	config := saramaConfig()
	config.Producer.Compression = codec
	producer := must(sarama.NewSyncProducer(c.Addrs(), config))(t)
	var messages []*sarama.ProducerMessage
	for _, value := range values {
		messages = append(messages, &sarama.ProducerMessage{Topic: topic, Value: sarama.StringEncoder(value)})
	}
	rig.Check(t, producer.SendMessages(messages))
	rig.Check(t, producer.Close())
}

func take(t *testing.T, messages <-chan *sarama.ConsumerMessage, n int) (values []string, last *sarama.ConsumerMessage) {
	for ctx := bounded(t); len(values) < n; {
		select {
		case last = <-messages:
			if last == nil {
				return values, nil
			}
			values = append(values, string(last.Value))
		case <-ctx.Done():
			return values, last
		}
	}
	return values, last
}

func saramaRead(t *testing.T, c *testkit.Cluster, topic string, n int) []string {
	consumer := must(sarama.NewConsumer(c.Addrs(), saramaConfig()))(t)
	partition := must(consumer.ConsumePartition(topic, 0, sarama.OffsetOldest))(t)
	values, _ := take(t, partition.Messages(), n)
	rig.Check(t, partition.Close())
	rig.Check(t, consumer.Close())
	return values
}

type claimHandler func(sarama.ConsumerGroupSession, sarama.ConsumerGroupClaim)

func (claimHandler) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (claimHandler) Cleanup(sarama.ConsumerGroupSession) error { return nil }
func (h claimHandler) ConsumeClaim(s sarama.ConsumerGroupSession, c sarama.ConsumerGroupClaim) error {
	h(s, c)
	return nil
}

// saramaGroupRead reads n records of a one-partition topic in a group, and commits them.
func saramaGroupRead(t *testing.T, c *testkit.Cluster, group, topic string, n int) (values []string) {
	member := must(sarama.NewConsumerGroup(c.Addrs(), group, saramaConfig()))(t)
	ctx, cancel := context.WithCancel(bounded(t))
	defer cancel()
	rig.Check(t, member.Consume(ctx, []string{topic}, claimHandler(func(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) {
		var last *sarama.ConsumerMessage
		values, last = take(t, claim.Messages(), n)
		if last != nil {
			session.MarkMessage(last, "")
			session.Commit()
		}
	})))
	rig.Check(t, member.Close())
	return values
}

func TestEveryCodecWithBothClients(t *testing.T) {
	c := start(t, 1)
	for number, codec := range codecs {
		t.Run(codec.name, func(t *testing.T) {
			topic := codec.name
			c.CreateTopic(topic, 1)
			want := numbered(padding, 200)
			var records []*kgo.Record
			for _, value := range want[:100] {
				records = append(records, &kgo.Record{Topic: topic, Value: []byte(value)})
			}
			rig.Check(t, connect(t, c, kgo.ProducerBatchCompression(codec.franz)).ProduceSync(bounded(t), records...).FirstErr())
			saramaWrite(t, c, codec.sarama, topic, want[100:])

			got := read(t, c, topic, 0, len(want))
			equal(t, "franz-go alone", valuesOf(got), want)
			for i, r := range got {
				if r.Offset != int64(i) || int(r.Attrs.CompressionType()) != number {
					t.Fatalf("record %d has offset %d and codec %d", i, r.Offset, r.Attrs.CompressionType())
				}
			}
			equal(t, "sarama alone", saramaRead(t, c, topic, len(want)), want)

			// One group passes from one client to the other, at the committed offset.
			equal(t, "sarama in a group", saramaGroupRead(t, c, topic, topic, 150), want[:150])
			member := connect(t, c, kgo.ConsumerGroup(topic), kgo.ConsumeTopics(topic))
			equal(t, "franz-go in that group", valuesOf(poll(t, member, 50)), want[150:])
		})
	}
}

func TestTopicCompressionReencodes(t *testing.T) {
	c := start(t, 1)
	for number, stored := range codecs {
		c.CreateTopic(stored.name, 1, "compression.type="+stored.name)
		want := numbered(padding, len(codecs))
		for i, sent := range codecs {
			write(t, connect(t, c, kgo.ProducerBatchCompression(sent.franz)), stored.name, 0, want[i])
		}
		got := read(t, c, stored.name, 0, len(want))
		equal(t, stored.name, valuesOf(got), want)
		equal(t, stored.name+" by sarama", saramaRead(t, c, stored.name, len(want)), want)
		if slices.ContainsFunc(got, func(r *kgo.Record) bool { return int(r.Attrs.CompressionType()) != number }) {
			t.Errorf("a batch in topic %s has another codec", stored.name)
		}
	}
}

func TestKeysHeadersAndNullsComeBackAsSent(t *testing.T) {
	c := start(t, 1)
	c.CreateTopic("t", 1)
	shapes := []kgo.Record{
		{Key: nil, Value: nil},
		{Key: []byte{}, Value: []byte{}},
		{Key: []byte("tombstone"), Value: nil},
		{Key: []byte{0, 255}, Value: make([]byte, 900_000)},
		{Value: []byte("v"), Headers: []kgo.RecordHeader{{Key: "a", Value: []byte("1")}, {Key: "a", Value: nil}, {Key: "", Value: []byte{}}}},
	}
	producer := connect(t, c, uncompressed())
	for _, shape := range shapes {
		shape.Topic = "t"
		rig.Check(t, producer.ProduceSync(bounded(t), &shape).FirstErr())
	}
	for i, got := range read(t, c, "t", 0, len(shapes)) {
		want := shapes[i]
		if !reflect.DeepEqual([][]byte{got.Key, got.Value}, [][]byte{want.Key, want.Value}) ||
			len(got.Headers)+len(want.Headers) > 0 && !reflect.DeepEqual(got.Headers, want.Headers) {
			t.Errorf("record %d came back with key %q, %d bytes of value and headers %q", i, got.Key, len(got.Value), got.Headers)
		}
	}
}

func TestTimestamps(t *testing.T) {
	c := start(t, 1)
	c.CreateTopic("created", 1, "retention.ms=-1")
	c.CreateTopic("appended", 1, "message.timestamp.type=LogAppendTime")
	producer := connect(t, c, kgo.ManualFlushing())
	began := time.Now().Truncate(time.Millisecond)
	times := []int64{1000, 3000, 9000, 5000}
	for _, topic := range []string{"created", "appended"} {
		for _, ms := range times {
			producer.Produce(t.Context(), &kgo.Record{Topic: topic, Timestamp: time.UnixMilli(ms)}, nil)
		}
	}
	rig.Check(t, producer.Flush(bounded(t)))
	for i, r := range read(t, c, "created", 0, len(times)) {
		if r.Timestamp.UnixMilli() != times[i] || r.Attrs.TimestampType() != 0 {
			t.Errorf("under CreateTime record %d has %d, of type %d", i, r.Timestamp.UnixMilli(), r.Attrs.TimestampType())
		}
	}
	for i, r := range read(t, c, "appended", 0, len(times)) {
		if r.Timestamp.Before(began) || r.Timestamp.After(time.Now()) || r.Attrs.TimestampType() != 1 {
			t.Errorf("under LogAppendTime record %d has %v, of type %d", i, r.Timestamp, r.Attrs.TimestampType())
		}
	}
	adm := admin(t, c)
	for at, want := range map[int64][2]int64{0: {0, 1000}, 1001: {1, 3000}, 5000: {2, 9000}} {
		got := must(adm.ListOffsetsAfterMilli(bounded(t), at, "created"))(t)["created"][0]
		equal(t, fmt.Sprint("the first record from time ", at), []int64{got.Offset, got.Timestamp}, want[:])
	}
	latest := must(adm.ListMaxTimestampOffsets(bounded(t), "created"))(t)["created"][0]
	equal(t, "the greatest timestamp", []int64{latest.Offset, latest.Timestamp}, []int64{2, 9000})
}

func TestEveryAcksLevelStores(t *testing.T) {
	c := start(t, 1)
	for name, acks := range map[string]kgo.Acks{"none": kgo.NoAck(), "leader": kgo.LeaderAck(), "all": kgo.AllISRAcks()} {
		c.CreateTopic(name, 1)
		want := numbered(name, 50)
		write(t, connect(t, c, kgo.RequiredAcks(acks), kgo.DisableIdempotentWrite()), name, 0, want...)
		equal(t, name, valuesOf(read(t, c, name, 0, len(want))), want)
	}
	_, err := fetch(c.Addrs()[0], "all", 0, 51)
	wantError(t, "a fetch past the end", err, kerr.OffsetOutOfRange)
}
