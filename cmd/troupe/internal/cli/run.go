package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/troupe-mq/troupe/cmd/troupe/internal/display"
)

// The exit codes. A service manager should not restart after ExitUsage.
const (
	ExitOK      = 0
	ExitFailure = 1
	ExitUsage   = 2
)

type usageError struct{ error }

// Usagef gives the error for a mistake in the command line. Errors from before a
// command's RunE, such as those of Args and PreRunE, count as such by themselves.
func Usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// Run runs p's command line and gives the exit code, with which the process should
// end at once: after a second signal the command is still running.
func Run(p Process, root *cobra.Command) int {
	ctx, interrupt := context.WithCancel(context.Background())
	defer interrupt()
	done := make(chan int, 1)
	go func() { done <- execute(ctx, p, root) }()
	for {
		select {
		case code := <-done:
			return code
		case <-p.Signals:
			if ctx.Err() != nil {
				fmt.Fprintln(p.Stderr, "troupe: stopped at once by a second signal")
				return ExitFailure
			}
			interrupt()
		}
	}
}

func execute(ctx context.Context, p Process, root *cobra.Command) int {
	root.SilenceErrors, root.SilenceUsage = true, true
	root.SetArgs(append([]string{}, p.Args...)) // Given nil, cobra would read os.Args.
	root.SetOut(p.Stdout)
	root.SetErr(p.Stderr)
	started := false
	trackStart(root, &started)
	ran, err := root.ExecuteContextC(ctx)
	if err == nil {
		return ExitOK
	}
	if errors.Is(err, syscall.EPIPE) && errors.As(err, new(*fs.PathError)) {
		return ExitFailure // The reader, such as head, has closed the pipe, which needs no message.
	}
	if started && !errors.As(err, new(usageError)) {
		fmt.Fprintln(p.Stderr, "troupe:", oneLine(err.Error()))
		return ExitFailure
	}
	fmt.Fprintf(p.Stderr, "troupe: %s (see '%s --help')\n", oneLine(err.Error()), ran.CommandPath())
	return ExitUsage
}

// trackStart has every command set started once its command line has been accepted.
func trackStart(cmd *cobra.Command, started *bool) {
	if run := cmd.RunE; run != nil {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			*started = true
			return run(cmd, args)
		}
	}
	for _, child := range cmd.Commands() {
		trackStart(child, started)
	}
}

func oneLine(text string) string { return display.Safe(strings.Join(strings.Fields(text), " ")) }
