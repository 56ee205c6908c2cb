package workload

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/troupe-mq/troupe/client"
)

// SDK is Troupe's own client as a [Client], with timeouts of about a second. It
// always uses the newest transaction protocol that the cluster has.
type SDK struct{}

type sdkMessage = client.Message[[]byte, []byte]

func (SDK) Producer(config ProducerConfig) (Producer, error) {
	return newSDKProducer(config)
}

func (SDK) Consumer(config ConsumerConfig) (Consumer, error) {
	c, err := connectSDK(config.Connection)
	if err != nil {
		return nil, err
	}
	if config.Group != "" {
		return newSDKMember(c, config)
	}
	reader, err := client.NewReader(c.Client, client.ReaderConfig[[]byte, []byte]{
		Reset: client.ResetNever, Fetch: client.FetchConfig{ReadUncommitted: !config.ReadCommitted, MaxMessages: sdkMaxMessages},
	})
	return &sdkReader{sdkClient: c, reader: reader, unassigned: config.Topics}, err
}

func (SDK) Relay(producer ProducerConfig, consumer ConsumerConfig) (Relay, error) {
	p, err := newSDKProducer(producer)
	if err != nil {
		return nil, err
	}
	m, err := newSDKMember(p.sdkClient, consumer)
	return &sdkRelay{sdkProducer: p, member: m}, err
}

// sdkMaxMessages lets a consumer that rests between polls catch up.
const sdkMaxMessages = 50_000

type sdkClient struct{ *client.Client }

func connectSDK(c Connection) (sdkClient, error) {
	connected, err := client.New(client.Config{
		Brokers: c.Bootstrap, ClientID: c.Name, Dial: c.Dial, Logger: slog.New(slog.DiscardHandler),
		DialTimeout: time.Second, RequestTimeout: 2 * time.Second, MaxRetryBackoff: 250 * time.Millisecond,
		// A broker that is cut off from its peers can give old metadata without an error.
		MetadataMaxAge: 5 * time.Second,
	})
	return sdkClient{connected}, err
}

// Close is brief, so that it may leave a transaction open or a member in its group.
func (c sdkClient) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = c.Client.Close(ctx)
}

var sdkCodecs = map[string]client.Compression{"gzip": client.Gzip, "snappy": client.Snappy, "lz4": client.LZ4, "zstd": client.Zstd}

type sdkProducer struct {
	sdkClient
	producer *client.Producer[[]byte, []byte]
}

func newSDKProducer(config ProducerConfig) (*sdkProducer, error) {
	c, err := connectSDK(config.Connection)
	if err != nil {
		return nil, err
	}
	settings := client.ProducerConfig[[]byte, []byte]{Compression: sdkCodecs[config.Codec], BatchBytes: 32 << 10, DeliveryTimeout: time.Hour}
	if config.LeaderAck {
		settings.Acks = client.AcksLeader
	}
	if config.TransactionalID != "" {
		settings.TransactionalID, settings.TransactionTimeout = config.TransactionalID, transactionTimeout
		settings.DeliveryTimeout = 2 * transactionTimeout
	}
	producer, err := client.NewProducer(c.Client, settings)
	return &sdkProducer{c, producer}, err
}

func (p *sdkProducer) Send(r Record, done func(int64, error)) {
	err := p.producer.SendFunc(context.Background(), client.Record[[]byte, []byte]{
		Topic: r.Topic, Partition: &r.Partition, Key: r.Key, Value: r.Value, Headers: []client.Header{{Key: "tag", Value: r.Tag}},
	}, func(result client.Result, err error) { done(result.Offset, err) })
	if err != nil {
		done(-1, err)
	}
}

func (p *sdkProducer) Flush(ctx context.Context) error { return p.producer.Flush(ctx) }

func (p *sdkProducer) Begin() error { return p.producer.Begin(context.Background()) }

func (p *sdkProducer) End(ctx context.Context, commit bool) (bool, error) {
	if commit {
		if err := p.producer.Commit(ctx); !errors.Is(err, client.ErrAbortRequired) {
			return err == nil, err
		}
	}
	return false, p.producer.Abort(ctx)
}

type sdkReader struct {
	sdkClient
	reader     *client.Reader[[]byte, []byte]
	unassigned []string
}

