package sim

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/storage/datadir"
)

// injectedPanic is the reason of every panic that is a fault and not a bug.
const injectedPanic = "injected by the simulator"

// lossAlarm begins a warning that must not be logged while nothing committed can be lost.
const lossAlarm = "the leader lacks committed records"

// shorterLog is logged when a replica finds that its log has lost its tail.
const shorterLog = "a log reopened shorter than it was"

// logHandler counts a broker's log messages, which is how rare paths are seen
// without a switch in the broker, and puts them on the timeline.
type logHandler struct {
	life  *life
	attrs []slog.Attr
}

func (h *logHandler) Enabled(context.Context, slog.Level) bool { return true }
func (h *logHandler) WithGroup(string) slog.Handler            { return h }

func (h *logHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return &logHandler{life: h.life, attrs: slices.Concat(h.attrs, attrs)}
}

func (h *logHandler) Handle(_ context.Context, record slog.Record) error {
	l := h.life
	l.Count("log messages", record.Message)
	if len(l.spoilt) > 0 {
		record.Attrs(func(a slog.Attr) bool {
			if err, ok := a.Value.Any().(error); ok && errors.Is(err, datadir.ErrForeign) && l.spoiltFileIn(err) != "" {
				l.deleteAsTold(l.spoiltFileIn(err))
			}
			return true
		})
	}
	if l.loss != nil && record.Message == shorterLog {
		// The broker counts as in sync until the controller hears of it.
		l.loss.hidden = true
	}
	bug := record.Message == stage.PanicMessage
	bug = bug || strings.HasPrefix(record.Message, lossAlarm) && !l.plan.Reckless
	if l.Timeline == nil && !bug {
		return nil
	}
	var line strings.Builder
	line.WriteString(record.Message)
	add := func(a slog.Attr) bool {
		if a.Key == "reason" && a.Value.String() == injectedPanic {
			bug = false
		}
		if a.Key != "stack" || bug {
			fmt.Fprintf(&line, " %s=%v", a.Key, a.Value)
		}
		return true
	}
	for _, a := range h.attrs {
		add(a)
	}
	record.Attrs(add)
	if bug {
		l.Fail("%s: %s", l.name, &line)
	}
	l.Note(l.name, "%s %s", record.Level, &line)
	return nil
}
