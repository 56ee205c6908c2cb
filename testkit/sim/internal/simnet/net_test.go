package simnet

import (
	"slices"
	"testing"
	"time"

	"github.com/troupe-mq/troupe/testkit/internal/sched"
)

// echo is a client on host 0 and a server on host 1 that returns each frame.
type echo struct {
	*Net
	server *sched.Process
	heard  []string
}

func newEcho() *echo {
	loop := sched.New(1)
	e := &echo{Net: New(loop, 1, time.Millisecond)}
	e.listen()
	return e
}

func (e *echo) listen() {
	e.server = e.loop.NewProcess()
	e.Listen(1, func(s *Socket) { s.Process, s.Receive, s.Closed = e.server, s.Send, func(error) {} })
}

func (e *echo) dial(frames ...string) {
	s := e.Dial(e.process, Clients, 1, Kafka)
	s.Receive = func(frame []byte) { e.heard = append(e.heard, string(frame)) }
	s.Closed = func(err error) { e.heard = append(e.heard, err.Error()) }
	for _, frame := range frames {
		s.Send([]byte(frame))
	}
}

func (e *echo) expect(t *testing.T, want ...string) {
	t.Helper()
	for more := true; more; {
		more = e.loop.Step(time.Hour)
	}
	if !slices.Equal(e.heard, want) {
		t.Fatalf("heard %q, want %q", e.heard, want)
	}
	e.heard = nil
}

func TestACutOrAPauseHoldsFramesInOrder(t *testing.T) {
	e := newEcho()
	remove := e.Apply(Rule{From: 1, To: Clients, Traffic: Kafka})
	e.Apply(Rule{From: Clients, To: 1, Traffic: Peers}, Rule{From: Clients, To: 1, Traffic: Kafka, Delay: time.Second})
	e.dial("a", "b", "c", "d")
	e.expect(t)
	remove()
	e.expect(t, "a", "b", "c", "d")

	e.server.Pause()
	e.dial("e")
	e.expect(t)
	e.server.Resume()
	e.RetryStalled()
	e.expect(t, "e")
}

func TestOnlyALiveHostSaysThatItsProcessIsGone(t *testing.T) {
	e := newEcho()
	e.dial("a")
	e.expect(t, "a")
	e.Exit(1, false)
	e.expect(t, ErrReset.Error())
	e.dial("b")
	e.expect(t, ErrRefused.Error())

	e.listen()
	e.dial("c")
	e.expect(t, "c")
	e.Exit(1, true)
	e.expect(t)
	e.listen()
	e.expect(t, ErrReset.Error())
}

func TestBreakResetsAConnection(t *testing.T) {
	e := newEcho()
	e.dial("a")
	e.expect(t, "a")
	for range 10 {
		e.Break(1, Kafka)
	}
	e.expect(t, ErrReset.Error())
	if len(e.open) != 0 {
		t.Fatalf("%d sockets are still open", len(e.open))
	}
}
