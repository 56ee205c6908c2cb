package settings

import (
	"log/slog"
	"regexp"
	"strings"
)

// Monitoring is the settings of what a broker tells about itself.
type Monitoring struct {
	// Pprof serves Go's profiles over HTTP.
	Pprof bool

	logLevel string
}

// LogLevels has the values of log.level.
var LogLevels = map[string]slog.Level{"debug": slog.LevelDebug, "info": slog.LevelInfo, "warn": slog.LevelWarn, "error": slog.LevelError}

// LogLevel gives log.level, if it is set.
func (m *Monitoring) LogLevel() (least slog.Level, set bool) {
	least, set = LogLevels[m.logLevel]
	return least, set
}

func monitoringKeys(m *Monitoring) []key {
	return []key{
		{name: "log.level", parser: anyCase(choice(&m.logLevel, "debug", "info", "warn", "error")), scope: perBroker,
			doc: "The least that the broker logs. `--log-level` sets it. Without it `troupe serve` logs from `info` up, and an embedded broker leaves the choice to its logger."},
		{name: "http.pprof.enable", def: "false", parser: boolean(&m.Pprof),
			doc: "Serve Go's profiles at `/debug/pprof/`. They show the broker's code and stacks, and cost CPU while one is recorded. `--pprof` sets it."},
	}
}

var hostPattern = regexp.MustCompile(`^(\*\.)?[A-Za-z0-9_-]+(\.[A-Za-z0-9_-]+)*$`)

func consoleKeys(b *Broker) []key {
	hosts := eachOf(&b.HTTPAllowedHosts, "a list of host names without ports, such as `console.example.com` or `*.example.com`",
		func(item string) (string, bool) { return strings.ToLower(item), hostPattern.MatchString(item) })
	return []key{
		{name: "http.allowed.hosts", parser: hosts, scope: perBroker,
			doc: "Further names by which the HTTP port is reached. IP addresses, `localhost`, the machine's name and the hosts that the broker listens on or advertises are always allowed."},
	}
}
