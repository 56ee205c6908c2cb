package process

import (
	"context"
	"log/slog"

	"github.com/troupe-mq/troupe/messages/settings"
)

// levelHandler makes the setting log.level, while it is set, override a handler's own level.
type levelHandler struct {
	slog.Handler
	settings func() *settings.Broker
}

func (h levelHandler) Enabled(ctx context.Context, level slog.Level) bool {
	if least, set := h.settings().Monitoring.LogLevel(); set {
		return level >= least
	}
	return h.Handler.Enabled(ctx, level)
}

func (h levelHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return levelHandler{h.Handler.WithAttrs(attrs), h.settings}
}

func (h levelHandler) WithGroup(name string) slog.Handler {
	return levelHandler{h.Handler.WithGroup(name), h.settings}
}
