// Package cli is what the troupe commands share: the process around them, exit codes,
// the connection to a cluster, and the ways in which they print and ask.
package cli

import (
	"cmp"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/term"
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
