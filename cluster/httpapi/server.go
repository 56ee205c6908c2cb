// Package httpapi is what a broker serves on its HTTP port. It routes requests to the health
// probes, the console, the metrics and the profiles, and guards all but the probes.
//
// This package is the broker's own and may change in any release.
package httpapi

import (
	"fmt"
	"log"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/loglimit"
	"github.com/troupe-mq/troupe/cluster/broker"
	"github.com/troupe-mq/troupe/cluster/httpapi/console"
	"github.com/troupe-mq/troupe/cluster/httpapi/metrics"
	"github.com/troupe-mq/troupe/cluster/httpapi/signin"
	"github.com/troupe-mq/troupe/messages/settings"
)

// Config connects the HTTP port to its process. Its functions are called for each request.
type Config struct {
	// Broker gives nil until the broker is ready.
	Broker func() *broker.Broker
	// Settings gives those in force, also before the broker is ready.
	Settings func() *settings.Broker
	// NotReady says why clients should not be sent to this broker, or gives "".
	NotReady func() string
	// Connections counts the open connections of Kafka clients.
	Connections func() int
	// Hosts are the broker's own names, which a request's Host header may have.
	Hosts  []string
	Logger *slog.Logger
}

// NewServer gives a server for the caller to start on a listener, and to close.
func NewServer(config Config) *http.Server {
	limited := loglimit.New(config.Logger, time.Now)
	guard := guard{config, &signin.Authenticator{Broker: config.Broker, Logger: limited}}
	routes := http.NewServeMux()
	// The probes are open to all, since a load balancer cannot sign in.
	routes.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	routes.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if why := config.NotReady(); why != "" {
			http.Error(w, why, http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ready")
	})
	routes.Handle("GET /metrics", guard.requireCluster(kmsg.ACLOperationDescribe, metrics.Handler(metrics.Config{
		Broker: config.Broker, Ready: func() bool { return config.NotReady() == "" }, Connections: config.Connections, Logger: config.Logger,
	})))
	routes.Handle("GET "+profilePath, guard.requireCluster(kmsg.ACLOperationAlter, http.HandlerFunc(config.serveProfile)))
	routes.Handle("/", guard.sameSite(console.New(guard.authenticator)))
	return &http.Server{
		Handler:        routes,
		ConnState:      (&connLimiter{limit: maxConns}).track,
		ReadTimeout:    10 * time.Second,
		WriteTimeout:   10 * time.Second,
		IdleTimeout:    time.Minute,
		MaxHeaderBytes: 64 << 10,
		ErrorLog:       log.New(errorLog{limited}, "", 0),
	}
}

// errorLog marks what net/http reports for rate limiting, since anybody can cause a failed TLS handshake.
type errorLog struct{ log *slog.Logger }

func (e errorLog) Write(line []byte) (int, error) {
	e.log.Warn("an HTTP connection failed", "error", strings.TrimSpace(string(line)), loglimit.Key, "failed HTTP connections")
	return len(line), nil
}
