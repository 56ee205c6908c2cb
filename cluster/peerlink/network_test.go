package peerlink

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/troupe-mq/troupe/actors/loglimit"
	"github.com/troupe-mq/troupe/messages/peer"
)

const testSecret = "a secret that only the cluster knows"

func secret() []byte { return []byte(testSecret) }

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// link joins a Network to a Server by pipes, so that it works on a fake clock.
type link struct {
	*Network
	server *Server
	ctx    context.Context
	served sync.WaitGroup
	log    bytes.Buffer
	dials  atomic.Int32
	// cut makes what the dialer writes vanish, as a broken link does.
	cut atomic.Bool
}

type cuttable struct {
	net.Conn
	cut *atomic.Bool
}

func (c cuttable) Write(b []byte) (int, error) {
	if c.cut.Load() {
		return len(b), nil
	}
	return c.Conn.Write(b)
}

func newLink(t *testing.T, handle peer.Handler) *link {
	l := &link{ctx: t.Context()}
	l.server = &Server{Secret: secret, Handle: handle, Logger: loglimit.New(slog.New(slog.NewTextHandler(&l.log, nil)), time.Now)}
	l.Network = NewNetwork(secret, func(context.Context, string) (net.Conn, error) {
		l.dials.Add(1)
		return cuttable{l.open(), &l.cut}, nil
	})
	t.Cleanup(func() {
		l.Close()
		l.served.Wait()
	})
	return l
}

// open gives a raw connection to the server.
func (l *link) open() net.Conn {
	near, far := net.Pipe()
	l.served.Go(func() { l.server.ServeConn(l.ctx, far) })
	return near
}

type outcome struct {
	answer peer.Message
	err    error
}

// call panics if it is answered twice.
func call(n *Network, address string, request peer.Message, timeout time.Duration) <-chan outcome {
	done := make(chan outcome, 1)
	n.Call(address, request, timeout, func(answer peer.Message, err error) {
		done <- outcome{answer, err}
		close(done)
	})
	return done
}

// echo answers a Hello with its node and a Ping with a Pong, and leaves a Drain waiting.
func echo(request peer.Message, reply func(peer.Message)) {
	switch r := request.(type) {
	case *peer.Hello:
		reply(&peer.Decision{Count: r.Node})
	case *peer.Push:
		reply(&peer.Copy{Snapshot: r.Snapshot})
	case *peer.Ping:
		reply(&peer.Pong{})
	case *peer.Drain:
	default:
		reply(nil)
	}
}

func TestCallsShareAConnectionAndAreAnsweredInAnyOrder(t *testing.T) {
	var held []func()
	l := newLink(t, func(request peer.Message, reply func(peer.Message)) {
		held = append(held, func() { echo(request, reply) })
		if len(held) == 100 {
			for i := range held {
				held[99-i]()
			}
		}
	})
	var calls []<-chan outcome
	for i := range int32(100) {
		calls = append(calls, call(l.Network, "b", &peer.Hello{Node: i}, time.Minute))
	}
	for i, c := range calls {
		if got := <-c; got.err != nil || got.answer.(*peer.Decision).Count != int32(i) {
			t.Errorf("call %d got %+v", i, got)
		}
	}
	if l.dials.Load() != 1 {
		t.Errorf("%d connections", l.dials.Load())
	}
}

func TestMessageLargerThanTheQueuePasses(t *testing.T) {
	l := newLink(t, echo)
	sent := bytes.Repeat([]byte("snapshot"), maxQueued/8+1)
	got := <-call(l.Network, "b", &peer.Push{Snapshot: sent}, time.Minute)
	if got.err != nil || !bytes.Equal(got.answer.(*peer.Copy).Snapshot, sent) {
		t.Errorf("came back changed, or with %v", got.err)
	}
}

type novelMessage struct{}

func (*novelMessage) PeerKind() uint16 { return 60000 }

func TestFailedCallLeavesTheConnectionGood(t *testing.T) {
	l := newLink(t, echo)
	for want, request := range map[string]peer.Message{"unknown kind": &novelMessage{}, "could not answer": &peer.AskCopy{}} {
		if got := <-call(l.Network, "b", request, time.Minute); got.err == nil || !strings.Contains(got.err.Error(), want) {
			t.Errorf("%T got %+v, want %q", request, got, want)
		}
	}
	if got := <-call(l.Network, "b", &peer.Hello{}, time.Minute); got.err != nil || l.dials.Load() != 1 {
		t.Errorf("then %v, after %d dials", got.err, l.dials.Load())
	}
}

