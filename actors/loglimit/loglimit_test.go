package loglimit

import (
	"log/slog"
	"strings"
	"testing"
	"time"
)

func TestEachKindOfLineIsLimitedAndTheRestAreCounted(t *testing.T) {
	var (
		text strings.Builder
		now  time.Time
	)
	log := New(slog.New(slog.NewTextHandler(&text, nil)), func() time.Time { return now })
	for range 100 {
		Reached(log.With("actor", "a"), "group.max.size")
		log.Warn("ordinary")
	}
	Reached(log, "cluster.max.groups")
	now = now.Add(interval)
	Reached(log, "group.max.size")
	for want, n := range map[string]int{"limit=group.max.size": burst + 1, "limit=cluster.max.groups": 1, "ordinary": 100, "lines_dropped=97": 1} {
		if got := strings.Count(text.String(), want); got != n {
			t.Errorf("%d lines with %q, want %d", got, want, n)
		}
	}
}
