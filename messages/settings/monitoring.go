package settings

import "log/slog"

// Monitoring is the settings of what a broker tells about itself.
type Monitoring struct {
	// Pprof serves Go's profiles over HTTP.
	Pprof bool

	logLevel string
}

var logLevels = map[string]slog.Level{"debug": slog.LevelDebug, "info": slog.LevelInfo, "warn": slog.LevelWarn, "error": slog.LevelError}

// LogLevel gives log.level, if it is set.
func (m *Monitoring) LogLevel() (least slog.Level, set bool) {
	least, set = logLevels[m.logLevel]
	return least, set
}

func monitoringKeys(m *Monitoring) []key {
	return []key{
		{name: "log.level", form: anyCase(choice(&m.logLevel, "debug", "info", "warn", "error")), scope: perBroker,
			doc: "The least that the broker logs. `--log-level` sets it. Without it `troupe serve` logs from `info` up, and an embedded broker leaves the choice to its logger."},
		{name: "http.pprof.enable", def: "false", form: boolean(&m.Pprof),
			doc: "Serve Go's profiles at `/debug/pprof/`. They show the broker's code and stacks, and cost CPU while one is recorded. `--pprof` sets it."},
	}
}
