package command

import (
	"bytes"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/unicode"

	"github.com/troupe-mq/troupe/cluster"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/cli"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func fileWith(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "server.properties")
	check(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func resolve(t *testing.T, environ []string, args ...string) (config cluster.Config, log string) {
	var o serveOptions
	var cmd cobra.Command
	var stderr bytes.Buffer
	o.register(&cmd)
	check(t, cmd.ParseFlags(args))
	config, err := o.resolve(cmd.Flags(), cli.Process{Environ: environ, Stderr: &stderr})
	check(t, err)
	return config, stderr.String()
}

func TestFlagsOverrideVariablesOverrideTheFile(t *testing.T) {
	file := fileWith(t, `
node.id=1
log.dirs=/file
broker.rack=file
listeners=PLAINTEXT://file:1
num.partitions=1
log.retention.ms=1
log.roll.ms=1
log.roll.hours=1
`)
	config, log := resolve(t,
		[]string{
			"TROUPE_CONFIG=" + file, "TROUPE_BROKER_ID=2", "TROUPE_DATA_DIR=/variable", "TROUPE_LISTEN=variable:2", "TROUPE_RACK=",
			"TROUPE_NUM_PARTITIONS=2", "TROUPE_CONSUL=variable:8500", "TROUPE_HTTP=variable:80", "TROUPE_PORT=tcp://service", "HOME=/root",
			"TROUPE_BOOTSTRAP_SERVER=client:1", "TROUPE_SASL_USER=client", "TROUPE_SASL_PASSWORD=client", "TROUPE_TLS_CA=client",
		},
		"--listen", "flag:3", "--set", "listeners=set:3", "--set", "log.retention.hours=3", "--set", "log.cleanup.policy=compact,delete", "--http", "off",
	)
	want := map[string]string{
		"broker.id": "2", "log.dirs": "/variable", "broker.rack": "file", "listeners": "flag:3", "num.partitions": "2",
		"log.retention.hours": "3", "log.roll.ms": "1", "log.roll.hours": "1", "log.cleanup.policy": "compact,delete",
	}
	if !maps.Equal(config.Settings, want) || config.Consul != "variable:8500" || config.HTTP != "" {
		t.Errorf("got %+v\nwant the settings %v", config, want)
	}
	if !strings.Contains(log, "variables=[TROUPE_PORT]") {
		t.Errorf("the log is %q", log)
	}
}

func TestEveryFlagButSetHasAVariable(t *testing.T) {
	var environ []string
	for line := range strings.Lines(serveCommand(cli.Process{}).Flags().FlagUsages()) {
		if name := strings.TrimPrefix(strings.Fields(line)[0], "--"); name != "set" {
			environ = append(environ, cli.VariableOf(name)+"="+map[bool]string{true: fileWith(t, "num.partitions=1"), false: "warn"}[name == "config"])
		}
	}
	if _, log := resolve(t, environ); log != "" || len(environ) < 10 {
		t.Errorf("of %v: %s", environ, log)
	}
}

func TestSettingsFileIsReadAsJavaReadsIt(t *testing.T) {
	want := map[string]string{"broker.rack": "zürich ${x}", "listeners": "A://a:1,B://b:2", "log.dirs": `C:\data`}
	const plain = "# comment\n! another\nbroker.rack = zürich ${x}\nlisteners: A://a:1,\\\n    B://b:2\n\nlog.dirs=/first\nlog.dirs C:\\\\data"
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(plain)
	check(t, err)
	for name, text := range map[string]string{
		"plain":           plain,
		"CRLF":            strings.ReplaceAll(plain, "\n", "\r\n") + "\r\n",
		"CR":              strings.ReplaceAll(plain, "\n", "\r"),
		"byte-order mark": "\uFEFF" + plain,
		"UTF-16":          utf16,
		"escaped":         strings.ReplaceAll(plain, "ü", `\u00fc`),
	} {
		if got, err := fileSettings(fileWith(t, text)); err != nil || !maps.Equal(got, want) {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
}
