package command

import (
	"bytes"
	"io"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/goleak"

	"github.com/troupe-mq/troupe/cmd/troupe/internal/cli"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type writerFunc func([]byte)

func (w writerFunc) Write(b []byte) (int, error) {
	w(b)
	return len(b), nil
}

// running is a command that has printed its banner.
type running struct {
	banner  string
	signals chan os.Signal
	exit    chan int
}

func launch(t *testing.T, args ...string) *running {
	t.Helper()
	r := &running{signals: make(chan os.Signal), exit: make(chan int, 1)}
	printed := make(chan string)
	stdout := writerFunc(func(b []byte) { printed <- string(b) })
	go func() { r.exit <- Run(cli.Process{Args: args, Stdout: stdout, Stderr: t.Output(), Signals: r.signals}) }()
	select {
	case r.banner = <-printed:
	case code := <-r.exit:
		t.Fatalf("exited with %d", code)
	}
	return r
}

func (r *running) row(label string) string {
	return regexp.MustCompile(`(?m)^  ` + label + ` +(\S+)`).FindStringSubmatch(r.banner)[1]
}

func (r *running) stop(t *testing.T) {
	t.Helper()
	r.signals <- os.Interrupt
	if code := <-r.exit; code != cli.ExitOK {
		t.Errorf("exited with %d", code)
	}
}

// write stores a record, and gives its offset and its partition's replicas.
func (r *running) write(t *testing.T) (offset int64, replicas int) {
	t.Helper()
	client, err := kgo.NewClient(kgo.SeedBrokers(strings.Split(r.row("Kafka"), ",")...), kgo.AllowAutoTopicCreation())
	check(t, err)
	defer client.Close()
	record, err := client.ProduceSync(t.Context(), &kgo.Record{Topic: "t"}).First()
	check(t, err)
	topics, err := kadm.NewClient(client).ListTopics(t.Context(), "t")
	check(t, err)
	return record.Offset, len(topics["t"].Partitions[0].Replicas)
}

func TestServeAndDevKeepTheirData(t *testing.T) {
	for command, wantReplicas := range map[string]int{"serve": 1, "dev": 3} {
		dir := t.TempDir()
		for want := range int64(2) {
			r := launch(t, command, "--data-dir", dir, "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0")
			if offset, replicas := r.write(t); offset != want || replicas != wantReplicas {
				t.Errorf("%s: offset %d on %d replicas, want %d on %d", command, offset, replicas, want, wantReplicas)
			}
			if r.row("Data") != dir || !strings.HasPrefix(r.row("HTTP"), "http://127.0.0.1:") || strings.Contains(r.banner, ":0") {
				t.Errorf("the banner is %q", r.banner)
			}
			r.stop(t)
		}
	}
}

func TestDevRemovesItsTemporaryFolder(t *testing.T) {
	r := launch(t, "dev", "--brokers", "2", "--listen", "127.0.0.1:0", "--http", "off")
	_, err := os.Stat(r.row("Data"))
	check(t, err)
	r.stop(t)
	if _, err := os.Stat(r.row("Data")); !os.IsNotExist(err) {
		t.Errorf("the folder is left: %v", err)
	}
}

func TestSecondSignalDoesNotWait(t *testing.T) {
	stuck, signals := make(chan struct{}), make(chan os.Signal, 2)
	defer close(stuck)
	signals <- os.Interrupt
	signals <- os.Interrupt
	if code := Run(cli.Process{Args: []string{"version"}, Stdout: writerFunc(func([]byte) { <-stuck }), Stderr: io.Discard, Signals: signals}); code != cli.ExitFailure {
		t.Errorf("exited with %d", code)
	}
}

func TestMistakeGetsOneLineAndAnExitCode(t *testing.T) {
	for _, c := range []struct {
		args []string
		code int
		want string
	}{
		{[]string{"serv"}, cli.ExitUsage, "serve"},
		{[]string{"cluster", "restor"}, cli.ExitUsage, "unknown command"},
		{[]string{"serve", "--port", "1"}, cli.ExitUsage, "see 'troupe serve --help'"},
		{[]string{"serve", "server.properties"}, cli.ExitUsage, "server.properties"},
		{[]string{"serve", "--node-id", "one"}, cli.ExitUsage, "--node-id"},
		{[]string{"serve", "--log-level", "loud"}, cli.ExitUsage, "one of debug, error, info, warn"},
		{[]string{"serve", "--set", "num.partitions"}, cli.ExitFailure, "KEY=VALUE"},
		{[]string{"serve", "--set", "ssl.key.password:secret"}, cli.ExitFailure, `starts with "ssl.key.password" has no =`},
		{[]string{"serve", "--set", "num.partitions=0"}, cli.ExitFailure, "num.partitions"},
		{[]string{"serve", "--listen", "9092"}, cli.ExitFailure, "HOST:PORT"},
		{[]string{"serve", "--config", "missing.properties"}, cli.ExitFailure, "missing.properties"},
		{[]string{"serve", "--config", fileWith(t, "a\x00=\x001\x00")}, cli.ExitFailure, "line 1 has a NUL byte"},
		{[]string{"serve", "--config", fileWith(t, "node.id=1\nbroker.rack=z\xfcrich")}, cli.ExitFailure, "server.properties: line 2 is not valid UTF-8"},
		{[]string{"serve", "--config", fileWith(t, "\uFEFFbroker.rack=z\xfcrich")}, cli.ExitFailure, "line 1 is not valid UTF-8"},
		{[]string{"serve", "--config", fileWith(t, "log.dirs=/a,/b")}, cli.ExitFailure, "log.dirs"},
		{[]string{"dev", "--brokers", "0"}, cli.ExitFailure, "--brokers"},
		{[]string{"dev", "--set", "num.partition=1"}, cli.ExitFailure, "the nearest is num.partitions"},
		{[]string{"cluster", "restore"}, cli.ExitFailure, "--consul"},
	} {
		var stdout, stderr bytes.Buffer
		code := Run(cli.Process{Args: c.args, Stdout: &stdout, Stderr: &stderr})
		if line := stderr.String(); code != c.code || stdout.Len() > 0 || strings.Count(line, "\n") != 1 || !strings.Contains(line, c.want) {
			t.Errorf("%v: exit %d, printed %q and %q; want %d and one line with %q", c.args, code, &stdout, line, c.code, c.want)
		}
	}
}

func TestHelpAndVersion(t *testing.T) {
	for want, args := range map[string][]string{"troupe serve": nil, "troupe " + version() + " (go": {"version"}, "restore": {"cluster"}} {
		var stdout bytes.Buffer
		if code := Run(cli.Process{Args: args, Stdout: &stdout, Stderr: t.Output()}); code != cli.ExitOK || !strings.Contains(stdout.String(), want) {
			t.Errorf("%v: exit %d, printed %q", args, code, &stdout)
		}
	}
}
