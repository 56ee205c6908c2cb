// Package relay has any broker of the cluster serve one Kafka request on behalf of a user
// who signed in at this one. The console reaches other brokers through it.
//
// This package is the broker's own and may change in any release.
package relay

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/cluster/kafkaapi"
	"github.com/troupe-mq/troupe/cluster/transport"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/peer"
)

// roundTrip is the time allowed for the way to another broker and back.
const roundTrip = time.Second

// Service is one broker's end of the relay.
type Service struct {
	ID      messages.NodeID
	Runtime stage.Runtime
	Gateway *kafkaapi.Gateway
	// Listener is the one that relayed requests count as coming through.
	Listener string
	// Network is nil for a lone broker, and ReadyView gives nil until the broker is ready.
	Network   peer.Network
	ReadyView func() *metadata.View
}

// Relay has any broker of the cluster, this one included, serve a Kafka request. It
// does not block, and calls reply once, on any goroutine, with the response's frame.
func (s *Service) Relay(id messages.NodeID, request *peer.Relay, reply func([]byte, error)) {
	finish := func(answer peer.Message, err error) {
		relayed, _ := answer.(*peer.Relayed)
		switch {
		case err != nil:
			reply(nil, err)
		case relayed == nil:
			reply(nil, errors.New("something else answers at its peer address"))
		case relayed.Overdue:
			reply(nil, peer.ErrRelayOverdue)
		case relayed.Error != "":
			reply(nil, errors.New(relayed.Error))
		default:
			reply(relayed.Frame, nil)
		}
	}
	if view := s.ReadyView(); id == s.ID {
		s.ServeRelay(request, func(answer peer.Message) { finish(answer, nil) })
	} else if view == nil || view.Broker(id) == nil || s.Network == nil {
		reply(nil, fmt.Errorf("the cluster has no broker %d", id))
	} else {
		s.Network.Call(view.Broker(id).PeerAddress, request, request.Timeout+roundTrip, finish)
	}
}

// ServeRelay runs a request here, on a connection of its own.
func (s *Service) ServeRelay(request *peer.Relay, reply func(peer.Message)) {
	if s.ReadyView() == nil {
		reply(&peer.Relayed{Error: "it is still starting"})
		return
	}
	sink := &responseSink{runtime: s.Runtime, reply: reply}
	sink.conn = s.Gateway.Open(kafkaapi.Origin{Listener: s.Listener, Host: request.Host, Principal: request.Principal}, sink)
	sink.timer = s.Runtime.AfterFunc(request.Timeout, func() {
		sink.conn.Close()
		sink.answer(&peer.Relayed{Overdue: true})
	})
	// A handler may check a large batch, which must not hold up the peer link's reader.
	s.Runtime.Go(func() { sink.conn.Feed(request.Frame) })
}

// responseSink takes a connection's one response, or its end.
type responseSink struct {
	runtime stage.Runtime
	conn    *transport.Conn
	reply   func(peer.Message)
	once    sync.Once
	timer   stage.Timer
}

func (s *responseSink) answer(relayed *peer.Relayed) { s.once.Do(func() { s.reply(relayed) }) }

func (s *responseSink) Send(response *transport.Response) {
	s.timer.Stop()
	// The batches are read from their files, which the actor that answered must not wait for.
	s.runtime.Go(func() {
		frame, err := response.AppendTo(nil)
		response.Release()
		s.conn.Close()
		if err != nil {
			s.Closed(err)
			return
		}
		s.answer(&peer.Relayed{Frame: frame})
	})
}

func (s *responseSink) Closed(cause error) {
	s.timer.Stop()
	s.answer(&peer.Relayed{Error: fmt.Sprint("it dropped the request: ", cause)})
}
