package client_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/testkit"
)

type (
	textMessage  = client.Message[client.None, string]
	textConsumer = client.Consumer[client.None, string]
	textConfig   = client.ConsumerConfig[client.None, string]
	poller       interface {
		Poll(context.Context) ([]textMessage, error)
	}
)

const shortSession = 400 * time.Millisecond

var balancers = map[string]client.Balancer{
	"sticky": client.BalanceSticky, "range": client.BalanceRange, "round robin": client.BalanceRoundRobin, "on broker": client.BalanceOnBroker,
}

// groupFixture is a cluster with quick groups, and an independent client to write and check with.
type groupFixture struct {
	*testkit.Cluster
	t     *testing.T
	ctx   context.Context
	other *kgo.Client
}

func newGroupFixture(t *testing.T, options ...testkit.Option) *groupFixture {
	t.Helper()
	for key, value := range map[string]string{
		"group.initial.rebalance.delay.ms": "0", "group.min.session.timeout.ms": "100",
		"group.consumer.min.heartbeat.interval.ms": "20", "group.consumer.heartbeat.interval.ms": "20",
		"group.consumer.min.session.timeout.ms": "100", "group.consumer.session.timeout.ms": "1000",
	} {
		options = slices.Insert(options, 0, testkit.Setting(key, value))
	}
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	t.Cleanup(cancel)
	s := &groupFixture{Cluster: testkit.NewCluster(t, append(options, testkit.Logger(slog.New(slog.DiscardHandler)))...), t: t, ctx: ctx}
	s.other = s.independent()
	return s
}

func (s *groupFixture) ok(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *groupFixture) is(err, want error) {
	s.t.Helper()
	if !errors.Is(err, want) {
		s.t.Fatalf("got the error %v, want %v", err, want)
	}
}

func (s *groupFixture) same(got any, want string) {
	s.t.Helper()
	if fmt.Sprint(got) != want {
		s.t.Fatalf("got %v, want %s", got, want)
	}
}

func (s *groupFixture) until(what string, met func() bool) {
	s.t.Helper()
	for tick := time.Tick(5 * time.Millisecond); !met(); {
		select {
		case <-tick:
		case <-s.ctx.Done():
			s.t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func (s *groupFixture) independent(options ...kgo.Opt) *kgo.Client {
	other, err := kgo.NewClient(append([]kgo.Opt{
		kgo.SeedBrokers(s.Addrs()...), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0),
		kgo.MetadataMinAge(20 * time.Millisecond), kgo.RetryBackoffFn(func(int) time.Duration { return 20 * time.Millisecond }),
	}, options...)...)
	s.ok(err)
	s.t.Cleanup(other.Close)
	return other
}

func (s *groupFixture) write(topic string, partition int32, values ...string) {
	s.t.Helper()
	s.writeWith(s.other, topic, partition, values...)
}

func (s *groupFixture) writeWith(other *kgo.Client, topic string, partition int32, values ...string) {
	s.t.Helper()
	var records []*kgo.Record
	for _, value := range values {
		records = append(records, &kgo.Record{Topic: topic, Partition: partition, Value: []byte(value)})
	}
	s.ok(other.ProduceSync(s.ctx, records...).FirstErr())
}

// commit returns group g's offset, or -1.
func (s *groupFixture) commit(topic string, partition int32) int64 {
	s.t.Helper()
	var offsets kadm.OffsetResponses
	s.until("the coordinator answers", func() bool {
		var err error
		// A client that has been used before may cling to a coordinator that is down.
		offsets, err = kadm.NewClient(s.independent()).FetchOffsets(s.ctx, "g")
		return err == nil || errors.Is(err, kerr.GroupIDNotFound)
	})
	if offset, found := offsets.Lookup(topic, partition); found {
		return offset.At
	}
	return -1
}

// connect returns a client whose connections go through line, which may be nil.
func (s *groupFixture) connect(line *faultyDialer) *client.Client {
	config := client.Config{
		Brokers: s.Addrs(), RetryBackoff: 5 * time.Millisecond, MaxRetryBackoff: 50 * time.Millisecond, MetadataMaxAge: 100 * time.Millisecond,
		Logger: slog.New(slog.NewTextHandler(s.t.Output(), nil)),
	}
	if line != nil {
		config.Dial = line.dial
	}
	c, err := client.New(config)
	s.ok(err)
	s.t.Cleanup(func() { _ = c.Close(endedContext()) })
	return c
}

func endedContext() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}

var quickFetch = client.FetchConfig{MaxWait: 20 * time.Millisecond}

func (s *groupFixture) reader(topic string) *client.Reader[client.None, string] {
	s.t.Helper()
	r, err := client.NewReader(s.connect(nil), client.ReaderConfig[client.None, string]{Fetch: quickFetch})
	s.ok(err)
	s.ok(r.AssignTopic(s.ctx, client.AtStart(), topic))
	return r
}

// consumer returns a member of group g, by default on topic "in".
func (s *groupFixture) consumer(c *client.Client, config textConfig) *textConsumer {
	s.t.Helper()
	config.Group, config.Fetch.MaxWait = "g", quickFetch.MaxWait
	if config.Topics == nil && config.Pattern == nil {
		config.Topics = []string{"in"}
	}
	if config.Balancer != client.BalanceOnBroker {
		config.HeartbeatInterval = 20 * time.Millisecond
		if config.SessionTimeout == 0 {
			config.SessionTimeout = time.Minute
		}
	}
	consumer, err := client.NewConsumer(c, config)
	s.ok(err)
	return consumer
}

// read polls for at least n messages, and gives their values.
func (s *groupFixture) read(from poller, n int) (values []string) {
	s.t.Helper()
	for len(values) < n {
		messages, err := from.Poll(s.ctx)
		if err != nil {
			s.t.Fatalf("after %v: %v", values, err)
		}
		for _, m := range messages {
			values = append(values, m.Value)
		}
	}
	return values
}

// failure polls for an error, which must come before any message.
func (s *groupFixture) failure(from poller) error {
	s.t.Helper()
	for {
		messages, err := from.Poll(s.ctx)
		if len(messages) > 0 {
			s.t.Fatalf("got %v, want an error", messages)
		}
		if err != nil {
			return err
		}
	}
}

// sharedList is a list that goroutines share.
type sharedList struct {
	mu      sync.Mutex
	entries []string
}

func (j *sharedList) add(entry string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.entries = append(j.entries, entry)
}

func (j *sharedList) list() []string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(j.entries)
}

