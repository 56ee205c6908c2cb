package process

import (
	"context"
	"log/slog"
	"net"
	"time"

	"github.com/troupe-mq/troupe/cluster/kafkaapi"
	"github.com/troupe-mq/troupe/cluster/peerlink"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
)

// earlyClientWait is how long a client that connects before the broker is ready is
// kept. A normal start is over by then; after it the client is better off elsewhere.
const earlyClientWait = time.Second

// Info says who a broker is and where it is reached.
type Info struct {
	NodeID    messages.NodeID
	DataDir   string
	Listeners []Listener
	// HTTP and Peer are empty if the broker has no such port.
	HTTP, Peer string
	// HTTPS says that the HTTP port speaks TLS.
	HTTPS bool
}

// Listener is a Kafka listener, with its real port.
type Listener struct {
	Name             string
	Addr, Advertised string
}

// openPorts binds every port before anything is served, so that a taken one stops
// the start before it has touched the disk.
func (s *Server) openPorts(ctx context.Context) error {
	for _, l := range s.settings.Listeners {
		p, err := listen(ctx, address{l.Host, l.Port}, "Kafka clients", "--listen")
		if err != nil {
			return err
		}
		s.clientPorts = append(s.clientPorts, p)
		var wanted address
		for _, a := range s.settings.AdvertisedListeners {
			if a.Name == l.Name {
				wanted = address{a.Host, a.Port}
			}
		}
		advertised := s.advertise(wanted, p, "--advertise")
		s.endpoints = append(s.endpoints, metadata.Endpoint{Listener: l.Name, Host: advertised.host, Port: advertised.port})
		s.info.Listeners = append(s.info.Listeners, Listener{l.Name, p.bound.String(), advertised.String()})
	}
	// Config.resolve has checked these addresses, and one that is not set parses as zero.
	peerAt, _ := parseAddress(s.config.PeerListen)
	peerWanted, _ := parseAddress(s.config.PeerAdvertise)
	httpAt, _ := parseAddress(s.config.HTTP)
	var err error
	if s.config.clustered() {
		if s.peerPort, err = listen(ctx, peerAt, "other brokers", "--peer-listen"); err != nil {
			return err
		}
		s.info.Peer = s.advertise(peerWanted, s.peerPort, "--peer-advertise").String()
	}
	if s.config.HTTP != "" {
		if s.httpPort, err = listen(ctx, httpAt, "HTTP", "--http"); err != nil {
			return err
		}
		reached, _ := advertise(address{}, s.httpPort.bound, ownHost)
		s.info.HTTP = reached.String()
	}
	return nil
}

func (s *Server) advertise(wanted address, p *port, flag string) address {
	a, guessed := advertise(wanted, p.bound, ownHost)
	if guessed {
		s.log.Info("a wildcard cannot be advertised, so an address of this host was chosen",
			slog.String("listening", p.bound.String()), slog.String("advertised", a.String()), slog.String("override", flag))
	}
	return a
}

func (s *Server) serveClients() {
	for i, p := range s.clientPorts {
		p.serve(s.log, func(ctx context.Context, conn net.Conn) {
			host := hostOf(conn)
			if !s.clients.enter(host) {
				hangUp(conn)
				return
			}
			defer s.clients.leave(host)
			s.serveClient(ctx, conn, s.endpoints[i].Listener)
		})
	}
}

func (s *Server) servePeers() {
	peers := &peerlink.Server{
		Secret: s.node.PeerSecret,
		Handle: s.node.ServePeer,
		TLS:    s.tls.peer,
		Follower: func(conn net.Conn) {
			s.serveKafka(s.peerPort.closing, conn, kafkaapi.Origin{Listener: s.endpoints[0].Listener, Follower: true})
		},
		Logger: s.log,
	}
	s.peerPort.serve(s.log, peers.ServeConn)
}

func (s *Server) serveKafka(ctx context.Context, conn net.Conn, origin kafkaapi.Origin) {
	select {
	case <-s.ready:
		// The gateway logs the endings that deserve it.
		_ = s.node.Gateway().ServeConn(ctx, conn, origin)
		return
	case <-time.After(earlyClientWait):
	case <-ctx.Done():
	}
	hangUp(conn)
}
