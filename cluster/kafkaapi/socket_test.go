package kafkaapi

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"log/slog"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/goleak"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/messages/coordination"
	"github.com/troupe-mq/troupe/messages/wire"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// server is a gateway on the system's runtime.
type server struct {
	*backend
	gateway *Gateway
	// pair makes the two ends of a connection.
	pair func(t testing.TB) (client, server net.Conn)
}

func newServer(t testing.TB, static map[string]string, pair func(testing.TB) (net.Conn, net.Conn)) *server {
	s := &server{backend: newBackend(t, static), pair: pair}
	s.gateway = New(Config{Backend: s.backend, Runtime: stage.System{}})
	t.Cleanup(func() {
		same(t, "credit that was not returned", s.gateway.transport.CreditInUse(), 0)
	})
	return s
}

func tcpPair(t testing.TB) (net.Conn, net.Conn) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	same(t, "listen", err, nil)
	defer func() { _ = listener.Close() }()
	client, err := net.Dial("tcp", listener.Addr().String())
	same(t, "dial", err, nil)
	server, err := listener.Accept()
	same(t, "accept", err, nil)
	same(t, "deadline", client.SetDeadline(time.Now().Add(time.Minute)), nil)
	return client, server
}

// wrappedPair hides that the connection is TCP, as TLS would.
func wrappedPair(t testing.TB) (net.Conn, net.Conn) {
	client, server := tcpPair(t)
	return client, struct{ net.Conn }{server}
}

func pipePair(testing.TB) (net.Conn, net.Conn) { return net.Pipe() }

func onEachLink(t *testing.T, static map[string]string, test func(*testing.T, *server)) {
	t.Run("tcp", func(t *testing.T) { test(t, newServer(t, static, tcpPair)) })
	t.Run("portable", func(t *testing.T) { test(t, newServer(t, static, wrappedPair)) })
}

// remote is a client's end of a served connection.
type remote struct {
	net.Conn
	t    testing.TB
	stop func()
	// ended waits for ServeConn, and gives its result.
	ended func() error
}

func (s *server) dial() *remote {
	client, conn := s.pair(s.t)
	ctx, cancel := context.WithCancel(context.Background())
	result := make(chan error, 1)
	go func() { result <- s.gateway.ServeConn(ctx, conn, Origin{Listener: testListener}) }()
	r := &remote{Conn: client, t: s.t, stop: cancel, ended: sync.OnceValue(func() error { return <-result })}
	s.t.Cleanup(func() {
		_ = client.Close()
		cancel()
		_ = r.ended()
	})
	return r
}

func (r *remote) write(frames ...[]byte) {
	if _, err := r.Write(slices.Concat(frames...)); err != nil {
		r.t.Error(err)
	}
}

func read[R kmsg.Response](r *remote, request kmsg.Request, correlationID int) R {
	r.t.Helper()
	frame, err := wire.ReadFrame(r, 1<<30)
	same(r.t, "reading a response", err, nil)
	response := request.ResponseKind()
	id, err := wire.ParseResponse(frame.B, response)
	same(r.t, "decoding", err, nil)
	same(r.t, "correlation ID", int(id), correlationID)
	return response.(R)
}

func (r *remote) expectClose() {
	r.t.Helper()
	if n, err := r.Read(make([]byte, 1)); n != 0 || err == nil {
		r.t.Fatal("the connection is still open")
	}
}

func await(t testing.TB, what string, done func() bool) {
	t.Helper()
	poll := time.NewTicker(time.Millisecond)
	defer poll.Stop()
	for limit := time.Now().Add(time.Minute); !done(); <-poll.C {
		if time.Now().After(limit) {
			t.Fatalf("still waiting for %s", what)
		}
	}
}

