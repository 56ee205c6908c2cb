package cli_test

import (
	"context"
	"net"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/troupe-mq/troupe/cmd/troupe/internal/cli"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/clitest"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/display"
	"github.com/troupe-mq/troupe/testkit"
)

func drop(p cli.Process) *cobra.Command {
	cmd := &cobra.Command{Use: "drop NAME", Args: cli.Args("NAME"), ValidArgsFunction: p.Complete(cli.TopicNames)}
	yes := cli.YesFlag(cmd)
	return p.Remote(cmd, func(ctx context.Context, s *cli.Session, args []string) error {
		if _, err := s.Admin.Groups(ctx); err != nil {
			return err
		}
		if err := s.Confirm(ctx, *yes, "Drop %s?", args[0]); err != nil {
			return err
		}
		return s.Print(args, func(page *display.Page) { page.Linef("dropped %s", args[0]) })
	})
}

func TestRemoteCommand(t *testing.T) {
	cluster := testkit.NewCluster(t)
	cluster.CreateTopic("orders", 1)
	cluster.CreateTopic("payments", 1)
	sh := clitest.New(t, cluster.Bootstrap(), drop)

	for name, c := range map[string]struct{ got, want string }{
		"a script":   {sh.OK("drop", "a\x1b"), "dropped a\\x1b\n"},
		"yes":        {sh.Terminal("Yes\r\n").OK("drop", "a"), "dropped a\n"},
		"--yes":      {sh.Terminal("").OK("drop", "a", "-y"), "dropped a\n"},
		"--json":     {sh.OK("drop", "<\u009b", "--json"), "[\n  \"<\\u009b\"\n]\n"},
		"-b":         {sh.Env("TROUPE_BOOTSTRAP_SERVER=:").OK("drop", "a", "-b", "PLAINTEXT://"+cluster.Bootstrap()+", "), "dropped a\n"},
		"completion": {sh.OK("__complete", "drop", "o"), "orders\n:4\n"},
	} {
		if c.got != c.want {
			t.Errorf("%s: got %q, want %q", name, c.got, c.want)
		}
	}
	for _, typed := range []string{"n\n", "\n", ""} {
		sh.Terminal(typed).Fails(cli.ExitFailure, "Drop a? [y/N] troupe: not confirmed", "drop", "a")
	}
	sh.Fails(cli.ExitUsage, "NAME is missing (see 'troupe drop --help')", "drop")
	sh.Fails(cli.ExitUsage, `unexpected argument "b"`, "drop", "a", "b")
	sh.Fails(cli.ExitUsage, "did you mean 'troupe drop'?", "dorp", "a", "--yes")
	sh.Fails(cli.ExitUsage, "names no broker", "drop", "a", "-b", "")
	sh.Fails(cli.ExitUsage, "HOST:PORT", "drop", "a", "-b", "9092")

	cluster.Broker(1).Stop()
	sh.Fails(cli.ExitFailure, cluster.Bootstrap(), "drop", "a", "--timeout", "50ms")
}

func TestUnreachableAdvertisedAddress(t *testing.T) {
	// A connection's own port is taken, and nothing listens on it.
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close() //nolint:errcheck // Nothing was written.
	conn, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close() //nolint:errcheck // Nothing was written.
	wrong := conn.LocalAddr().String()

	cluster := testkit.NewCluster(t, testkit.Setting("advertised.listeners", "PLAINTEXT://"+wrong))
	r := clitest.New(t, cluster.Bootstrap(), drop).Run("drop", "a")
	if r.Code != cli.ExitFailure || !strings.Contains(r.Stderr, "broker 1 advertises the address "+wrong) || !strings.Contains(r.Stderr, "--advertise") {
		t.Errorf("got %+v", r)
	}
}

func TestParseBytes(t *testing.T) {
	for text, want := range map[string]int64{"0": 0, "512B": 512, "10MB": 10e6, "1k": 1000, "1.5 GiB": 3 << 29, "": -1, "-1": -1, "1ib": -1, "1,5MB": -1, "9999999999TB": -1} {
		if got, err := cli.ParseBytes(text); (err != nil) != (want < 0) || err == nil && got != want {
			t.Errorf("%q: got %d, %v", text, got, err)
		}
	}
}
