package sim

import (
	"encoding/binary"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/cluster/kafkaapi"
	"github.com/troupe-mq/troupe/cluster/transport"
	"github.com/troupe-mq/troupe/testkit/sim/internal/simnet"
)

// serverConn is the broker's end of a Kafka connection. It does what the socket's reader and writer do in a real
// process.
type serverConn struct {
	*brokerProcess
	socket *simnet.Socket
	conn   *transport.Conn
	// unanswered is the requests that have no response yet.
	unanswered []pendingRequest
	// unsent holds answers, and so their leases, while the writer is slow.
	unsent []*transport.Response
}

type pendingRequest struct {
	key   kmsg.Key
	since time.Duration
}

func (proc *brokerProcess) accept(socket *simnet.Socket) {
	socket.Process = proc.Process
	if socket.Traffic == simnet.Control {
		proc.servePeer(socket)
		return
	}
	socket.Closed = func(error) {}
	socket.Receive = func(frame []byte) {
		if !proc.ready {
			socket.Close()
			return
		}
		s := &serverConn{brokerProcess: proc, socket: socket}
		s.conn = proc.node.Gateway().Open(kafkaapi.Origin{Listener: listenerName, Host: "/simulated", Follower: socket.Traffic == simnet.Replication}, s)
		proc.conns = append(proc.conns, s)
		socket.Receive, socket.Closed = s.receive, s.Closed
		s.receive(frame)
	}
}

func (s *serverConn) receive(frame []byte) {
	s.unanswered = append(s.unanswered, pendingRequest{kmsg.Key(binary.BigEndian.Uint16(frame[4:])), s.Loop.Elapsed()})
	s.conn.Feed(frame)
}

// Send implements [transport.Sink].
func (s *serverConn) Send(response *transport.Response) {
	if s.conn == nil {
		response.Release()
		return
	}
	if len(s.unanswered) == 0 {
		s.Fail("%s answered a request twice", s.name)
		return
	}
	key := s.unanswered[0].key
	s.unanswered = s.unanswered[:copy(s.unanswered, s.unanswered[1:])]
	s.unsent = append(s.unsent, response)
	switch {
	case len(s.unsent) > 1:
	case key == kmsg.Fetch && s.Loop.OneIn(20):
		s.AfterFunc(s.Loop.Between(time.Millisecond, 200*time.Millisecond), s.write)
	default:
		s.write()
	}
	if key == kmsg.Produce {
		s.signal(event{kind: answeredProduce, node: s.id})
	}
}

func (s *serverConn) write() {
	for len(s.unsent) > 0 {
		response := s.unsent[0]
		s.unsent = s.unsent[:copy(s.unsent, s.unsent[1:])]
		frame, err := response.AppendTo(nil)
		response.Release()
		if err != nil {
			s.Count("brokers", "a send came up short, and closed its connection")
			s.AfterFunc(0, func() { s.Closed(err) })
			s.socket.Close()
		}
		s.socket.Send(frame)
	}
}

// Closed implements [transport.Sink].
func (s *serverConn) Closed(error) {
	s.closeConn()
	s.conns = slices.DeleteFunc(s.conns, func(other *serverConn) bool { return other == s })
}

func (s *serverConn) closeConn() {
	conn := s.conn
	if conn == nil {
		return
	}
	s.socket.Close()
	for _, response := range s.unsent {
		response.Release()
	}
	s.conn, s.unsent, s.unanswered = nil, nil, nil
	conn.Close()
}
