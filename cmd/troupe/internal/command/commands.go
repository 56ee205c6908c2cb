// Package command is the troupe command line.
package command

import (
	"context"
	"errors"
	"io"
	"log/slog"

	"github.com/spf13/cobra"

	"github.com/troupe-mq/troupe/cmd/troupe/internal/access"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/bench"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/cli"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/export"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/group"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/offline"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/placement"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/records"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/status"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/topic"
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

// commands lists every command, in the order in which help shows them.
func commands(p cli.Process) []*cobra.Command {
	return []*cobra.Command{
		serveCommand(p),
		devCommand(p),
		topic.Command(p),
		records.ProduceCommand(p),
		records.ConsumeCommand(p),
		group.Command(p),
		cli.Group("cluster", "Operate a cluster",
			status.Command(p),
			status.ConfigCommand(p),
			placement.Balance(p),
			placement.Decommission(p),
			placement.Move(p),
			placement.Elect(p),
			restoreCommand(p),
		),
		export.Command(p),
		access.UserCommand(p),
		access.ACLCommand(p),
		access.QuotaCommand(p),
		bench.Command(p),
		offline.Command(p),
		versionCommand(p),
	}
}