func TestFramesOfEverySizeSurviveTheSocket(t *testing.T) {
	for _, credit := range []string{"-1", "1"} {
		onEachLink(t, map[string]string{"queued.max.request.bytes": credit, "message.max.bytes": "9000000"}, func(t *testing.T, s *server) {
			log := s.addTopic("t", nil, 1)[0]
			log.inFiles = true
			c := s.dial()
			var batches, frames [][]byte
			for i, size := range slices.Repeat([]int{1, 16 << 10, 300, 70 << 10, 5, 5, 500 << 10, 15 << 10, 3 << 20, 40 << 10}, 2) {
				batches = append(batches, batchOf(byte(i), size))
				frames = append(frames, frameOf(produceRequest(1, "t", 0, batches[i]), i))
			}
			go c.write(append(frames, frameOf(fetchRequest(0), len(frames)))...)
			for i := range frames {
				same(t, "offset", read[*kmsg.ProduceResponse](c, produceRequest(1, "", 0, nil), i).Topics[0].Partitions[0].BaseOffset, int64(i))
			}
			got := read[*kmsg.FetchResponse](c, fetchRequest(), len(frames)).Topics[0].Partitions[0].RecordBatches
			same(t, "the batches come back", bytes.Equal(got, slices.Concat(batches...)), true)
		})
	}
}

func TestCopiedAndSentRegionsShareAResponse(t *testing.T) {
	onEachLink(t, nil, func(t *testing.T, s *server) {
		logs, c := s.addTopic("t", nil, 1, 1, 1, 1), s.dial()
		logs[1].inFiles, logs[2].inFiles = true, true
		for i, size := range []int{10, 1 << 20, 10, 1 << 20} {
			logs[i].add(batchOf('a'+byte(i), size))
		}
		c.write(frameOf(fetchRequest(0, 0, 0, 0), 0))
		same(t, "fetched", fetched(read[*kmsg.FetchResponse](c, fetchRequest(), 0)), "0:a 1:b 2:c 3:d")
	})
}

func TestAShortSendClosesTheConnection(t *testing.T) {
	for _, size := range []int{100, 1 << 20} {
		onEachLink(t, nil, func(t *testing.T, s *server) {
			log, c := s.addTopic("t", nil, 1)[0], s.dial()
			log.inFiles, log.short = true, true
			log.add(batchOf('a', size))
			c.write(frameOf(fetchRequest(0), 0))
			if _, err := wire.ReadFrame(c, 1<<30); err == nil {
				t.Fatal("a whole response arrived")
			}
			if err := c.ended(); err == nil || !strings.Contains(err.Error(), "the log was cut") {
				t.Fatalf("ended with %v", err)
			}
		})
	}
}

func TestLateAnswersReachTheSocket(t *testing.T) {
	onEachLink(t, nil, func(t *testing.T, s *server) {
		log, consumer, producer := s.addTopic("t", nil, 1)[0], s.dial(), s.dial()
		request := produceRequest(-1, "t", 0, batchOf('a', 1))
		for round := range 50 {
			consumer.write(frameOf(fetchRequest(int64(round)), round))
			log.with(func() { log.hold = true })
			producer.write(frameOf(request, round))
			await(t, "the append", func() (sent bool) {
				log.with(func() {
					sent = slices.ContainsFunc(log.held, func(m any) bool { _, is := m.(*messages.Append); return is })
				})
				return sent
			})
			log.release()
			read[*kmsg.ProduceResponse](producer, request, round)
			same(t, "fetched", fetched(read[*kmsg.FetchResponse](consumer, fetchRequest(), round)), "0:a")
		}
	})
}

