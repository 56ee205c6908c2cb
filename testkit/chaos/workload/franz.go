package workload

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/troupe-mq/troupe/client"
)

// Franz is franz-go as a [Client], with timeouts of about a second.
type Franz struct{}

func (Franz) Producer(config ProducerConfig) (Producer, error) {
	client, err := kgo.NewClient(append(connectionOptions(config.Connection), producerOptions(config)...)...)
	return franzProducer{client}, err
}

func (Franz) Consumer(config ConsumerConfig) (Consumer, error) {
	options := append(connectionOptions(config.Connection), consumerOptions(config)...)
	if config.Group != "" {
		options = append(options, kgo.DisableAutoCommit(), kgo.BlockRebalanceOnPoll(),
			kgo.OnPartitionsAssigned(func(_ context.Context, client *kgo.Client, gained map[string][]int32) {
				_, generation := client.GroupMetadata()
				config.Gained(generation, flatten(gained))
			}),
			kgo.OnPartitionsRevoked(func(_ context.Context, _ *kgo.Client, lost map[string][]int32) { config.Lost(flatten(lost)) }),
			kgo.OnPartitionsLost(func(_ context.Context, _ *kgo.Client, lost map[string][]int32) { config.Lost(flatten(lost)) }))
	}
	client, err := kgo.NewClient(options...)
	return franzConsumer{client}, err
}

func (Franz) Relay(producer ProducerConfig, consumer ConsumerConfig) (Relay, error) {
	options := append(connectionOptions(producer.Connection), producerOptions(producer)...)
	session, err := kgo.NewGroupTransactSession(append(options, consumerOptions(consumer)...)...)
	if err != nil {
		return nil, err
	}
	return franzRelay{franzProducer{session.Client()}, session}, nil
}

func connectionOptions(c Connection) []kgo.Opt {
	return []kgo.Opt{
		kgo.ClientID(c.Name), kgo.SeedBrokers(c.Bootstrap...), kgo.Dialer(failFast(c.Dial)),
		kgo.RequestTimeoutOverhead(time.Second), kgo.MetadataMinAge(250 * time.Millisecond),
		// A broker that is cut off from its peers can give old metadata without an error.
		kgo.MetadataMaxAge(5 * time.Second),
		kgo.RetryBackoffFn(func(int) time.Duration { return 150 * time.Millisecond }),
		// Otherwise a connection that is cut at its first request counts as a TLS mismatch.
		kgo.AlwaysRetryEOF(),
	}
}

// failFast repeats a dial's timeout, at once, for the next second. franz-go dials a
// broker anew for each queued request in turn, so a Metadata request that it sends to
// a host that is cut off would wait for ten timeouts or so.
func failFast(dial DialFunc) DialFunc {
	var timeouts sync.Map // by address
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		if err, recent := timeouts.Load(address); recent {
			return nil, err.(error)
		}
		conn, err := dial(ctx, network, address)
		if failure, ok := errors.AsType[net.Error](err); ok && failure.Timeout() && ctx.Err() == nil {
			timeouts.Store(address, err)
			time.AfterFunc(time.Second, func() { timeouts.Delete(address) })
		}
		return conn, err
	}
}

var franzCodecs = map[string]kgo.CompressionCodec{
	"none": kgo.NoCompression(), "gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(),
	"lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
}

func producerOptions(config ProducerConfig) []kgo.Opt {
	options := []kgo.Opt{
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(franzCodecs[config.Codec]),
		kgo.ProducerLinger(5 * time.Millisecond), kgo.ProducerBatchMaxBytes(32 << 10), kgo.MaxBufferedRecords(1 << 20),
		kgo.ProduceRequestTimeout(time.Second), kgo.UnknownTopicRetries(-1), kgo.StopProducerOnDataLossDetected(),
	}
	if config.LeaderAck {
		options = append(options, kgo.RequiredAcks(kgo.LeaderAck()), kgo.DisableIdempotentWrite())
	}
	if config.TransactionalID != "" {
		options = append(options, kgo.TransactionalID(config.TransactionalID), kgo.TransactionTimeout(transactionTimeout))
	}
	if config.OldTransactions {
		options = append(options, kgo.MaxVersions(kversion.V3_7_0()))
	}
	return options
}

