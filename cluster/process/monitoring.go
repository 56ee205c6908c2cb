package process

import (
	"context"
	"log/slog"
	"net/http"

	"github.com/troupe-mq/troupe/cluster/broker"
	"github.com/troupe-mq/troupe/cluster/httpapi/metrics"
	"github.com/troupe-mq/troupe/messages/settings"
)

// readyNode gives the broker, or nil until it has been ready.
func (s *Server) readyNode() *broker.Broker {
	if !isClosed(s.ready) {
		return nil
	}
	return s.node
}

// metricsHandler serves /metrics.
func (s *Server) metricsHandler() http.Handler {
	return metrics.Handler(metrics.Config{
		Node: s.readyNode, Ready: func() bool { return s.unready() == "" }, Connections: s.clients.count, Logger: s.log,
	})
}

// profileHandler serves what lies under [metrics.ProfilePath].
func (s *Server) profileHandler() http.Handler {
	if s.settings.Monitoring.Pprof {
		return http.HandlerFunc(metrics.Profiles)
	}
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "profiles are off: start the broker with --pprof", http.StatusNotFound)
	})
}

func (a *admission) count() int {
	a.mu.Lock()
	defer a.mu.Unlock()
	return int(a.open)
}

// obeyLogLevel puts the broker's log under the setting log.level.
func (s *Server) obeyLogLevel() {
	s.log = slog.New(leveled{s.log.Handler(), func() *settings.Broker {
		if n := s.readyNode(); n != nil {
			return n.View().Settings
		}
		return s.settings
	}})
	s.clients.log = s.log
}

// leveled lets log.level, while it is set, decide in place of a handler's own level.
type leveled struct {
	slog.Handler
	settings func() *settings.Broker
}

func (h leveled) Enabled(ctx context.Context, level slog.Level) bool {
	if least, set := h.settings().Monitoring.LogLevel(); set {
		return level >= least
	}
	return h.Handler.Enabled(ctx, level)
}

func (h leveled) WithAttrs(attrs []slog.Attr) slog.Handler {
	return leveled{h.Handler.WithAttrs(attrs), h.settings}
}

func (h leveled) WithGroup(name string) slog.Handler {
	return leveled{h.Handler.WithGroup(name), h.settings}
}
