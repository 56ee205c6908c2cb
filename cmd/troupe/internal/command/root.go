// Package command is the troupe command line.
package command

import (
	"context"
	"errors"
	"io"
	"log/slog"

	"github.com/spf13/cobra"

	"github.com/troupe-mq/troupe/cmd/troupe/internal/cli"
	"github.com/troupe-mq/troupe/messages/settings"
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

// logLevelFlag adds --log-level. The function that it gives makes the logger, once the flags are parsed.
func logLevelFlag(cmd *cobra.Command, fallback string) func(io.Writer) *slog.Logger {
	var level slog.Level
	cli.ChoiceFlag(cmd, &level, "log-level", fallback, "the lowest `LEVEL` that is logged: debug, info, warn or error", settings.LogLevels)
	return func(w io.Writer) *slog.Logger {
		return slog.New(slog.NewTextHandler(w, &slog.HandlerOptions{Level: level}))
	}
}
