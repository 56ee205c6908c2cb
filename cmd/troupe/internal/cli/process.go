// Package cli is what the troupe commands share: the process around them, exit codes,
// the connection to a cluster, and the ways in which they print and ask.
package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/troupe-mq/troupe/cmd/troupe/internal/display"
)

// Process is what a command may use of the process that it runs in.
type Process struct {
	Args, Environ  []string
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	Terminal       Terminal
	// Signals asks for a clean stop the first time, and for an exit at once the second.
	Signals <-chan os.Signal
}

// Terminal says which of the standard streams have a person at the other end.
type Terminal struct {
	In, Out, Err bool
	// Width is that of standard error, in columns, or 0 if it is unknown.
	Width int
}

// ThisProcess gives the real process, and takes over its signals.
func ThisProcess() Process {
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	// When its output pipe closes, consume must still leave its group. So it gets EPIPE, and is not killed.
	signal.Ignore(syscall.SIGPIPE)
	is := func(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }
	terminal := Terminal{In: is(os.Stdin), Out: is(os.Stdout), Err: is(os.Stderr)}
	if width, _, err := term.GetSize(int(os.Stderr.Fd())); err == nil {
		terminal.Width = width
	}
	return Process{
		Args: os.Args[1:], Environ: os.Environ(),
		Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr, Terminal: terminal, Signals: debounce(signals),
	}
}

// repeatWindow is how soon after a signal another one counts as a duplicate.
const repeatWindow = 250 * time.Millisecond

// debounce passes on one signal of each burst. Programs such as timeout signal both
// a process and its process group, which should count as one request to stop.
func debounce(signals <-chan os.Signal) <-chan os.Signal {
	distinct := make(chan os.Signal, cap(signals))
	go func() {
		var last time.Time
		for s := range signals {
			if time.Since(last) >= repeatWindow {
				distinct <- s
				last = time.Now()
			}
		}
	}()
	return distinct
}

// Getenv gives a variable's value, or nothing.
func (p Process) Getenv(name string) string {
	for _, entry := range slices.Backward(p.Environ) {
		if value, found := strings.CutPrefix(entry, name+"="); found {
			return value
		}
	}
	return ""
}

// escapes reports whether the terminal is known to understand escape sequences.
func (p Process) escapes() bool {
	kind := cmp.Or(p.Getenv("TERM"), p.Getenv("WT_SESSION"))
	return kind != "" && kind != "dumb"
}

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
