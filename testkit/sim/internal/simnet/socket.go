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

	net       *Net
	peer      *Socket
	listener  *listener // the listener at the time of Dial
	inbox     []packet
	index     int  // in net.open
	scheduled bool // a delivery has a timer, or waits in net.stalled
	// An accepting socket is pending until its first frame.
	pending, closed, broken, held bool
}

type packet struct {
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
	ends[0].markOpen()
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
		s.CloseSilently()
		s.peer.enqueue(nil, ErrReset)
	}
}

// CloseSilently closes this end without telling the other.
func (s *Socket) CloseSilently() {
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

func (s *Socket) markOpen() {
	s.pending, s.index = false, len(s.net.open)
	s.net.open = append(s.net.open, s)
}

func (s *Socket) enqueue(frame []byte, err error) {
	if s.closed || s.broken {
		return
	}
	s.inbox = append(s.inbox, packet{s.net.loop.Elapsed() + s.net.drawDelay(s), frame, err})
	s.scheduleDelivery()
}

func (s *Socket) scheduleDelivery() {
	if !s.scheduled && len(s.inbox) > 0 {
		s.scheduled = true
		s.net.process.AfterFunc(s.inbox[0].at-s.net.loop.Elapsed(), s.deliver)
	}
}

func (s *Socket) deliver() {
	n := s.net
	if len(s.inbox) > 0 && s.pending && !n.cut(s) {
		s.accept()
	}
	if len(s.inbox) == 0 {
		s.scheduled = false
		return
	}
	if n.cut(s) || s.Process.Paused() {
		n.stalled = append(n.stalled, s)
		return
	}
	p := s.inbox[0]
	s.inbox, s.scheduled = s.inbox[:copy(s.inbox, s.inbox[1:])], false
	if p.err != nil {
		s.CloseSilently()
		s.Closed(p.err)
		return
	}
	s.scheduleDelivery()
	if s.Traffic != Control {
		n.Observe(p.frame)
	}
	s.Receive(p.frame)
}

func (s *Socket) accept() {
	switch current := s.net.hosts[s.Host].listener; {
	case s.inbox[0].err != nil:
		s.CloseSilently()
	case s.listener != nil && s.listener != current:
		s.Close()
	case current == nil:
		s.CloseSilently()
		s.peer.enqueue(nil, ErrRefused)
	default:
		s.markOpen()
		current.accept(s)
	}
}
