// Package command is the troupe command line.
//
// This package is the broker's own and may change in any release.
package command

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strings"

	"github.com/spf13/cobra"
)

// The exit codes. A service manager should not restart after exitUsage.
const (
	exitOK      = 0
	exitFailure = 1
	exitUsage   = 2
)

// Process is what a command may use of the process that it runs in.
type Process struct {
	Args, Environ  []string
	Stdout, Stderr io.Writer
	// Signals asks for a clean stop the first time, and for an exit at once the second.
	Signals <-chan os.Signal
}

// Run runs a command line and gives the exit code, with which the process should
// end at once: after a second signal the command is still running.
func Run(p Process) int {
	ctx, interrupt := context.WithCancel(context.Background())
	defer interrupt()
	done := make(chan int, 1)
	go func() { done <- execute(ctx, p) }()
	for {
		select {
		case code := <-done:
			return code
		case <-p.Signals:
			if ctx.Err() != nil {
				fmt.Fprintln(p.Stderr, "troupe: stopped at once by a second signal")
				return exitFailure
			}
			interrupt()
		}
	}
}

func execute(ctx context.Context, p Process) int {
	// Whatever fails before a command starts to run is a mistake in the command line.
	failure := exitUsage
	root := &cobra.Command{
		Use:   "troupe",
		Short: "Troupe is a Kafka-compatible event log in one binary.",
		Example: `  troupe serve              one broker on 127.0.0.1:9092
  troupe dev --brokers 3    a replicated cluster in one process, for trying things`,
		Version:          version(),
		SilenceErrors:    true,
		SilenceUsage:     true,
		PersistentPreRun: func(*cobra.Command, []string) { failure = exitFailure },
	}
	root.AddCommand(serveCommand(p), devCommand(p), clusterCommand(p), versionCommand())
	root.SetArgs(append([]string{}, p.Args...)) // Given nil, cobra would read os.Args.
	root.SetOut(p.Stdout)
	root.SetErr(p.Stderr)
	ran, err := root.ExecuteContextC(ctx)
	if err == nil {
		return exitOK
	}
	message := strings.Join(strings.Fields(err.Error()), " ")
	if failure == exitUsage {
		message += fmt.Sprintf(" (see '%s --help')", ran.CommandPath())
	}
	fmt.Fprintln(p.Stderr, "troupe:", message)
	return failure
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