func TestPingPassesAStuckConnectionWhoseQueueIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLink(t, func(request peer.Message, reply func(peer.Message)) {
			if _, ok := request.(*peer.Push); ok {
				<-t.Context().Done()
			}
			echo(request, reply)
		})
		push := &peer.Push{Snapshot: make([]byte, maxQueued/4)}
		var last <-chan outcome
		for range 7 {
			last = call(l.Network, "b", push, time.Hour)
			synctest.Wait()
		}
		if got := <-last; !errors.Is(got.err, errBacklog) {
			t.Errorf("past the bound: %v", got.err)
		}
		if got := <-call(l.Network, "b", &peer.Ping{}, time.Second); got.err != nil {
			t.Error(got.err)
		}
	})
}

func TestSlowAnswerSparesTheConnectionAndSilenceDoesNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLink(t, echo)
		patient := call(l.Network, "b", &peer.Drain{}, time.Hour)
		if got := <-call(l.Network, "b", &peer.Drain{}, time.Second); !errors.Is(got.err, os.ErrDeadlineExceeded) {
			t.Fatalf("a slow answer: %v", got.err)
		}
		time.Sleep(2 * probeTimeout)
		if len(patient) != 0 {
			t.Fatalf("one slow answer failed another call: %v", (<-patient).err)
		}

		l.cut.Store(true)
		<-call(l.Network, "b", &peer.Hello{}, time.Second)
		if got := <-patient; !errors.Is(got.err, errSilent) {
			t.Fatalf("on a dead link: %v", got.err)
		}
		if got := <-call(l.Network, "b", &peer.Hello{}, time.Hour); got.err == nil || errors.Is(got.err, peer.ErrRefused) {
			t.Fatalf("a handshake on a dead link: %v", got.err)
		}
		l.cut.Store(false)
		if got := <-call(l.Network, "b", &peer.Hello{}, time.Second); got.err != nil {
			t.Fatalf("once healed: %v", got.err)
		}
	})
}

func TestCloseAnswersEveryCall(t *testing.T) {
	l := newLink(t, echo)
	before := call(l.Network, "b", &peer.Drain{}, time.Hour)
	l.Close()
	for _, c := range []<-chan outcome{before, call(l.Network, "b", &peer.Hello{}, time.Hour)} {
		if got := <-c; got.err == nil {
			t.Errorf("got %+v", got)
		}
	}
}

func TestOnlyAClosedPortIsARefusal(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	n := NewNetwork(secret, DialTCP)
	defer n.Close()
	address := listener.Addr().String()
	first := call(n, address, &peer.Ping{}, time.Minute)
	conn, err := listener.Accept()
	if err != nil {
		t.Fatal(err)
	}
	hangUp(conn)
	if got := <-first; got.err == nil || errors.Is(got.err, peer.ErrRefused) {
		t.Errorf("from a port that hangs up: %v", got.err)
	}
	if err := listener.Close(); err != nil {
		t.Fatal(err)
	}
	if got := <-call(n, address, &peer.Ping{}, time.Minute); !errors.Is(got.err, peer.ErrRefused) {
		t.Errorf("from a closed port: %v", got.err)
	}
}

func TestStrangersAreBoundedAndHealthChecksAreQuiet(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLink(t, echo)
		hangUp(l.open())
		var dropped atomic.Int32
		for range maxHandshakes + 10 {
			conn := l.open()
			go func() {
				_, _ = io.Copy(io.Discard, conn)
				dropped.Add(1)
			}()
		}
		synctest.Wait()
		if dropped.Load() != 10 {
			t.Errorf("%d stalled connections were dropped, want 10", dropped.Load())
		}
		if got := <-call(l.Network, "b", &peer.Ping{}, time.Second); got.err != nil {
			t.Errorf("a real peer: %v", got.err)
		}
		time.Sleep(connectTimeout + 1)
		synctest.Wait()
		if dropped.Load() != maxHandshakes+10 || l.log.Len() != 0 {
			t.Errorf("%d were dropped in the end, and the log holds %q", dropped.Load(), &l.log)
		}

		for range 10 {
			if _, err := l.open().Write([]byte{0, 0, 0, 10, 0, 18}); err != nil {
				t.Fatal(err)
			}
			synctest.Wait()
		}
		if strings.Count(l.log.String(), "not a Troupe peer") != 3 {
			t.Errorf("after ten Kafka clients the log holds %q", &l.log)
		}
	})
}
