package simnet

import (
	"time"

	"github.com/troupe-mq/troupe/testkit/internal/sched"
)

// Socket is one end of a connection.
type Socket struct {
	Host    Host
	Traffic Traffic
	// Process owns the socket. Nothing is delivered while it is paused.
	Process *sched.Process
	// Receive gets each frame, which it may keep. Closed is called at most once,
	// when the other end or the network ends the connection.
	Receive func(frame []byte)
	Closed  func(error)

	net      *Net
	peer     *Socket
	listener *listener // whom the caller dialled, until it has accepted
	inbox    []parcel
	index    int  // in net.open
	moving   bool // arrive is due, or waits in net.stalled
	// An accepting socket is pending until its first frame.
	pending, closed, broken, detained bool
}

type parcel struct {
	at    time.Duration
	frame []byte
	err   error
}

// Dial opens a connection, which the other host learns of with its first frame.
// The caller sets Receive and Closed.
func (n *Net) Dial(process *sched.Process, from, to Host, traffic Traffic) *Socket {
	ends := &[2]Socket{
		{Host: from, Traffic: traffic, Process: process, net: n},
		{Host: to, Traffic: traffic, net: n, listener: n.hosts[to].listener, pending: true},
	}
	ends[0].peer, ends[1].peer = &ends[1], &ends[0]
	ends[0].enlist()
	return &ends[0]
}

// Remote is the host at the other end.
func (s *Socket) Remote() Host { return s.peer.Host }

// Send sends a frame, which the caller must not use again.
func (s *Socket) Send(frame []byte) {
	if s.closed {
		return
	}
	if s.net.OnSend != nil {
		s.net.OnSend(s.peer, frame)
	}
	s.peer.enqueue(frame, nil)
}

// Close ends the connection after the frames already sent.
func (s *Socket) Close() {
	if !s.closed {
		s.Vanish()
		s.peer.enqueue(nil, ErrReset)
	}
}

// Vanish closes this end without a word to the other.
func (s *Socket) Vanish() {
	if s.closed {
		return
	}
	s.closed, s.inbox = true, nil
	if !s.pending {
		open := s.net.open
		last := open[len(open)-1]
		open[s.index], last.index = last, s.index
		s.net.open = open[:len(open)-1]
	}
}

func (s *Socket) enlist() {
	s.pending, s.index = false, len(s.net.open)
	s.net.open = append(s.net.open, s)
}

func (s *Socket) enqueue(frame []byte, err error) {
	if s.closed || s.broken {
		return
	}
	s.inbox = append(s.inbox, parcel{s.net.loop.Elapsed() + s.net.travel(s), frame, err})
	s.move()
}

func (s *Socket) move() {
	if !s.moving && len(s.inbox) > 0 {
		s.moving = true
		s.net.wires.AfterFunc(s.inbox[0].at-s.net.loop.Elapsed(), s.arrive)
	}
}

func (s *Socket) arrive() {
	n := s.net
	if len(s.inbox) > 0 && s.pending && !n.cut(s) {
		s.accept()
	}
	if len(s.inbox) == 0 {
		s.moving = false
		return
	}
	if n.cut(s) || s.Process.Paused() {
		n.stalled = append(n.stalled, s)
		return
	}
	p := s.inbox[0]
	s.inbox, s.moving = s.inbox[:copy(s.inbox, s.inbox[1:])], false
	if p.err != nil {
		s.Vanish()
		s.Closed(p.err)
		return
	}
	s.move()
	if s.Traffic != Control {
		n.Observe(p.frame)
	}
	s.Receive(p.frame)
}

func (s *Socket) accept() {
	switch current := s.net.hosts[s.Host].listener; {
	case s.inbox[0].err != nil:
		s.Vanish()
	case s.listener != nil && s.listener != current:
		s.Close()
	case current == nil:
		s.Vanish()
		s.peer.enqueue(nil, ErrRefused)
	default:
		s.enlist()
		current.accept(s)
	}
}