// faultyDialer stands between a client and its brokers. Cutting it is, to them, the client's death.
type faultyDialer struct {
	// onFetch sees each fetch, and may change the response.
	onFetch func(*kmsg.FetchRequest, *kmsg.FetchResponse)

	mu    sync.Mutex
	dead  bool
	conns []net.Conn
}

func (l *faultyDialer) cut() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.dead = true
	for _, conn := range l.conns {
		_ = conn.Close()
	}
}

func (l *faultyDialer) dial(ctx context.Context, network, address string) (net.Conn, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.dead {
		return nil, errors.New("the line is cut")
	}
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	l.conns = append(l.conns, conn)
	if l.onFetch == nil {
		return conn, nil
	}
	return &tappedConn{Conn: conn, line: l, requests: make(chan []byte, 100)}, nil
}

type tappedConn struct {
	net.Conn
	line     *faultyDialer
	requests chan []byte
	unread   bytes.Buffer
}

func (c *tappedConn) Write(frame []byte) (int, error) {
	c.requests <- slices.Clone(frame)
	return c.Conn.Write(frame)
}

func (c *tappedConn) Read(p []byte) (int, error) {
	if be := binary.BigEndian; c.unread.Len() == 0 {
		var size [4]byte
		if _, err := io.ReadFull(c.Conn, size[:]); err != nil {
			return 0, err
		}
		frame := make([]byte, be.Uint32(size[:]))
		if _, err := io.ReadFull(c.Conn, frame); err != nil {
			return 0, err
		}
		if asked := <-c.requests; kmsg.Key(be.Uint16(asked[4:])) == kmsg.Fetch {
			version := int16(be.Uint16(asked[6:]))
			request, response := &kmsg.FetchRequest{Version: version}, &kmsg.FetchResponse{Version: version}
			if err := errors.Join(request.ReadFrom(asked[15+be.Uint16(asked[12:]):]), response.ReadFrom(frame[5:])); err != nil {
				return 0, err
			}
			c.line.onFetch(request, response)
			frame = response.AppendTo(frame[:5:5])
		}
		c.unread.Write(append(be.AppendUint32(nil, uint32(len(frame))), frame...))
	}
	return c.unread.Read(p)
}
