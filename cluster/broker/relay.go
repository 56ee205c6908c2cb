package broker

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/cluster/kafkaapi"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/peer"
)

// relayTravel is allowed for the way to another broker and back.
const relayTravel = time.Second

// Relay has any broker of the cluster, this one included, serve a Kafka request. It
// does not block, and calls reply once, on any goroutine, with the response's frame.
func (n *Broker) Relay(id messages.NodeID, request *peer.Relay, reply func([]byte, error)) {
	settle := func(answer peer.Message, err error) {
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
	if view := n.View(); id == n.config.ID {
		n.serveRelay(request, func(answer peer.Message) { settle(answer, nil) })
	} else if view == nil || view.Broker(id) == nil || n.config.Network == nil {
		reply(nil, fmt.Errorf("the cluster has no broker %d", id))
	} else {
		n.config.Network.Call(view.Broker(id).PeerAddress, request, request.Timeout+relayTravel, settle)
	}
}

// serveRelay runs the request on a connection of its own.
func (n *Broker) serveRelay(request *peer.Relay, reply func(peer.Message)) {
	if n.View() == nil {
		reply(&peer.Relayed{Error: "it is still starting"})
		return
	}
	sink := &relaySink{runtime: n.config.Runtime, reply: reply}
	sink.conn = n.gateway.Open(kafkaapi.Origin{Listener: n.config.Endpoints[0].Listener, Host: request.Host, Principal: request.Principal}, sink)
	timer := n.config.Runtime.AfterFunc(request.Timeout, func() {
		sink.conn.Close()
		sink.settle(&peer.Relayed{Overdue: true})
	})
	sink.stopTimer = func() { timer.Stop() }
	// A handler may check a large batch, which must not hold up the peer link's reader.
	n.config.Runtime.Go(func() { sink.conn.Feed(request.Frame) })
}

// relaySink takes a connection's one response, or its end.
type relaySink struct {
	runtime   stage.Runtime
	conn      *kafkaapi.Conn
	reply     func(peer.Message)
	once      sync.Once
	stopTimer func()
}

func (s *relaySink) settle(answer *peer.Relayed) { s.once.Do(func() { s.reply(answer) }) }

func (s *relaySink) Send(response *kafkaapi.Response) {
	s.stopTimer()
	// The batches are read from their files, which the actor that answered must not wait for.
	s.runtime.Go(func() {
		frame, err := response.AppendTo(nil)
		response.Release()
		s.conn.Close()
		if err != nil {
			s.Closed(err)
			return
		}
		s.settle(&peer.Relayed{Frame: frame})
	})
}

func (s *relaySink) Closed(cause error) {
	s.stopTimer()
	s.settle(&peer.Relayed{Error: fmt.Sprint("it dropped the request: ", cause)})
}
