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

// lossAlarm begins a warning that is a bug unless the plan allows data loss.
const lossAlarm = "the leader lacks committed records"

// shorterLog is logged when a replica finds that its log has lost its tail.
const shorterLog = "a log reopened shorter than it was"

// logHandler counts a broker's log messages and puts them on the timeline. The counts show which rare paths ran,
// with no hooks in the broker.
type logHandler struct {
	proc  *brokerProcess
	attrs []slog.Attr
}

func (h *logHandler) Enabled(context.Context, slog.Level) bool { return true }
func (h *logHandler) WithGroup(string) slog.Handler            { return h }

func (h *logHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return &logHandler{proc: h.proc, attrs: slices.Concat(h.attrs, attrs)}
}

func (h *logHandler) Handle(_ context.Context, record slog.Record) error {
	proc := h.proc
	proc.Count("log messages", record.Message)
	if len(proc.damagedPaths) > 0 {
		record.Attrs(func(a slog.Attr) bool {
			if err, ok := a.Value.Any().(error); ok && errors.Is(err, datadir.ErrForeign) && proc.damagedPathIn(err) != "" {
				proc.deleteAsTold(proc.damagedPathIn(err))
			}
			return true
		})
	}
	if proc.loss != nil && record.Message == shorterLog {
		// The broker counts as in sync until the controller hears of it.
		proc.loss.undetected = true
	}
	bug := record.Message == stage.PanicMessage
	bug = bug || strings.HasPrefix(record.Message, lossAlarm) && !proc.plan.AllowDataLoss
	if proc.Timeline == nil && !bug {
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
		proc.Fail("%s: %s", proc.name, &line)
	}
	proc.Note(proc.name, "%s %s", record.Level, &line)
	return nil
}
