package command

import (
	"fmt"
	"maps"
	"strings"

	"github.com/magiconair/properties"
	"github.com/spf13/pflag"

	"github.com/troupe-mq/troupe/cmd/troupe/internal/cli"
	"github.com/troupe-mq/troupe/messages/settings"
	"github.com/troupe-mq/troupe/messages/textfile"
)

const variablePrefix = "TROUPE_"

// keyOfFlag names the Kafka key for which a flag is short.
var keyOfFlag = map[string]string{
	"data-dir":  "log.dirs",
	"listen":    "listeners",
	"advertise": "advertised.listeners",
	"node-id":   "node.id",
	"rack":      "broker.rack",
	"log-level": "log.level",
	"pprof":     "http.pprof.enable",
}

// variables holds the TROUPE_* variables that are not empty and not yet used.
type variables map[string]string

func readVariables(environ []string) variables {
	v := make(variables)
	for _, entry := range environ {
		if name, value, _ := strings.Cut(entry, "="); strings.HasPrefix(name, variablePrefix) && value != "" {
			v[name] = value
		}
	}
	return v
}

func (v variables) take(name string) (value string, set bool) {
	value, set = v[cli.VariableOf(name)]
	delete(v, cli.VariableOf(name))
	return value, set
}

// fillFlags gives each of the named flags its variable's value, unless the command
// line has set it.
func (v variables) fillFlags(flags *pflag.FlagSet, names ...string) error {
	for _, name := range names {
		if value, set := v.take(name); set && !flags.Changed(name) {
			if err := flags.Set(name, value); err != nil {
				return fmt.Errorf("%s: %w", cli.VariableOf(name), err)
			}
		}
	}
	return nil
}

// settings takes the variables that stand for settings, or for the flags that do.
func (v variables) settings() map[string]string {
	layer := make(map[string]string)
	for _, key := range settings.Names() {
		if value, set := v.take(key); set {
			layer[key] = value
		}
	}
	for variable, value := range v {
		if key, ok := settings.OverrideOf(strings.TrimPrefix(variable, variablePrefix)); ok {
			layer[key] = value
			delete(v, variable)
		}
	}
	for flag, key := range keyOfFlag {
		if value, set := v.take(flag); set {
			layer[key] = value
		}
	}
	return layer
}

// flagSettings gives the settings of the command line: each --set, and over them
// the flags that are short for a key.
func flagSettings(flags *pflag.FlagSet, assignments []string) (map[string]string, error) {
	layer, err := cli.Assignments(assignments)
	if err != nil {
		return nil, err
	}
	flags.Visit(func(f *pflag.Flag) {
		if key, short := keyOfFlag[f.Name]; short {
			layer[key] = f.Value.String()
		}
	})
	return layer, nil
}

// fileSettings reads a Java properties file. An empty path gives nothing.
func fileSettings(path string) (map[string]string, error) {
	if path == "" {
		return nil, nil
	}
	text, err := textfile.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the settings file: %w", err)
	}
	// Java does not expand ${...}. The library cannot continue a line with a backslash before \r\n.
	loader := properties.Loader{Encoding: properties.UTF8, DisableExpansion: true}
	file, err := loader.LoadBytes([]byte(strings.ReplaceAll(text, "\r\n", "\n")))
	if err != nil {
		return nil, fmt.Errorf("cannot read the settings file %s: %w", path, err)
	}
	return file.Map(), nil
}

// overlay merges layers of settings, weakest first. A key that a stronger layer
// gives under any of its names is taken from that layer alone, so that
// log.retention.hours on the command line beats log.retention.ms in the file.
func overlay(layers ...map[string]string) map[string]string {
	merged := make(map[string]string)
	for _, layer := range layers {
		for key := range layer {
			for _, name := range settings.Synonyms(key) {
				delete(merged, name)
			}
		}
		maps.Copy(merged, layer)
	}
	return merged
}
