package process

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"github.com/troupe-mq/troupe/actors/loglimit"
	"github.com/troupe-mq/troupe/cluster/auth"
	"github.com/troupe-mq/troupe/cluster/auth/secure"
	"github.com/troupe-mq/troupe/cluster/kafkaapi"
	"github.com/troupe-mq/troupe/cluster/peerlink"
	"github.com/troupe-mq/troupe/messages/settings"
)

// reloadInterval is how often the TLS files are read. Unlike a watch, reading also
// notices a link that is moved, or a folder that is swapped.
const reloadInterval = 2 * time.Second

// certificates is the TLS of a broker's ports.
type certificates struct {
	// A port that has no TLS has nil here.
	byListener map[string]*secure.Identity
	peer       *peerlink.TLS
	http       *secure.Identity
	reloading  sync.WaitGroup
}

// loadCertificates loads them, and reloads them until the broker stops.
func (s *Server) loadCertificates() error {
	var all []*secure.Identity
	var err error
	load := func(port string, t *settings.TLS) (id *secure.Identity) {
		if t != nil && err == nil {
			if id, err = secure.Load(t, s.log.With("port", port)); err != nil {
				err = fmt.Errorf("cannot set up TLS for %s: %w", port, err)
			}
			all = append(all, id)
		}
		return id
	}
	transport := &s.settings.Transport
	s.tls.byListener = make(map[string]*secure.Identity)
	for _, l := range s.settings.Listeners {
		s.tls.byListener[l.Name] = load("listener "+l.Name, transport.Listeners[l.Name].TLS)
	}
	if s.config.clustered() && transport.PeerTLS != nil {
		s.tls.peer = &peerlink.TLS{Identity: load("the peer port", transport.PeerTLS), Optional: transport.PeerMode == settings.PeerTLSOptional}
	}
	if s.config.HTTP != "" {
		s.tls.http = load("the HTTP port", transport.HTTPTLS)
	}
	if err == nil && len(all) > 0 {
		s.tls.reloading.Go(func() {
			for {
				for _, id := range all {
					id.Reload(time.Now())
				}
				select {
				case <-time.After(reloadInterval):
				case <-s.stopping:
					return
				}
			}
		})
	}
	return err
}

// securePorts puts the HTTP port behind TLS, and warns of each port that the network
// can reach without encryption or authentication.
func (s *Server) securePorts() {
	for i, p := range s.clientPorts {
		name := s.settings.Listeners[i].Name
		if warning := exposure(s.settings.Transport.Listeners[name], s.settings.Access.Enforced); warning != "" && !p.loopback() {
			s.log.Warn(warning, "listener", name, "address", p.bound.String())
		}
	}
	if p := s.peerPort; p != nil && !p.loopback() && s.settings.Transport.PeerMode != settings.PeerTLSRequired {
		s.log.Warn("peer.tls is not required: whoever is on the path between brokers can read and alter every record and the metadata", "address", p.bound.String())
	}
	if p := s.httpPort; p != nil && !p.loopback() && !s.settings.Access.Enforced {
		s.log.Warn("the console has no sign-in: whoever can reach it can create topics, and read and write every one", "address", p.bound.String())
	}
	switch p := s.httpPort; {
	case s.tls.http != nil:
		p.listener, s.info.HTTPS = tls.NewListener(p.listener, s.tls.http.Server()), true
	case p != nil && !p.loopback() && s.settings.Access.Enforced:
		s.log.Warn("http.tls is false: whoever is on the path can read the passwords and records of the console's users", "address", p.bound.String())
	}
}

// exposure gives the warning for a listener that is not on loopback, or "" if it is secure.
func exposure(l settings.Security, enforced bool) string {
	if l.SASL != nil || l.TLS != nil && l.TLS.ClientAuth == settings.ClientAuthRequired {
		if l.TLS == nil {
			return "this listener has no encryption: whoever is on the path can read its records and PLAIN passwords, and take over a connection"
		}
		return ""
	}
	lacks, can := "no sign-in", "read, write and delete every topic"
	if l.TLS == nil {
		lacks += " and no encryption"
	}
	if enforced {
		can = "do all that " + auth.Anonymous + " may"
	}
	return "this listener has " + lacks + ": whoever can reach it can " + can
}

// serveClient serves a connection to a listener, inside TLS if the listener has it.
func (s *Server) serveClient(ctx context.Context, conn net.Conn, listener string) {
	origin := kafkaapi.Origin{Listener: listener, Principal: auth.Anonymous, SASL: s.settings.Transport.Listeners[listener].SASL}
	if id := s.tls.byListener[listener]; id != nil {
		secured := secure.Server(conn, id.Server(), nil)
		bounded, cancel := context.WithTimeout(ctx, s.settings.Transport.SignInTimeout)
		err := secured.HandshakeContext(bounded)
		cancel()
		var user string
		if err == nil && origin.SASL == nil {
			user, err = id.User(secured.ConnectionState())
		}
		if err != nil {
			s.refuseTLS(ctx, conn, listener, err)
			return
		}
		conn = secured
		if user != "" {
			origin.Principal = auth.Principal(user)
		}
	}
	s.serveKafka(ctx, conn, origin)
}

// alertLinger is how long a refused client has to read why.
const alertLinger = 250 * time.Millisecond

// unexpectedMessage is a fatal alert, by which Kafka's clients tell that a port speaks TLS.
var unexpectedMessage = []byte{0x15, 0x03, 0x03, 0x00, 0x02, 0x02, 0x0a}

func (s *Server) refuseTLS(ctx context.Context, conn net.Conn, listener string, reason error) {
	defer closeSocket(conn)
	if errors.Is(reason, io.EOF) || ctx.Err() != nil { // as after a check that the port is open
		return
	}
	var answer []byte
	if header, ok := errors.AsType[tls.RecordHeaderError](reason); ok && header.Conn != nil {
		answer, reason = unexpectedMessage, errors.New("the client does not speak TLS")
	} else if errors.Is(reason, context.DeadlineExceeded) {
		reason = errors.New("it took longer than connection.sign.in.timeout.ms")
	}
	s.refusals.Warn("refused a TLS connection", "listener", listener, "client", conn.RemoteAddr().String(), "reason", reason, loglimit.Key, "failed TLS handshakes")
	// Under TLS 1.3 the client has sent requests already. Closing with those unread would
	// reset the connection, and it might never see the alert.
	if tcp, ok := conn.(*net.TCPConn); ok && conn.SetDeadline(time.Now().Add(alertLinger)) == nil {
		if _, err := conn.Write(answer); err == nil && tcp.CloseWrite() == nil {
			_, _ = io.Copy(io.Discard, conn) // however it ends, the connection is closed next
		}
	}
}
