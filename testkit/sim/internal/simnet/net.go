// Package simnet is a network that behaves as TCP does. A connection delivers its
// frames in order or breaks; a cut link holds them, and delivers them late when it
// is restored; connections overtake each other freely.
//
// This package is the broker's own and may change in any release.
package simnet

import (
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"
	"time"

	"github.com/troupe-mq/troupe/testkit/internal/sched"
)

// The ways in which a connection ends.
var (
	ErrRefused = errors.New("connection refused")
	ErrReset   = errors.New("connection reset")
)

// Host is a machine: a broker's node ID, or Clients.
type Host = int32

// Clients is the host of every client.
const Clients Host = 0

// Traffic is a set of kinds of connection.
type Traffic uint8

// The kinds of connection.
const (
	Kafka Traffic = 1 << iota
	Replication
	Control

	Peers      = Replication | Control
	AllTraffic = Kafka | Peers
)

// Rule slows or stops what one host sends to another.
type Rule struct {
	From, To Host
	Traffic  Traffic
	// Delay is the most that is added to a frame's journey. Zero cuts the link.
	Delay time.Duration
}

// Net is all the hosts and the links between them.
type Net struct {
	// OnSend, if set, sees each frame with the socket that it is for.
	OnSend func(to *Socket, frame []byte)

	loop    *sched.Loop
	process *sched.Process
	latency time.Duration
	hosts   []host
	rules   []*Rule
	open    []*Socket
	stalled []*Socket
}

type host struct {
	listener *listener
	off      bool
}

type listener struct{ accept func(*Socket) }

// New makes hosts 0 to last. A frame takes up to latency to arrive.
func New(loop *sched.Loop, last Host, latency time.Duration) *Net {
	return &Net{loop: loop, process: loop.NewProcess(), latency: latency, hosts: make([]host, last+1)}
}

// Listen powers a host on and has accept called for each connection to it, just
// before its first frame.
func (n *Net) Listen(at Host, accept func(*Socket)) {
	n.hosts[at] = host{listener: &listener{accept}}
	n.RetryStalled()
}

// Exit ends the host's process, which resets its connections. After a power loss, the peers learn of that only
// when the host is back.
func (n *Net) Exit(at Host, powerLost bool) {
	n.hosts[at] = host{off: powerLost}
	for _, s := range slices.Clone(n.open) {
		if s.Host == at {
			if powerLost {
				s.peer.inbox = nil
			}
			s.Close()
		}
	}
	n.RetryStalled()
}

// Apply applies rules until remove is called.
func (n *Net) Apply(rules ...Rule) (remove func()) {
	for i := range rules {
		n.rules = append(n.rules, &rules[i])
	}
	return func() {
		for i := range rules {
			n.rules = slices.DeleteFunc(n.rules, func(r *Rule) bool { return r == &rules[i] })
		}
		n.RetryStalled()
	}
}

// Break resets a host's connections of some kinds. Frames under way may be lost.
func (n *Net) Break(at Host, traffic Traffic) {
	for _, s := range slices.Clone(n.open) {
		if s.Host == at && s.Traffic&traffic != 0 && !s.broken {
			for _, end := range []*Socket{s, s.peer} {
				end.inbox = end.inbox[:n.loop.Rand.IntN(len(end.inbox)+1)]
				end.enqueue(nil, ErrReset)
				end.broken = true
			}
		}
	}
}

// Hold holds what is sent to one socket until release is called.
func (n *Net) Hold(to *Socket) (release func()) {
	to.held = true
	return func() {
		to.held = false
		n.RetryStalled()
	}
}

// RetryStalled tries again to deliver the frames that were held up. Call it when a paused process resumes.
func (n *Net) RetryStalled() {
	stalled := n.stalled
	n.stalled = nil
	for _, s := range stalled {
		n.process.AfterFunc(n.loop.Between(n.latency/8, 8*n.latency), s.deliver)
	}
}

// drawDelay gives the time that a frame for s takes.
func (n *Net) drawDelay(s *Socket) time.Duration {
	d := n.loop.Between(n.latency/8, n.latency)
	for _, r := range n.rules {
		if r.Delay > 0 && r.covers(s) {
			d += n.loop.Between(r.Delay/16, r.Delay)
		}
	}
	return d
}

func (n *Net) cut(s *Socket) bool {
	blocked := slices.ContainsFunc(n.rules, func(r *Rule) bool { return r.Delay == 0 && r.covers(s) })
	return blocked || s.held || n.hosts[s.Host].off || n.hosts[s.peer.Host].off
}

func (r *Rule) covers(to *Socket) bool {
	return r.From == to.peer.Host && r.To == to.Host && r.Traffic&to.Traffic != 0
}

// Observe adds a frame to the trace hash. The network does so itself except for [Control] traffic, which may hold
// a random secret that its receiver must remove first.
func (n *Net) Observe(frame []byte) { n.loop.Mix(uint64(crc32.ChecksumIEEE(frame))) }

func (t Traffic) String() string {
	var kinds []string
	for i, kind := range []string{"client", "replication", "control"} {
		if t&(1<<i) != 0 {
			kinds = append(kinds, kind)
		}
	}
	return strings.Join(kinds, "+") + " traffic"
}

func (r Rule) String() string {
	if r.Delay == 0 {
		return fmt.Sprintf("(no %v from %d to %d)", r.Traffic, r.From, r.To)
	}
	return fmt.Sprintf("(%v from %d to %d takes up to %v)", r.Traffic, r.From, r.To, r.Delay.Round(time.Millisecond))
}