func (r *sdkReader) Poll(ctx context.Context) ([]Record, error) {
	for ; len(r.unassigned) > 0; r.unassigned = r.unassigned[1:] {
		if err := r.reader.AssignTopic(ctx, client.AtStart(), r.unassigned[0]); err != nil {
			return fromMessages(ctx, nil, err)
		}
	}
	messages, err := r.reader.Poll(ctx)
	return fromMessages(ctx, messages, err)
}

func (r *sdkReader) Commit(context.Context, map[client.TopicPartition]int64) error {
	return errors.New("a consumer with no group cannot commit")
}

var sdkBalancers = map[Protocol]client.Balancer{Eager: client.BalanceRange, Cooperative: client.BalanceSticky, Incremental: client.BalanceOnBroker}

type sdkMember struct {
	sdkClient
	consumer *client.Consumer[[]byte, []byte]
}

func newSDKMember(c sdkClient, config ConsumerConfig) (m *sdkMember, err error) {
	m = &sdkMember{sdkClient: c}
	settings := client.ConsumerConfig[[]byte, []byte]{
		Group: config.Group, Topics: config.Topics, Balancer: sdkBalancers[config.Protocol], ManualCommit: true, PollTimeout: sessionTimeout,
		Reset: client.ResetNever, Fetch: client.FetchConfig{ReadUncommitted: !config.ReadCommitted, MaxMessages: sdkMaxMessages},
	}
	if config.Protocol != Incremental {
		settings.SessionTimeout, settings.HeartbeatInterval = sessionTimeout, heartbeatInterval
	}
	if config.Gained != nil {
		settings.OnAssigned = func(_ context.Context, gained []client.TopicPartition) {
			config.Gained(m.consumer.Membership().Generation, gained)
		}
		settings.OnRevoked = func(_ context.Context, lost []client.TopicPartition) { config.Lost(lost) }
	}
	m.consumer, err = client.NewConsumer(c.Client, settings)
	return m, err
}

func (m *sdkMember) poll(ctx context.Context) ([]sdkMessage, error) {
	messages, err := m.consumer.Poll(ctx)
	if failure, ok := errors.AsType[*client.PartitionError](err); ok && errors.Is(err, client.ErrNoOffset) {
		return nil, m.consumer.Seek(client.AtStart(), failure.Partition)
	}
	return messages, err
}

func (m *sdkMember) Poll(ctx context.Context) ([]Record, error) {
	messages, err := m.poll(ctx)
	return fromMessages(ctx, messages, err)
}

func (m *sdkMember) Commit(ctx context.Context, offsets map[client.TopicPartition]int64) error {
	converted := map[client.TopicPartition]client.Offset{}
	for p, next := range offsets {
		converted[p] = client.Offset{Next: next}
	}
	return m.consumer.CommitOffsets(ctx, converted)
}

// sdkRelay polls once in each transaction.
type sdkRelay struct {
	*sdkProducer
	member *sdkMember
	polled []sdkMessage
}

func (r *sdkRelay) Poll(ctx context.Context) (_ []Record, err error) {
	r.polled, err = r.member.poll(ctx)
	return fromMessages(ctx, r.polled, err)
}

func (r *sdkRelay) End(ctx context.Context, commit bool) (committed bool, err error) {
	consumer := r.member.consumer
	firsts, offsets := map[client.TopicPartition]int64{}, map[client.TopicPartition]client.Offset{}
	for _, m := range r.polled {
		if _, seen := firsts[m.TopicPartition()]; !seen {
			firsts[m.TopicPartition()] = m.Offset
		}
		offsets[m.TopicPartition()] = m.Next()
	}
	if commit && len(offsets) > 0 {
		commit = r.producer.SendOffsets(ctx, consumer.Membership(), offsets) == nil
	}
	committed, err = r.sdkProducer.End(ctx, commit)
	if !committed {
		for p, first := range firsts {
			err = errors.Join(err, consumer.Seek(client.AtOffset(first), p))
		}
	}
	return committed, err
}

func fromMessages(ctx context.Context, messages []sdkMessage, err error) ([]Record, error) {
	if err != nil && !errors.Is(err, ctx.Err()) {
		return nil, err
	}
	records := make([]Record, len(messages))
	for i, m := range messages {
		records[i] = Record{TopicPartition: m.TopicPartition(), Offset: m.Offset, Key: m.Key, Value: m.Value}
		if len(m.Headers) == 1 {
			records[i].Tag = m.Headers[0].Value
		}
	}
	return records, nil
}
