package cli

import (
	"cmp"
	"context"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/display"
)

// Setting is a setting in effect, as it is printed.
type Setting struct {
	Name string `json:"name"`
	// Value is nil for a secret.
	Value *string `json:"value"`
	// Source is topic, broker, cluster, startup or default.
	Source   string `json:"source"`
	ReadOnly bool   `json:"read_only"`
}

var sourceNames = map[string]string{
	"DYNAMIC_TOPIC_CONFIG": "topic", "DYNAMIC_BROKER_CONFIG": "broker", "DYNAMIC_DEFAULT_BROKER_CONFIG": "cluster",
	"STATIC_BROKER_CONFIG": "startup", "DEFAULT_CONFIG": "default",
}

// Settings gives the settings of a topic or a broker.
func (s *Session) Settings(ctx context.Context, of client.Resource) ([]Setting, error) {
	configs, err := s.Admin.Configs(ctx, of)
	settings := make([]Setting, len(configs))
	for i, c := range configs {
		settings[i] = Setting{Name: c.Name, Source: cmp.Or(sourceNames[c.Source], c.Source), ReadOnly: c.ReadOnly}
		if !c.Sensitive {
			settings[i].Value = &c.Value
		}
	}
	return settings, err
}

// Text gives the value, and for a large number of milliseconds or bytes what that comes to.
func (s Setting) Text() string {
	if s.Value == nil {
		return "(secret)"
	}
	n, err := strconv.ParseInt(*s.Value, 10, 64)
	switch {
	case err != nil || n < 100_000 || n > 1e12:
	case strings.HasSuffix(s.Name, ".ms"):
		return *s.Value + " (" + display.Duration(time.Duration(n)*time.Millisecond) + ")"
	case strings.Contains(s.Name, ".bytes"):
		return *s.Value + " (" + display.Bytes(n).String() + ")"
	}
	return *s.Value
}

// DrawSettings adds a table of settings.
func DrawSettings(page *display.Page, settings []Setting) {
	table := page.Table("SETTING", "SET BY", "VALUE")
	for _, setting := range settings {
		table.Row(setting.Name, setting.Source, setting.Text())
	}
}

// SettingsChange is what a command line asks of the settings of a topic or a broker.
type SettingsChange struct {
	Set   map[string]string `json:"set"`
	Reset []string          `json:"reset"`
}

// Empty reports whether nothing is asked.
func (c SettingsChange) Empty() bool { return len(c.Set)+len(c.Reset) == 0 }

// deleting matches the settings, of a topic or a broker, that say which records are kept.
var deleting = regexp.MustCompile(`^(log\.)?(cleanup\.policy|retention\.(bytes|ms|minutes|hours))$`)

// Confirm asks before a change that may delete records, which changing it back does not restore.
func (c SettingsChange) Confirm(ctx context.Context, s *Session, yes bool, of string) error {
	names := slices.Concat(slices.Sorted(maps.Keys(c.Set)), c.Reset)
	names = slices.DeleteFunc(names, func(name string) bool { return !deleting.MatchString(name) })
	return s.Confirm(ctx, yes || len(names) == 0, "Change %s for %s? Records that are then no longer kept are deleted for good.", strings.Join(names, " and "), of)
}

// Draw says what was done, and to what.
func (c SettingsChange) Draw(page *display.Page, of string) {
	for _, name := range slices.Sorted(maps.Keys(c.Set)) {
		value := Setting{Name: name, Value: new(c.Set[name])}
		if strings.Contains(name, "password") || strings.HasSuffix(name, "jaas.config") || strings.HasSuffix(name, "keystore.key") {
			value.Value = nil
		}
		page.Linef("Set %s to %s for %s.", name, value.Text(), of)
	}
	for _, name := range c.Reset {
		page.Linef("Reset %s for %s.", name, of)
	}
}
