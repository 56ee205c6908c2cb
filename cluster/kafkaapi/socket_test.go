package kafkaapi

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/goleak"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages"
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
		for _, c := range []*credit{&s.gateway.clientCredit, &s.gateway.workCredit} {
			c.mu.Lock()
			if c.used != 0 || c.overdrawn != 0 || c.debtor != nil || len(c.waiters)+len(c.holders) > 0 {
				t.Errorf("credit was not returned: %d bytes and %d overdrafts", c.used, c.overdrawn)
			}
			c.mu.Unlock()
		}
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
			if err := c.ended(); !errors.As(err, new(shortLeaseError)) {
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

// The tests below run on pipes and a fake clock, where "nothing more happens" can be checked.

func (s *server) creditInUse() int64 {
	c := &s.gateway.clientCredit
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.used
}

func TestMemoryFollowsTheBytesReceived(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t, nil, pipePair)
		s.addTopic("t", nil, 1)
		c := s.dial()
		c.write(binary.BigEndian.AppendUint32(nil, 100<<20), make([]byte, 100))
		synctest.Wait()
		same(t, "credit for 100 bytes of a claimed 100 MiB", s.creditInUse(), 0)
		c.write(make([]byte, 1<<20))
		synctest.Wait()
		if s.creditInUse() > 4<<20 {
			t.Fatalf("1 MiB takes %d bytes", s.creditInUse())
		}

		idle, request := s.dial(), produceRequest(1, "t", 0, batchOf('a', 900<<10))
		before := s.creditInUse()
		go idle.write(frameOf(request, 0))
		read[*kmsg.ProduceResponse](idle, request, 0)
		time.Sleep(time.Second)
		same(t, "credit of an idle connection", s.creditInUse()-before, 0)
	})
}

func TestSocketsAreNotReadWithoutCredit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t, map[string]string{"queued.max.request.bytes": "1048576"}, pipePair)
		log := s.addTopic("t", nil, 1)[0]
		log.hold = true
		request := produceRequest(1, "t", 0, batchOf('a', 400<<10))
		var clients []*remote
		for range 8 {
			c := s.dial()
			clients = append(clients, c)
			go c.write(frameOf(request, 0), frameOf(request, 1))
		}
		synctest.Wait()
		if n := log.heldCount(); n < 1 || n > 3 {
			t.Fatalf("%d frames of 400 KiB are in memory", n)
		}
		small, versions := s.dial(), kmsg.NewPtrApiVersionsRequest()
		small.write(frameOf(versions, 0))
		read[*kmsg.ApiVersionsResponse](small, versions, 0)

		// A pipe has no buffer, so a client that waited for its turn to read would count as stalled.
		log.release()
		var readers sync.WaitGroup
		for _, c := range clients {
			readers.Go(func() {
				read[*kmsg.ProduceResponse](c, request, 0)
				read[*kmsg.ProduceResponse](c, request, 1)
			})
		}
		readers.Wait()
	})
}

func TestAStalledFrameCannotKeepCreditFromOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t, map[string]string{"queued.max.request.bytes": "1"}, pipePair)
		s.addTopic("t", nil, 1)
		stalled, c, request := s.dial(), s.dial(), produceRequest(1, "t", 0, batchOf('a', 400<<10))
		stalled.write(frameOf(request, 0)[:200<<10])
		go c.write(frameOf(request, 0))
		read[*kmsg.ProduceResponse](c, request, 0)
		same(t, "closed for being slow", errors.Is(stalled.ended(), errSlow), true)
	})
}

func TestIdleTimeoutSparesAParkedFetch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t, map[string]string{"connections.max.idle.ms": "10000"}, pipePair)
		s.addTopic("t", nil, 1)
		c, start := s.dial(), time.Now()
		c.write(frameOf(fetchRequest(0), 0))
		read[*kmsg.FetchResponse](c, fetchRequest(), 0)
		same(t, "closed for idleness", errors.Is(c.ended(), errIdle), true)
		same(t, "after", time.Since(start).Round(time.Second), 70*time.Second)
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

func TestAFrameBehindALongPollCannotKeepCreditFromOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t, map[string]string{"queued.max.request.bytes": "1"}, pipePair)
		s.addTopic("t", nil, 1)
		stalled, c, request := s.dial(), s.dial(), produceRequest(1, "t", 0, batchOf('a', 400<<10))
		poll := fetchRequest(0)
		poll.MaxWaitMillis = int32(24 * time.Hour / time.Millisecond)
		stalled.write(frameOf(poll, 0), frameOf(request, 1))
		start := time.Now()
		go c.write(frameOf(request, 0))
		read[*kmsg.ProduceResponse](c, request, 0)
		same(t, "the other client's wait", time.Since(start), time.Second+tick)
		same(t, "closed for being slow", errors.Is(stalled.ended(), errSlow), true)
	})
}
