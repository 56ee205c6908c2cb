// Package command is the troupe command line.
package command

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"strings"

	"github.com/spf13/cobra"

	"github.com/troupe-mq/troupe/cmd/troupe/internal/cli"
)

// Help lists commands in the order of their use, not of the alphabet.
func init() { cobra.EnableCommandSorting = false }

// Run runs a command line and gives the exit code, with which the process should
// end at once: after a second signal the command is still running.
func Run(p cli.Process) int {
	root := cli.Group("troupe", "Troupe is a Kafka-compatible event log in one binary.", commands(p)...)
	root.Version = version()
	root.Example = `  troupe serve                                  one broker on 127.0.0.1:9092
  echo hello | troupe produce greetings         write a record
  troupe consume greetings --from-beginning     read it
  troupe cluster status -b 10.0.0.1:9092        look at another cluster, Troupe's or Kafka's`
	return cli.Run(p, root)
}

// unlessInterrupted drops the error of a start that a signal cut short.
func unlessInterrupted(ctx context.Context, err error) error {
	if ctx.Err() != nil && errors.Is(err, context.Canceled) {
		return nil
	}
	return err
}

// logLevel is the value of a --log-level flag.
type logLevel struct{ level slog.Level }

func (l *logLevel) Type() string   { return "LEVEL" }
func (l *logLevel) String() string { return strings.ToLower(l.level.String()) }

func (l *logLevel) Set(name string) error {
	if l.level.UnmarshalText([]byte(name)) != nil {
		return errors.New("it must be debug, info, warn or error")
	}
	return nil
}

func (l *logLevel) register(cmd *cobra.Command) {
	cmd.Flags().Var(l, "log-level", "the least that is logged: debug, info, warn or error")
}

func (l *logLevel) logger(w io.Writer) *slog.Logger {
	return slog.New(slog.NewTextHandler(w, &slog.HandlerOptions{Level: l.level}))
}
