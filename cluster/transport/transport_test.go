package transport

import (
	"bytes"
	"encoding/binary"
	"log/slog"
	"net"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages/settings"
	"github.com/troupe-mq/troupe/messages/wire"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// The first byte of a test's frame says what kind of request it is.
const (
	write      = iota // overlaps, and keeps its buffer while the server holds requests
	instant           // is answered at once
	minutePoll        // waits for a minute
	dayPoll           // waits for a day
	costly            // takes 5 MB to decode, and has a response of 500 KB
)

func frameOf(kind byte, size int) []byte {
	return append(append(binary.BigEndian.AppendUint32(nil, uint32(1+size)), kind), make([]byte, size)...)
}

// testServer runs on pipes, and so on a fake clock, where "nothing more happens" can be checked.
type testServer struct {
	Server
	t *testing.T

	lock sync.Mutex
	hold bool
	held []func()
}

func newServer(t *testing.T, static map[string]string) *testServer {
	config := settings.Must(static)
	s := &testServer{t: t, Server: Server{Runtime: stage.System{}, Logger: slog.New(slog.DiscardHandler), Settings: func() *settings.Broker { return config }}}
	t.Cleanup(func() {
		for _, c := range []*creditPool{&s.clientFrames, &s.work} {
			c.mu.Lock()
			if c.used != 0 || c.excessBuffers != 0 || c.exempt != nil || len(c.waiters)+len(c.holders) > 0 {
				t.Errorf("credit was not returned: %d bytes, and %d buffers beyond the limit", c.used, c.excessBuffers)
			}
			c.mu.Unlock()
		}
	})
	return s
}

func (s *testServer) heldCount() int {
	s.lock.Lock()
	defer s.lock.Unlock()
	return len(s.held)
}

// release finishes the writes that are held, newest first.
func (s *testServer) release() {
	s.lock.Lock()
	held := s.held
	s.hold, s.held = false, nil
	s.lock.Unlock()
	for _, finish := range slices.Backward(held) {
		finish()
	}
}

// testHandler answers each request with its number on the connection.
type testHandler struct {
	server   *testServer
	pipeline *Pipeline
	requests uint32
}

func (h *testHandler) Open(p *Pipeline)          { h.pipeline = p }
func (*testHandler) CheckSize(int, []byte) error { return nil }
func (*testHandler) Close()                      {}
func (*testHandler) Finished()                   {}
func (*testHandler) Delivered()                  {}

func (*testHandler) Cost(frame []byte) (int, bool, error) {
	if frame[0] == costly {
		return 5_000_000, false, nil
	}
	return 0, false, nil
}

func (h *testHandler) Offer(frame []byte, buffer *wire.Buffer, _ *stage.Carrier) bool {
	kind, slot, number := frame[0], new(Slot), h.requests
	if !h.pipeline.MayStart(kind == write) {
		return false
	}
	if !h.pipeline.Start(slot, h, kind == write) {
		return true
	}
	h.requests++
	finish := func() {
		response, padding := NewResponse(), map[byte]int{costly: 500_000}[kind]
		response.Frame = binary.BigEndian.AppendUint32(response.Frame, uint32(4+padding))
		response.Frame = append(binary.BigEndian.AppendUint32(response.Frame, number), make([]byte, padding)...)
		h.pipeline.Finish(slot, response, nil)
	}
	h.server.lock.Lock()
	defer h.server.lock.Unlock()
	switch wait := map[byte]time.Duration{minutePoll: time.Minute, dayPoll: 24 * time.Hour}[kind]; {
	case wait > 0:
		timer := time.AfterFunc(wait, finish)
		slot.Hurry = func() { timer.Stop(); finish() }
	case kind == write && h.server.hold:
		buffer.Retain()
		h.server.held = append(h.server.held, func() { buffer.Release(); finish() })
	default:
		finish()
	}
	return true
}

// remote is a client's end of a served connection.
type remote struct {
	net.Conn
	t        *testing.T
	received uint32
	// ended waits for ServeConn, and gives its result.
	ended func() error
}

func (s *testServer) dial() *remote {
	client, conn := net.Pipe()
	result := make(chan error, 1)
	go func() { result <- s.ServeConn(s.t.Context(), conn, &testHandler{server: s}, false) }()
	r := &remote{Conn: client, t: s.t, ended: sync.OnceValue(func() error { return <-result })}
	s.t.Cleanup(func() {
		_ = client.Close()
		_ = r.ended()
	})
	return r
}

func (r *remote) write(frames ...[]byte) {
	if _, err := r.Write(slices.Concat(frames...)); err != nil {
		r.t.Error(err)
	}
}

// push writes in the background, and does not mind being cut off.
func (r *remote) push(bytes []byte) { go func() { _, _ = r.Write(bytes) }() }

// read takes a response, which must be the next in order.
func (r *remote) read() {
	r.t.Helper()
	frame, err := wire.ReadFrame(r, 1<<30)
	same(r.t, "reading a response", err, nil)
	same(r.t, "the request that it answers", binary.BigEndian.Uint32(frame.B), r.received)
	r.received++
}

func same[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func TestOverlapIsBoundedAndResponsesKeepTheirOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t, nil)
		s.hold = true
		c := s.dial()
		c.push(bytes.Repeat(frameOf(write, 1), maxInFlight+5))
		synctest.Wait()
		same(t, "requests in flight", s.heldCount(), maxInFlight)
		s.release()
		for range maxInFlight + 5 {
			c.read()
		}
	})
}

func TestARequestThatDoesNotOverlapRunsAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t, nil)
		s.hold = true
		c := s.dial()
		c.write(frameOf(minutePoll, 0), frameOf(write, 1), frameOf(write, 1), frameOf(instant, 0), frameOf(write, 1))
		synctest.Wait()
		same(t, "writes beside the long poll", s.heldCount(), 0)
		c.read()
		synctest.Wait()
		same(t, "writes before the next request that runs alone", s.heldCount(), 2)
		s.release()
		for range 4 {
			c.read()
		}
	})
}

// A request still runs after its connection has closed, and shares its handler's state with the next.
func TestClosingGivesNoRequestTheTurnOfOneThatStillRuns(t *testing.T) {
	s := newServer(t, nil)
	s.hold = true
	h := &testHandler{server: s}
	c := s.Open(h, nil)
	c.Feed(frameOf(write, 1))
	c.Close()
	same(t, "the next may start", h.pipeline.MayStart(false), false)
	s.release()
}
