package server

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/troupe-mq/troupe/cluster/metrics"
)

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
	routes.Handle("GET /metrics", s.metricsHandler())
	routes.Handle("GET "+metrics.ProfilePath, s.profileHandler())
	s.http = &http.Server{
		Handler:        routes,
		ReadTimeout:    10 * time.Second,
		WriteTimeout:   10 * time.Second,
		IdleTimeout:    time.Minute,
		MaxHeaderBytes: 64 << 10,
		ErrorLog:       slog.NewLogLogger(s.log.Handler(), slog.LevelWarn),
	}
	s.httpPort.running.Go(func() {
		if err := s.http.Serve(s.httpPort.listener); !errors.Is(err, http.ErrServerClosed) && !errors.Is(err, net.ErrClosed) {
			s.fail(fmt.Errorf("serve HTTP on %s: %w", s.httpPort.bound, err))
		}
	})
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
