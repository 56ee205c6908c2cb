package client_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"log"
	"log/slog"
	"net"
	"os"
	"reflect"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/goleak"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/testkit"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var silent = slog.New(slog.DiscardHandler)

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

// exampleHost lets an example, which has no testing.T, run a cluster.
type exampleHost struct{ cleanups []func() }

func (*exampleHost) Helper()                           {}
func (*exampleHost) Logf(string, ...any)               {}
func (*exampleHost) Fatalf(format string, args ...any) { log.Panicf(format, args...) }
func (h *exampleHost) Cleanup(f func())                { h.cleanups = append(h.cleanups, f) }

func (h *exampleHost) TempDir() string {
	dir := must(os.MkdirTemp("", "troupe-example"))
	h.Cleanup(func() { check(os.RemoveAll(dir)) })
	return dir
}

// exampleCluster starts a broker whose topics have three partitions each.
func exampleCluster(topics ...string) (addrs []string, stop func()) {
	host := new(exampleHost)
	brokers := testkit.NewCluster(host)
	for _, topic := range topics {
		brokers.CreateTopic(topic, 3)
	}
	return brokers.Addrs(), func() {
		for _, cleanup := range slices.Backward(host.cleanups) {
			cleanup()
		}
	}
}

// exampleClient is a client of an exampleCluster.
func exampleClient(topics ...string) (c *client.Client, stop func()) {
	addrs, stopCluster := exampleCluster(topics...)
	c = must(client.New(client.Config{Brokers: addrs}))
	return c, func() {
		check(c.Close(context.Background()))
		stopCluster()
	}
}

func testContext(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	t.Cleanup(cancel)
	return ctx
}

func briefly(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), 50*time.Millisecond)
	t.Cleanup(cancel)
	return ctx
}

func connect(t *testing.T, brokers *testkit.Cluster, adjust ...func(*client.Config)) *client.Client {
	config := client.Config{Brokers: brokers.Addrs(), Logger: silent, RetryBackoff: 2 * time.Millisecond, MaxRetryBackoff: 50 * time.Millisecond}
	for _, f := range adjust {
		f(&config)
	}
	c := must(client.New(config))
	t.Cleanup(func() { _ = c.Close(briefly(t)) })
	return c
}

func expect[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("%s: got %+v, want %+v", what, got, want)
	}
}

func expectError(t *testing.T, err error, wants ...error) {
	t.Helper()
	for _, want := range wants {
		if !errors.Is(err, want) {
			t.Fatalf("got the error %v, want %v", err, want)
		}
	}
}

func errorOf[T any](_ T, err error) error { return err }

// readLog returns a topic's committed records, as an independent client sees them.
func readLog(t *testing.T, brokers *testkit.Cluster, topic string) []*kgo.Record {
	t.Helper()
	ctx := testContext(t)
	left := must(connect(t, brokers).Admin().EndOffsets(ctx, topic))
	reader := must(kgo.NewClient(kgo.SeedBrokers(brokers.Addrs()...), kgo.ConsumeTopics(topic), kgo.KeepControlRecords(),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.FetchMaxWait(20*time.Millisecond), kgo.MetadataMinAge(20*time.Millisecond)))
	defer reader.Close()
	var records []*kgo.Record
	for tp, end := range left {
		if end == 0 {
			delete(left, tp)
		}
	}
	for len(left) > 0 {
		fetches := reader.PollFetches(ctx)
		check(fetches.Err())
		for _, r := range fetches.Records() {
			if tp := (client.TopicPartition{Topic: topic, Partition: r.Partition}); r.Offset+1 >= left[tp] {
				delete(left, tp)
			}
			if !r.Attrs.IsControl() {
				records = append(records, r)
			}
		}
	}
	return records
}

func loggedValues(t *testing.T, brokers *testkit.Cluster, topic string) (values []string) {
	t.Helper()
	for _, r := range readLog(t, brokers, topic) {
		values = append(values, string(r.Value))
	}
	return values
}

// tampering passes every response frame, size included, through rewrite. A nil
// result breaks the connection.
func tampering(rewrite func(key kmsg.Key, version int16, frame []byte) []byte) func(*client.Config) {
	return func(config *client.Config) {
		config.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, address)
			if err != nil {
				return nil, err
			}
			return &tamperedConn{Conn: conn, rewrite: rewrite}, nil
		}
	}
}

// onlyTo refuses every address but the cluster's, since a damaged response may name any.
func onlyTo(brokers *testkit.Cluster) func(*client.Config) {
	return func(config *client.Config) {
		dial := config.Dial
		config.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
			if !slices.Contains(brokers.Addrs(), address) {
				return nil, errors.New("not one of the test's brokers")
			}
			return dial(ctx, network, address)
		}
	}
}

type tamperedConn struct {
	net.Conn
	rewrite func(kmsg.Key, int16, []byte) []byte
	// asked maps a correlation ID to its request's key and version.
	asked sync.Map
	ready bytes.Buffer
}

func (c *tamperedConn) Write(request []byte) (int, error) {
	c.asked.Store(string(request[8:12]), [4]byte(request[4:8]))
	return c.Conn.Write(request)
}

func (c *tamperedConn) Read(p []byte) (int, error) {
	for c.ready.Len() == 0 {
		var size [4]byte
		if _, err := io.ReadFull(c.Conn, size[:]); err != nil {
			return 0, err
		}
		frame := append(size[:], make([]byte, binary.BigEndian.Uint32(size[:]))...)
		if _, err := io.ReadFull(c.Conn, frame[4:]); err != nil {
			return 0, err
		}
		asked, _ := c.asked.LoadAndDelete(string(frame[4:8]))
		head := asked.([4]byte)
		frame = c.rewrite(kmsg.Key(binary.BigEndian.Uint16(head[:])), int16(binary.BigEndian.Uint16(head[2:])), frame)
		if frame == nil {
			return 0, io.ErrUnexpectedEOF
		}
		c.ready.Write(frame)
	}
	return c.ready.Read(p)
}

// resized corrects the size of a frame whose length has changed.
func resized(frame []byte) []byte {
	binary.BigEndian.PutUint32(frame, uint32(len(frame)-4))
	return frame
}
