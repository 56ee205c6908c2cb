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

// served is the broker's end of a Kafka connection. It does what the socket's
// reader and writer do in a real process.
type served struct {
	*life
	socket *simnet.Socket
	conn   *transport.Conn
	// owed is the requests that have no answer yet.
	owed []owed
	// unsent holds answers, and so their leases, while the writer is slow.
	unsent []*transport.Response
}

type owed struct {
	key   kmsg.Key
	since time.Duration
}

func (l *life) accept(socket *simnet.Socket) {
	socket.Process = l.Process
	if socket.Traffic == simnet.Control {
		l.servePeer(socket)
		return
	}
	socket.Closed = func(error) {}
	socket.Receive = func(frame []byte) {
		if !l.ready {
			socket.Close()
			return
		}
		s := &served{life: l, socket: socket}
		s.conn = l.node.Gateway().Open(kafkaapi.Origin{Listener: listenerName, Host: "/simulated", Follower: socket.Traffic == simnet.Replication}, s)
		l.served = append(l.served, s)
		socket.Receive, socket.Closed = s.receive, s.Closed
		s.receive(frame)
	}
}

func (s *served) receive(frame []byte) {
	s.owed = append(s.owed, owed{kmsg.Key(binary.BigEndian.Uint16(frame[4:])), s.Loop.Elapsed()})
	s.conn.Feed(frame)
}

// Send implements [transport.Sink].
func (s *served) Send(response *transport.Response) {
	if s.conn == nil {
		response.Release()
		return
	}
	if len(s.owed) == 0 {
		s.Fail("%s answered a request twice", s.name)
		return
	}
	key := s.owed[0].key
	s.owed = s.owed[:copy(s.owed, s.owed[1:])]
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

func (s *served) write() {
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
func (s *served) Closed(error) {
	s.hangUp()
	s.served = slices.DeleteFunc(s.served, func(other *served) bool { return other == s })
}

func (s *served) hangUp() {
	conn := s.conn
	if conn == nil {
		return
	}
	s.socket.Close()
	for _, response := range s.unsent {
		response.Release()
	}
	s.conn, s.unsent, s.owed = nil, nil, nil
	conn.Close()
}
