package process

import (
	"errors"
	"fmt"
	"log"
	"log/slog"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/loglimit"
	"github.com/troupe-mq/troupe/cluster/httpapi/console"
	"github.com/troupe-mq/troupe/cluster/httpapi/metrics"
)

// serveHTTP leaves the two health checks open to all: probes cannot sign in, and learn nothing more.
func (s *Server) serveHTTP() {
	routes := http.NewServeMux()
	routes.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	routes.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if why := s.unready(); why != "" {
			http.Error(w, why, http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ready")
	})
	web := console.New(console.Config{Node: s.readyNode, Settings: s.settings, Hosts: s.ownNames(), Logger: s.log})
	routes.Handle("GET /metrics", web.Protect(kmsg.ACLOperationDescribe, s.metricsHandler()))
	routes.Handle("GET "+metrics.ProfilePath, web.Protect(kmsg.ACLOperationAlter, s.profileHandler()))
	routes.Handle("/", web)
	s.http = &http.Server{
		Handler:        routes,
		ConnState:      (&httpConns{most: maxHTTPConns}).track,
		ReadTimeout:    10 * time.Second,
		WriteTimeout:   10 * time.Second,
		IdleTimeout:    time.Minute,
		MaxHeaderBytes: 64 << 10,
		ErrorLog:       httpErrorLog(s.log, time.Now),
	}
	s.httpPort.running.Go(func() {
		if err := s.http.Serve(s.httpPort.listener); !errors.Is(err, http.ErrServerClosed) && !errors.Is(err, net.ErrClosed) {
			s.fail(fmt.Errorf("serve HTTP on %s: %w", s.httpPort.bound, err))
		}
	})
}

// httpErrorLog takes what net/http reports, such as each failed TLS handshake, which any stranger can cause.
func httpErrorLog(to *slog.Logger, now func() time.Time) *log.Logger {
	return log.New(httpErrors{loglimit.New(to, now)}, "", 0)
}

type httpErrors struct{ log *slog.Logger }

func (e httpErrors) Write(line []byte) (int, error) {
	e.log.Warn("an HTTP connection failed", "error", strings.TrimSpace(string(line)), loglimit.Key, "failed HTTP connections")
	return len(line), nil
}

// ownNames gives the hosts that the broker was told to listen on or to advertise, and the machine's name.
func (s *Server) ownNames() []string {
	machine, _ := os.Hostname() // An empty name matches nothing.
	names := []string{machine}
	for _, given := range []string{s.config.HTTP, s.config.PeerListen, s.config.PeerAdvertise} {
		parsed, _ := parseAddress(given) // Only one that is not set fails, and gives no host.
		names = append(names, parsed.host)
	}
	for _, l := range slices.Concat(s.settings.Listeners, s.settings.AdvertisedListeners) {
		names = append(names, l.Host)
	}
	return names
}

// unready says why clients should not be sent to this broker, or is empty.
func (s *Server) unready() string {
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
