package kafkaapi

import (
	"errors"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/cluster/transport"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/coordination"
	"github.com/troupe-mq/troupe/messages/wire"
	"github.com/troupe-mq/troupe/testkit/actortest"
)

// bench is a gateway on a virtual clock.
type bench struct {
	*backend
	kit     *actortest.Kit
	gateway *Gateway
}

func newBench(t testing.TB, static map[string]string) *bench {
	b := &bench{backend: newBackend(t, static), kit: actortest.New(t)}
	b.gateway = New(Config{Backend: b.backend, Runtime: b.kit.Runtime()})
	return b
}

// client is the far end of a Conn.
type client struct {
	bench    *bench
	conn     *transport.Conn
	handler  *connection
	sent     []kmsg.Request
	frames   [][]byte
	received int
	closed   error
}

func (b *bench) connect() *client {
	return b.connectAs(Origin{Listener: testListener, Host: "/10.0.0.1"})
}

func (b *bench) connectAs(origin Origin) *client {
	c := &client{bench: b, handler: &connection{gateway: b.gateway, origin: origin}}
	c.conn = b.gateway.transport.Open(c.handler, c)
	b.t.Cleanup(c.conn.Close)
	return c
}

func (c *client) Send(response *transport.Response) {
	defer response.Release()
	frame, err := response.AppendTo(nil)
	if err != nil {
		c.bench.t.Fatal(err)
	}
	c.frames = append(c.frames, frame)
}

func (c *client) Closed(cause error) { c.closed = cause }

func (c *client) send(request kmsg.Request) {
	c.conn.Feed(frameOf(request, len(c.sent)))
	c.sent = append(c.sent, request)
	c.bench.kit.Settle()
}

func (c *client) expectNothing() {
	c.bench.t.Helper()
	c.bench.kit.Settle()
	same(c.bench.t, "responses", len(c.frames), 0)
}

// next takes the answer to the oldest request that has none.
func next[R kmsg.Response](c *client) R {
	t := c.bench.t
	t.Helper()
	c.bench.kit.Settle()
	if len(c.frames) == 0 {
		t.Fatalf("no response; closed: %v", c.closed)
	}
	response := c.sent[c.received].ResponseKind()
	id, err := wire.ParseResponse(c.frames[0][wire.SizeLength:], response)
	same(t, "decoding", err, nil)
	same(t, "correlation ID", int(id), c.received)
	c.frames, c.received = c.frames[1:], c.received+1
	return response.(R)
}

func ask[R kmsg.Response](c *client, request kmsg.Request) R {
	c.bench.t.Helper()
	c.send(request)
	return next[R](c)
}

func TestEveryAdvertisedVersionHasAHandler(t *testing.T) {
	b := newBench(t, nil)
	b.addTopic(coordination.Groups.Topic, nil, 2)
	c := b.connect()
	for _, advertised := range ask[*kmsg.ApiVersionsResponse](c, kmsg.NewPtrApiVersionsRequest()).ApiKeys {
		api := Lookup(advertised.ApiKey)
		for version := api.Min; version <= advertised.MaxVersion; version++ {
			request := api.Key.Request()
			if produce, ok := request.(*kmsg.ProduceRequest); ok {
				produce.Acks = 1
			}
			request.SetVersion(version)
			c.send(request)
			for _, call := range b.admins {
				call.reply(nil, kerr.RequestTimedOut.Code)
			}
			for _, reply := range b.allocations {
				reply(0, 1000, 0)
			}
			b.admins, b.allocations = nil, nil
			next[kmsg.Response](c)
		}
	}
}

func TestProducesOverlapAndOtherRequestsWaitForThem(t *testing.T) {
	b := newBench(t, nil)
	logs, c := b.addTopic("t", nil, 1, 1), b.connect()
	logs[0].hold = true
	c.send(produceRequest(-1, "t", 0, batchOf('a', 1)))
	c.send(produceRequest(-1, "t", 1, batchOf('b', 1)))
	c.send(fetchRequest(0, 0))
	c.send(produceRequest(-1, "t", 1, batchOf('c', 1)))
	same(t, "batches written behind a slow Produce", len(logs[1].batches), 1)
	same(t, "reads behind a slow Produce", len(logs[1].reads), 0)
	c.expectNothing()

	logs[0].release()
	next[*kmsg.ProduceResponse](c)
	next[*kmsg.ProduceResponse](c)
	same(t, "fetched", fetched(next[*kmsg.FetchResponse](c)), "0:a 1:b")
	same(t, "offset", next[*kmsg.ProduceResponse](c).Topics[0].Partitions[0].BaseOffset, 1)
}

func TestABadFrameClosesItsConnectionAfterEarlierAnswers(t *testing.T) {
	good := frameOf(produceRequest(1, "t", 0, batchOf('a', 1)), 1)
	cut := append([]byte{0, 0, 0, 30}, good[4:34]...)
	for name, frame := range map[string][]byte{
		"cut short":   cut,
		"no header":   {0, 0, 0, 2, 0, 0},
		"wrong size":  good[:40],
		"unknown API": frameOf(kmsg.NewPtrVoteRequest(), 1),
		"old version": frameOf(&kmsg.ProduceRequest{Version: 2}, 1),
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t, nil)
			log, c := b.addTopic("t", nil, 1)[0], b.connect()
			log.hold = true
			c.send(produceRequest(1, "t", 0, batchOf('a', 1)))
			c.conn.Feed(frame)
			c.conn.Feed(good)
			same(t, "closed early", c.closed, nil)
			log.release()
			next[*kmsg.ProduceResponse](c)
			if !errors.Is(c.closed, wire.ErrMalformed) && !errors.Is(c.closed, wire.ErrUnsupported) {
				t.Fatalf("closed with %v", c.closed)
			}
			same(t, "batches written", len(log.batches), 1)
		})
	}
}

