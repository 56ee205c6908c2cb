package process

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/troupe-mq/troupe/actors/loglimit"
	"github.com/troupe-mq/troupe/cluster/httpapi"
	"github.com/troupe-mq/troupe/cluster/kafkaapi"
	"github.com/troupe-mq/troupe/cluster/peerlink"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
)

// earlyClientWait is how long a client that connects before the broker is ready is
// kept waiting. A normal start is over by then, and otherwise the client should try another broker.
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
	var err error
	if s.config.clustered() {
		if s.peerPort, err = listen(ctx, s.config.peerAt, "other brokers", "--peer-listen"); err != nil {
			return err
		}
		s.info.Peer = s.advertise(s.config.peerAdvertised, s.peerPort, "--peer-advertise").String()
	}
	if s.config.HTTP != "" {
		if s.httpPort, err = listen(ctx, s.config.httpAt, "HTTP", "--http"); err != nil {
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
			host := conn.RemoteAddr().(*net.TCPAddr).AddrPort().Addr().Unmap()
			if !s.clients.admit(host) {
				closeSocket(conn)
				return
			}
			defer s.clients.release(host)
			s.serveClient(ctx, conn, s.endpoints[i].Listener)
		})
	}
}

func (s *Server) serveHTTP() {
	machine, _ := os.Hostname() // An empty name matches nothing.
	hosts := []string{machine, s.config.httpAt.host, s.config.peerAt.host, s.config.peerAdvertised.host}
	for _, l := range slices.Concat(s.settings.Listeners, s.settings.AdvertisedListeners) {
		hosts = append(hosts, l.Host)
	}
	s.http = httpapi.NewServer(httpapi.Config{
		Broker: s.readyBroker, Settings: s.currentSettings, NotReady: s.notReady, Connections: s.clients.count, Hosts: hosts, Logger: s.log,
	})
	s.httpPort.running.Go(func() {
		if err := s.http.Serve(s.httpPort.listener); !errors.Is(err, http.ErrServerClosed) && !errors.Is(err, net.ErrClosed) {
			s.fail(fmt.Errorf("serve HTTP on %s: %w", s.httpPort.bound, err))
		}
	})
}

func (s *Server) servePeers() {
	peers := &peerlink.Server{
		Secret: s.node.PeerSecret,
		Handle: s.node.ServePeer,
		TLS:    s.tls.peer,
		Follower: func(conn net.Conn) {
			s.serveKafka(s.peerPort.closing, conn, kafkaapi.Origin{Listener: s.endpoints[0].Listener, Follower: true})
		},
		Logger: loglimit.New(s.log, time.Now),
	}
	s.peerPort.serve(s.log, peers.ServeConn)
}

func (s *Server) serveKafka(ctx context.Context, conn net.Conn, origin kafkaapi.Origin) {
	select {
	case <-s.ready:
		// ServeConn itself logs the errors that an operator should see.
		_ = s.node.Gateway().ServeConn(ctx, conn, origin)
		return
	case <-time.After(earlyClientWait):
	case <-ctx.Done():
	}
	closeSocket(conn)
}

// address is a host, which may be a name or a wildcard, and a port.
type address struct {
	host string
	port int32
}

func (a address) String() string { return net.JoinHostPort(a.host, strconv.Itoa(int(a.port))) }

func (a address) wildcard() bool {
	ip, err := netip.ParseAddr(a.host)
	return a.host == "" || err == nil && ip.Unmap().IsUnspecified()
}

// advertise gives the address by which others reach a port. If wanted has a wildcard
// host or port 0, that part is taken from bound. guessed says that the host of bound
// is a wildcard too, so that ownHost had to choose one.
func advertise(wanted, bound address, ownHost func() string) (a address, guessed bool) {
	if wanted.port == 0 {
		wanted.port = bound.port
	}
	if wanted.wildcard() {
		wanted.host = bound.host
	}
	guessed = wanted.wildcard()
	if guessed {
		wanted.host = ownHost()
	}
	return wanted, guessed
}

// ownHost chooses an address of this host: the first that others could reach, of
// IPv4 if there is one. A host with none can be reached only on loopback. An
// address serves better than the host's name, which clients often cannot resolve.
func ownHost() string {
	var addresses []net.Addr
	interfaces, _ := net.Interfaces() // On an error there are none, and the choice is logged.
	for _, i := range interfaces {
		if found, err := i.Addrs(); err == nil && i.Flags&net.FlagRunning != 0 {
			addresses = append(addresses, found...)
		}
	}
	return bestHost(addresses)
}

func bestHost(addresses []net.Addr) string {
	for _, v4 := range []bool{true, false} {
		for _, a := range addresses {
			if n, ok := a.(*net.IPNet); ok && n.IP.IsGlobalUnicast() && (n.IP.To4() != nil) == v4 {
				return n.IP.String()
			}
		}
	}
	return "127.0.0.1"
}