func consumerOptions(config ConsumerConfig) []kgo.Opt {
	options := []kgo.Opt{
		kgo.ConsumeTopics(config.Topics...), kgo.ConsumeResetOffset(kgo.NoResetOffset().AtStart()), kgo.FetchMaxWait(500 * time.Millisecond),
	}
	if config.ReadCommitted {
		options = append(options, kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	}
	if config.Group == "" {
		return options
	}
	options = append(options, kgo.ConsumerGroup(config.Group),
		kgo.SessionTimeout(sessionTimeout), kgo.RebalanceTimeout(sessionTimeout), kgo.HeartbeatInterval(heartbeatInterval))
	switch config.Protocol {
	case Eager:
		options = append(options, kgo.Balancers(kgo.RangeBalancer()))
	case Cooperative:
		options = append(options, kgo.Balancers(kgo.CooperativeStickyBalancer()))
	case Incremental:
		options = append(options, kgo.Balancers(kgo.CooperativeStickyBalancer()), kgo.ServerSideBalancer())
	}
	return options
}

func flatten(topics map[string][]int32) (partitions []client.TopicPartition) {
	for topic, indexes := range topics {
		for _, index := range indexes {
			partitions = append(partitions, client.TopicPartition{Topic: topic, Partition: index})
		}
	}
	return partitions
}

type franzProducer struct{ *kgo.Client }

func (p franzProducer) Send(r Record, done func(int64, error)) {
	record := &kgo.Record{Topic: r.Topic, Partition: r.Partition, Key: r.Key, Value: r.Value, Headers: []kgo.RecordHeader{{Key: "tag", Value: r.Tag}}}
	p.Produce(context.Background(), record, func(r *kgo.Record, err error) { done(r.Offset, err) })
}

func (p franzProducer) Begin() error { return p.BeginTransaction() }

func (p franzProducer) End(ctx context.Context, commit bool) (bool, error) {
	err := p.EndTransaction(ctx, kgo.TransactionEndTry(commit))
	return commit && err == nil, err
}

type franzConsumer struct{ client *kgo.Client }

func (c franzConsumer) Poll(ctx context.Context) ([]Record, error) {
	c.client.AllowRebalance()
	return fromFetches(ctx, c.client.PollFetches(ctx))
}

func (c franzConsumer) Commit(ctx context.Context, offsets map[client.TopicPartition]int64) (err error) {
	topics, polled := map[string]map[int32]kgo.EpochOffset{}, c.client.UncommittedOffsets()
	for p, offset := range offsets {
		if topics[p.Topic] == nil {
			topics[p.Topic] = map[int32]kgo.EpochOffset{}
		}
		commit := kgo.EpochOffset{Epoch: -1, Offset: offset}
		if last := polled[p.Topic][p.Partition]; last.Offset == offset {
			commit.Epoch = last.Epoch
		}
		topics[p.Topic][p.Partition] = commit
	}
	c.client.CommitOffsetsSync(ctx, topics, func(_ *kgo.Client, _ *kmsg.OffsetCommitRequest, response *kmsg.OffsetCommitResponse, failure error) {
		if err = failure; err != nil {
			return
		}
		answered := 0
		for _, topic := range response.Topics {
			for _, p := range topic.Partitions {
				answered++
				err = errors.Join(err, kerr.ErrorForCode(p.ErrorCode))
			}
		}
		if answered != len(offsets) {
			err = fmt.Errorf("%d of %d partitions were answered", answered, len(offsets))
		}
	})
	return err
}

func (c franzConsumer) Close() { c.client.CloseAllowingRebalance() }

type franzRelay struct {
	franzProducer
	session *kgo.GroupTransactSession
}

func (r franzRelay) Begin() error { return r.session.Begin() }

func (r franzRelay) Poll(ctx context.Context) ([]Record, error) {
	return fromFetches(ctx, r.session.PollFetches(ctx))
}

func (r franzRelay) End(ctx context.Context, commit bool) (bool, error) {
	return r.session.End(ctx, kgo.TransactionEndTry(commit))
}

func fromFetches(ctx context.Context, fetches kgo.Fetches) (records []Record, err error) {
	fetches.EachError(func(topic string, index int32, failure error) {
		_, rejoins := errors.AsType[*kgo.ErrGroupSession](failure)
		if !rejoins && !errors.Is(failure, ctx.Err()) {
			err = errors.Join(err, fmt.Errorf("%s-%d: %w", topic, index, failure))
		}
	})
	fetches.EachRecord(func(r *kgo.Record) {
		record := Record{TopicPartition: client.TopicPartition{Topic: r.Topic, Partition: r.Partition}, Offset: r.Offset, Key: r.Key, Value: r.Value}
		if len(r.Headers) == 1 {
			record.Tag = r.Headers[0].Value
		}
		records = append(records, record)
	})
	return records, err
}
