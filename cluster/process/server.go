package process

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"github.com/troupe-mq/troupe/actors/loglimit"
	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/cluster/broker"
	"github.com/troupe-mq/troupe/cluster/peerlink"
	"github.com/troupe-mq/troupe/cluster/registry/local"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/settings"
	"github.com/troupe-mq/troupe/storage/datadir"
)

// Server is a running broker.
type Server struct {
	config    Config
	settings  *settings.Broker
	log       *slog.Logger
	info      Info
	endpoints []metadata.Endpoint
	clients   *admission
	tls       certificates
	// refusals is a rate-limited log, for the lines that any client can cause.
	refusals *slog.Logger

	// These are set in this order as the start proceeds, and not changed after it.
	// Any may be nil when a start that failed is undone.
	clientPorts        []*port
	peerPort, httpPort *port
	http               *http.Server
	dir                *datadir.Dir
	ownStore           *local.Store
	closeRegistry      func()
	network            *peerlink.Network
	node               *broker.Broker

	// Each channel is closed once, when the broker reaches that state.
	ready, stopping, stopped chan struct{}
	// stopOnce guards stopMode and err, which are read only after stopping is closed.
	stopOnce sync.Once
	stopMode StopMode
	err      error
}

// Start returns once the broker serves Kafka requests. ctx bounds only that wait.
func Start(ctx context.Context, config Config) (*Server, error) {
	parsed, err := config.resolve()
	if err != nil {
		return nil, err
	}
	s := &Server{
		config: config, settings: parsed,
		info:  Info{NodeID: parsed.NodeID, DataDir: parsed.DataDir},
		ready: make(chan struct{}), stopping: make(chan struct{}), stopped: make(chan struct{}),
	}
	s.log = slog.New(levelHandler{config.Logger.Handler(), s.currentSettings})
	s.refusals = loglimit.New(s.log, time.Now)
	s.clients = newAdmission(parsed, openFileLimit(), s.refusals)
	if err := s.open(ctx); err != nil {
		s.fail(err)
	}
	go func() {
		<-s.stopping
		s.err = errors.Join(s.err, s.close())
		close(s.stopped)
	}()
	select {
	case <-s.ready:
		return s, nil
	case <-ctx.Done():
		s.fail(context.Cause(ctx))
	case <-s.stopping:
	}
	return nil, s.Wait()
}

func (s *Server) open(ctx context.Context) error {
	if err := s.loadCertificates(); err != nil {
		return err
	}
	if err := s.openPorts(ctx); err != nil {
		return err
	}
	s.securePorts()
	if s.httpPort != nil {
		s.serveHTTP()
	}
	s.serveClients()

	runtime := stage.System{}
	var err error
	if s.dir, err = datadir.Open(s.config.FS, s.info.DataDir, runtime.Uint64); err != nil {
		return err
	}
	registry, err := s.openRegistry(ctx)
	if err != nil {
		return err
	}

	// The broker may call back before its Start has returned, and so before s.node is set.
	var started sync.WaitGroup
	started.Add(1)
	defer started.Done()
	config := broker.Config{
		ID: s.settings.NodeID, Rack: s.settings.Rack, Settings: s.settings,
		Runtime: runtime, FS: s.config.FS, Dir: s.dir, Registry: registry,
		Endpoints: s.endpoints, PeerAddress: s.info.Peer,
		Intercept: s.config.Intercept, Logger: s.log,
		OnFatal: s.fail,
		OnReady: func() {
			go func() {
				started.Wait()
				close(s.ready)
			}()
		},
	}
	if s.peerPort != nil {
		s.network = peerlink.NewNetwork(func() []byte {
			started.Wait()
			return s.node.PeerSecret()
		}, s.tls.peer.Dialer(s.config.Dial))
		config.Network = s.network
	}
	if s.node, err = broker.Start(config); err != nil {
		return err
	}
	if s.peerPort != nil {
		s.servePeers()
	}
	return nil
}

// Info says who the broker is and where it is reached. It must not be changed.
func (s *Server) Info() Info { return s.info }

// Node gives the broker behind the sockets.
func (s *Server) Node() *broker.Broker { return s.node }

// readyBroker gives the broker, or nil until it has been ready.
func (s *Server) readyBroker() *broker.Broker {
	if !isClosed(s.ready) {
		return nil
	}
	return s.node
}

// currentSettings includes the dynamic settings once the broker is ready.
func (s *Server) currentSettings() *settings.Broker {
	if b := s.readyBroker(); b != nil {
		return b.View().Settings
	}
	return s.settings
}

// notReady says why clients should not be sent to this broker, or gives "".
func (s *Server) notReady() string {
	if isClosed(s.stopping) {
		return "stopping"
	}
	if !isClosed(s.ready) {
		return "starting"
	}
	if view := s.node.View(); !view.Registered() || view.Broker(view.Self).Fenced {
		return "fenced by the controller"
	}
	return ""
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