func TestGracefulCloseFinishesAnswersInFlight(t *testing.T) {
	onEachLink(t, nil, func(t *testing.T, s *server) {
		logs := s.addTopic("t", nil, 1, 1)
		s.addTopic(coordination.Groups.Topic, nil, 1)
		coordinator := &fakeReplica{hold: true}
		s.coordinators[0], logs[1].hold = coordinator, true
		consumer, producer, member := s.dial(), s.dial(), s.dial()
		produce, join := produceRequest(-1, "t", 1, batchOf('a', 1)), kmsg.NewPtrJoinGroupRequest()
		consumer.write(frameOf(fetchRequest(0), 0))
		producer.write(frameOf(produce, 0))
		member.write(frameOf(join, 0))
		await(t, "the requests to start", func() (parked bool) {
			logs[0].with(func() { parked = len(logs[0].watches) == 1 })
			return parked && logs[1].heldCount() == 1 && coordinator.heldCount() == 1
		})
		for _, c := range []*remote{consumer, producer, member} {
			c.stop()
		}
		same(t, "fetched", fetched(read[*kmsg.FetchResponse](consumer, fetchRequest(), 0)), "0:")
		same(t, "join", read[*kmsg.JoinGroupResponse](member, join, 0).ErrorCode, kerr.NotCoordinator.Code)
		logs[1].release()
		same(t, "produce", read[*kmsg.ProduceResponse](producer, produce, 0).Topics[0].Partitions[0].ErrorCode, 0)
		for _, c := range []*remote{consumer, producer, member} {
			c.expectClose()
			same(t, "result", c.ended(), nil)
		}
	})
}

func TestRequestsSentJustBeforeTheClientClosesAreServed(t *testing.T) {
	onEachLink(t, nil, func(t *testing.T, s *server) {
		log, c := s.addTopic("t", nil, 1)[0], s.dial()
		c.write(slices.Repeat([][]byte{frameOf(produceRequest(0, "t", 0, batchOf('a', 1)), 0)}, 1000)...)
		same(t, "close", c.Close(), nil)
		same(t, "result", c.ended(), nil)
		same(t, "batches written", len(log.batches), 1000)
	})
}

func TestAFrameThatIsTooLargeClosesTheSocket(t *testing.T) {
	onEachLink(t, nil, func(t *testing.T, s *server) {
		c, request := s.dial(), kmsg.NewPtrApiVersionsRequest()
		c.write(frameOf(request, 0), []byte("GET / HTTP/1.1\r\n\r\n"))
		read[*kmsg.ApiVersionsResponse](c, request, 0)
		c.expectClose()
		same(t, "malformed", errors.Is(c.ended(), wire.ErrMalformed), true)
	})
}

func TestAClientThatDoesNotReadHoldsUpOnlyItself(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t, nil, pipePair)
		log, c := s.addTopic("t", nil, 1)[0], s.dial()
		c.write(frameOf(fetchRequest(0), 0))
		synctest.Wait()
		log.add(batchOf('a', 600<<10))
		c.write(slices.Repeat([][]byte{frameOf(fetchRequest(0), 0)}, 20)...)
		synctest.Wait()
		same(t, "answers waiting", s.leases.Load(), 2)
		same(t, "result", c.ended(), nil) // once the write has timed out
	})
}

// roundTripAllocations counts what the whole process allocates for one request.
func roundTripAllocations(t *testing.T, replica mailboxFunc, request kmsg.Request) float64 {
	s := newServer(t, nil, tcpPair)
	s.addTopic("t", nil, 1)
	s.replicas[messages.PartitionID{Topic: messages.UUID{1}}] = replica
	c, frame, answer := s.dial(), frameOf(request, 0), make([]byte, 1<<16)
	return testing.AllocsPerRun(500, func() {
		_, err := c.Write(frame)
		if err == nil {
			_, err = io.ReadFull(c, answer[:wire.SizeLength])
		}
		if err == nil {
			_, err = io.ReadFull(c, answer[:binary.BigEndian.Uint32(answer)])
		}
		if err != nil {
			t.Fatal(err)
		}
	})
}

type fixedLease struct{ *bytes.Reader }

func (fixedLease) Descriptor() (uintptr, int64, bool) { return 0, 0, false }
func (fixedLease) Release()                           {}

func TestHotPathAllocations(t *testing.T) {
	data := batchOf('a', 16<<10)
	produce := roundTripAllocations(t, func(message any) {
		m := message.(*messages.Append)
		m.ReleaseBuffer()
		m.Reply.Send(messages.Appended{})
	}, produceRequest(-1, "t", 0, data))
	var lease messages.Lease = fixedLease{bytes.NewReader(data)}
	fetch := roundTripAllocations(t, func(message any) {
		message.(*messages.Read).Reply.Send(messages.Records{Lease: lease})
	}, fetchRequest(0))
	if produce > poolLosses || fetch > 5+poolLosses {
		t.Errorf("a Produce takes %v allocations and a Fetch %v", produce, fetch)
	}
}