// buggyBackend panics on being asked for any partition but the first.
type buggyBackend struct{ *backend }

func (b buggyBackend) Replica(id messages.PartitionID) messages.Mailbox {
	if id.Index > 0 {
		panic("bug")
	}
	return b.backend.Replica(id)
}

func TestAPanicClosesOnlyItsConnection(t *testing.T) {
	b := newBench(t, nil)
	log := b.addTopic("t", nil, 1, 1)[0]
	b.gateway.config.Backend = buggyBackend{b.backend}
	log.add(batchOf('a', 1))
	other := b.connect()
	for _, request := range []kmsg.Request{produceRequest(1, "t", 1, batchOf('a', 1)), fetchRequest(0, 0)} {
		c := b.connect()
		c.send(request)
		same(t, "cause", c.closed, errPanic)
		same(t, "fetched by another", fetched(ask[*kmsg.FetchResponse](other, fetchRequest(0))), "0:a")
	}
}

func TestInterceptStallsOrFailsARequest(t *testing.T) {
	b := newBench(t, nil)
	var proceed func()
	var fail func(messages.Code)
	b.gateway.config.Intercept = func(_ int16, p func(), f func(messages.Code)) { proceed, fail = p, f }
	log, c := b.addTopic("t", nil, 1)[0], b.connect()

	c.send(produceRequest(1, "t", 0, batchOf('a', 1)))
	c.send(fetchRequest(0))
	c.send(produceRequest(1, "t", 0, batchOf('b', 1)))
	c.expectNothing()
	fail(kerr.NotEnoughReplicas.Code)
	same(t, "code", next[*kmsg.ProduceResponse](c).Topics[0].Partitions[0].ErrorCode, kerr.NotEnoughReplicas.Code)
	fail(kerr.NotLeaderForPartition.Code)
	same(t, "fetched", fetched(next[*kmsg.FetchResponse](c)), "0:NOT_LEADER_FOR_PARTITION")
	same(t, "batches written", len(log.batches), 0)
	proceed()
	same(t, "offset", next[*kmsg.ProduceResponse](c).Topics[0].Partitions[0].BaseOffset, 0)
}

// FuzzRequest checks that no frame makes a handler panic, hang or keep a lease.
func FuzzRequest(f *testing.F) {
	for _, api := range APIs() {
		for _, version := range []int16{api.Min, api.Max} {
			request := api.Key.Request()
			switch api.Key {
			case kmsg.Produce:
				request = produceRequest(-1, "t", 0, batchOf('a', 10))
			case kmsg.Fetch:
				request = fetchRequest(0, 0)
			}
			request.SetVersion(version)
			f.Add(frameOf(request, 0)[wire.SizeLength:])
		}
	}
	f.Fuzz(func(t *testing.T, frame []byte) {
		b := newBench(t, nil)
		b.addTopic("t", nil, 1, 2)[0].add(batchOf('a', 10))
		c := b.connect()
		c.conn.Feed(append([]byte{0, byte(len(frame) >> 16), byte(len(frame) >> 8), byte(len(frame))}, frame...))
		for _, call := range b.admins {
			call.reply(nil, kerr.RequestTimedOut.Code)
		}
		for _, reply := range b.allocations {
			reply(0, 1, 0)
		}
		c.handler.pipeline.Hurry()
		b.kit.Settle()
		if errors.Is(c.closed, errPanic) || len(c.frames) > 1 || !c.handler.pipeline.Drained() {
			t.Fatalf("%d responses, closed: %v", len(c.frames), c.closed)
		}
	})
}

func TestARequestCannotMultiplyTheBrokersState(t *testing.T) {
	for repeats, refused := range map[int]bool{maxRepeats: false, maxRepeats + 1: true} {
		for _, request := range []kmsg.Request{
			&kmsg.DescribeGroupsRequest{Groups: make([]string, 1+repeats)},
			&kmsg.DescribeConfigsRequest{Resources: make([]kmsg.DescribeConfigsRequestResource, 1+repeats)},
			&kmsg.OffsetFetchRequest{Version: 7, Topics: []kmsg.OffsetFetchRequestTopic{{Partitions: make([]int32, 1+repeats)}}},
			&kmsg.OffsetFetchRequest{Version: 8, Groups: make([]kmsg.OffsetFetchRequestGroup, 1+repeats)},
			&kmsg.DescribeProducersRequest{Topics: []kmsg.DescribeProducersRequestTopic{{Partitions: make([]int32, 1+repeats)}}},
		} {
			c := newBench(t, nil).connect()
			c.send(request)
			same(t, kmsg.NameForKey(request.Key())+" refused", errors.Is(c.closed, wire.ErrMalformed), refused)
			same(t, "answered", len(c.frames) == 1, !refused)
		}
	}
}
