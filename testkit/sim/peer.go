package sim

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/peer"
	"github.com/troupe-mq/troupe/messages/wire"
	"github.com/troupe-mq/troupe/testkit/sim/internal/simnet"
)

var (
	errTimeout = errors.New("the peer did not answer in time")
	errClosed  = errors.New("the link is closed")

	followerFormatter = kmsg.NewRequestFormatter(kmsg.FormatterClientID("follower"))
)

const peerPrefix = "peer-"

func peerAddress(id messages.NodeID) string { return fmt.Sprint(peerPrefix, id) }

// peerNetwork implements [peer.Network]. Each call has a connection of its
// own, so that calls overtake each other.
type peerNetwork struct{ *brokerProcess }

func (n peerNetwork) dial(address string, traffic simnet.Traffic) *simnet.Socket {
	id, err := strconv.Atoi(strings.TrimPrefix(address, peerPrefix))
	if err != nil {
		n.Fail("%s dialled %q, which is no broker's address", n.name, address)
	}
	return n.net.Dial(n.Process, n.host, simnet.Host(id), traffic)
}

func peerError(err error) error {
	if errors.Is(err, simnet.ErrRefused) {
		return peer.ErrRefused
	}
	return err
}

func (n peerNetwork) Call(address string, request peer.Message, timeout time.Duration, reply func(peer.Message, error)) {
	socket := n.dial(address, simnet.Control)
	timer := n.AfterFunc(timeout, func() {
		socket.CloseSilently()
		reply(nil, errTimeout)
	})
	socket.Closed = func(err error) {
		timer.Stop()
		reply(nil, peerError(err))
	}
	socket.Receive = func(frame []byte) {
		timer.Stop()
		socket.CloseSilently()
		reply(n.decode(socket, frame), nil)
	}
	socket.Send(n.encode(request))
}

func (proc *brokerProcess) servePeer(socket *simnet.Socket) {
	socket.Closed = func(error) {}
	socket.Receive = func(frame []byte) {
		answered := false
		proc.calls++
		proc.node.ServePeer(proc.decode(socket, frame), func(answer peer.Message) {
			if answered {
				proc.Fail("%s answered a peer twice", proc.name)
			}
			answered = true
			proc.calls--
			if answer == nil {
				socket.Close()
				return
			}
			socket.Send(proc.encode(answer))
			socket.CloseSilently()
		})
	}
}

func (proc *brokerProcess) encode(message peer.Message) []byte {
	body, err := peer.Encode(message)
	if err != nil {
		proc.Fail("%s: %w", proc.name, err)
	}
	return binary.BigEndian.AppendUint16(body, message.PeerKind())
}

func (proc *brokerProcess) decode(socket *simnet.Socket, frame []byte) peer.Message {
	end := len(frame) - 2
	message, err := peer.Decode(binary.BigEndian.Uint16(frame[end:]), frame[:end])
	if err != nil {
		proc.Fail("%s: %w", proc.name, err)
	} else {
		proc.Received(proc.name, socket.Remote(), message)
	}
	// The cluster's secret does not come from the seed, so it must stay out of the trace hash.
	if answer, ok := message.(*peer.Copy); ok {
		frame = bytes.Replace(frame, answer.Secret, nil, 1)
	}
	proc.net.Observe(frame)
	return message
}

func (n peerNetwork) Follow(address string) peer.FetchLink {
	return &fetchLink{peerNetwork: n, address: address}
}

// fetchLink implements [peer.FetchLink].
type fetchLink struct {
	peerNetwork
	address string
	socket  *simnet.Socket
	closed  bool

	// The rest describes the fetch under way, if reply is set.
	reply   func(*kmsg.FetchResponse, messages.Releaser, error)
	version int16
	timer   stage.Timer
}

func (f *fetchLink) Fetch(request *kmsg.FetchRequest, timeout time.Duration, reply func(*kmsg.FetchResponse, messages.Releaser, error)) {
	switch {
	case f.closed:
		reply(nil, nil, errClosed)
		return
	case f.reply != nil:
		f.Fail("%s sent two fetches at once to %s", f.name, f.address)
	case f.socket == nil:
		f.socket = f.dial(f.address, simnet.Replication)
		f.socket.Receive, f.socket.Closed = f.receive, f.fail
	}
	f.Sent(f.name, f.socket.Remote(), request)
	f.reply, f.version = reply, request.Version
	f.timer = f.AfterFunc(timeout, func() { f.fail(errTimeout) })
	f.socket.Send(followerFormatter.AppendRequest(make([]byte, 0, 160), request, 0))
}

func (f *fetchLink) receive(frame []byte) {
	response := kmsg.NewPtrFetchResponse()
	response.Version = f.version
	if _, err := wire.ParseResponse(frame[wire.SizeLength:], response); err != nil {
		f.Fail("%s: %w", f.name, err)
	}
	f.Received(f.name, f.socket.Remote(), response)
	for i := range response.Topics {
		for j := range response.Topics[i].Partitions {
			switch p := &response.Topics[i].Partitions[j]; {
			case p.ErrorCode != 0:
				f.Count("answers", "a follower's Fetch: "+messages.CodeName(p.ErrorCode))
			case p.DivergingEpoch.EndOffset >= 0 && p.DivergingEpoch.Epoch == messages.AnyEpoch:
				f.Count("answers", "a follower's Fetch: it may have missed a tombstone")
			case p.DivergingEpoch.EndOffset >= 0:
				f.Count("answers", "a follower's Fetch: the logs diverge")
			}
		}
	}
	f.buffers++
	f.finish(response, &fetchBuffer{f.brokerProcess, frame}, nil)
}

func (f *fetchLink) fail(err error) {
	if f.socket != nil {
		f.socket.Close()
		f.socket = nil
	}
	f.finish(nil, nil, peerError(err))
}

func (f *fetchLink) finish(response *kmsg.FetchResponse, buffer messages.Releaser, err error) {
	if reply := f.reply; reply != nil {
		f.reply = nil
		f.timer.Stop()
		reply(response, buffer, err)
	}
}

func (f *fetchLink) Close() {
	f.closed = true
	f.fail(errClosed)
}

// fetchBuffer is a follower's buffer. Release zeroes it, so that a use after release is detected.
type fetchBuffer struct {
	*brokerProcess
	frame []byte
}

func (b *fetchBuffer) Release() {
	if b.frame == nil {
		b.Fail("%s released a fetched buffer twice", b.name)
	}
	clear(b.frame)
	b.frame = nil
	b.buffers--
}