// appendTaker is an actor that acknowledges appends.
type appendTaker struct{ took func() }

func (appendTaker) Start(*stage.Context) {}
func (appendTaker) Stop(*stage.Context)  {}

func (a appendTaker) Receive(_ *stage.Context, message any) {
	if m, ok := message.(*messages.Append); ok {
		a.took()
		m.ReleaseBuffer()
		m.Reply.Send(messages.Appended{})
	}
}

func TestAReplicaDoesNotWaitForAnotherPartitionsBomb(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t, nil, pipePair)
		s.addTopic("t", nil, 1, 1)
		var order []string
		first := stage.New(stage.System{}, slog.New(slog.DiscardHandler)).Spawn("replica", func() stage.Actor {
			return appendTaker{func() { order = append(order, "replica") }}
		})
		s.replicas[messages.PartitionID{Topic: messages.UUID{1}}] = first
		s.replicas[messages.PartitionID{Topic: messages.UUID{1}, Index: 1}] = mailboxFunc(func(message any) {
			appendTaker{func() { order = append(order, "bomb") }}.Receive(nil, message)
		})
		synctest.Wait()
		bomb := batch.Builder{Codec: batch.LZ4}
		bomb.Add(0, nil, make([]byte, 17<<20))
		c, request := s.dial(), produceRequest(1, "t", 0, batchOf('a', 100))
		request.Topics[0].Partitions = append(request.Topics[0].Partitions, kmsg.ProduceRequestTopicPartition{Partition: 1, Records: bomb.Build()})
		c.push(frameOf(request, 0))
		read[*kmsg.ProduceResponse](c, request, 0)
		same(t, "order", strings.Join(order, ", "), "replica, bomb")
	})
}

func manyKeys(n int) *kmsg.FindCoordinatorRequest {
	request := &kmsg.FindCoordinatorRequest{Version: 4, CoordinatorType: 9}
	for i := range n {
		request.CoordinatorKeys = append(request.CoordinatorKeys, strconv.Itoa(i))
	}
	return request
}

func TestARequestWithTooManyItemsIsNotDecoded(t *testing.T) {
	for keys, refused := range map[int]bool{5000: false, 5001: true} {
		c := newServer(t, map[string]string{"socket.request.max.items": "5000"}, pipePair).dial()
		c.push(frameOf(manyKeys(keys), 0))
		if !refused {
			same(t, "answers", len(read[*kmsg.FindCoordinatorResponse](c, manyKeys(0), 0).Coordinators), keys)
		} else if err := c.ended(); !errors.Is(err, wire.ErrMalformed) || !strings.Contains(err.Error(), "socket.request.max.items") {
			t.Errorf("closed with %v", err)
		}
	}
}

// push writes in the background, and does not mind being cut off.
func (r *remote) push(bytes []byte) { go func() { _, _ = r.Write(bytes) }() }

func TestRaisingTheLimitOnItemsRaisesEveryBoundOnThem(t *testing.T) {
	items := maxItems(newBackend(t, nil).View()) + 1
	produce := produceRequest(1, "t", 0, nil)
	produce.Topics[0].Partitions = make([]kmsg.ProduceRequestTopicPartition, items)
	for _, request := range []kmsg.Request{manyKeys(items), produce} {
		frame := frameOf(request, 0)
		c := newServer(t, nil, pipePair).dial()
		c.push(frame)
		same(t, "refused by default", errors.Is(c.ended(), wire.ErrMalformed), true)

		c = newServer(t, map[string]string{"socket.request.max.items": strconv.Itoa(2 * items)}, pipePair).dial()
		c.push(frame)
		read[kmsg.Response](c, request, 0)
	}
}
