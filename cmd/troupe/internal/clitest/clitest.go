// Package clitest runs commands in a test, as a shell would.
package clitest

import (
	"context"
	"encoding/json"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/spf13/cobra"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/cli"
)

// waitLimit bounds a wait. Only a failing test reaches it.
const waitLimit = time.Minute

// Shell runs command lines. Its methods that give a Shell leave the receiver as it was.
type Shell struct {
	t        testing.TB
	commands []func(cli.Process) *cobra.Command
	process  cli.Process
}

// New gives a shell that knows commands, and points them at a cluster.
func New(t testing.TB, bootstrap string, commands ...func(cli.Process) *cobra.Command) Shell {
	return Shell{t, commands, cli.Process{Environ: []string{"TROUPE_BOOTSTRAP_SERVER=" + bootstrap}, Stdin: strings.NewReader("")}}
}

// Env adds variables, each as NAME=VALUE.
func (s Shell) Env(variables ...string) Shell {
	s.process.Environ = slices.Concat(s.process.Environ, variables)
	return s
}

// Input pipes text to the next command.
func (s Shell) Input(text string) Shell { return s.Pipe(strings.NewReader(text)) }

// Pipe makes r the standard input.
func (s Shell) Pipe(r io.Reader) Shell {
	s.process.Stdin = r
	return s
}

// Redirect makes w the standard output, in place of [Result.Stdout].
func (s Shell) Redirect(w io.Writer) Shell {
	s.process.Stdout = w
	return s
}

// Terminal puts the next command on a terminal without colour, at which typed is typed.
func (s Shell) Terminal(typed string) Shell {
	s.process.Terminal = cli.Terminal{In: true, Out: true, Err: true}
	return s.Env("TERM=xterm", "NO_COLOR=1").Input(typed)
}

// Result is what a command left.
type Result struct {
	Code           int
	Stdout, Stderr string
}

// Run runs a command to its end.
func (s Shell) Run(args ...string) Result {
	s.t.Helper()
	return s.Start(args...).Wait()
}

// OK runs a command that must succeed, and gives its standard output.
func (s Shell) OK(args ...string) string {
	s.t.Helper()
	r := s.Run(args...)
	if r.Code != cli.ExitOK {
		s.t.Fatalf("%q exited with %d: %s", args, r.Code, r.Stderr)
	}
	return r.Stdout
}

// JSON is OK with --json, and decodes the output.
func (s Shell) JSON(into any, args ...string) {
	s.t.Helper()
	out := s.OK(append(slices.Clip(args), "--json")...)
	if err := json.Unmarshal([]byte(out), into); err != nil {
		s.t.Fatalf("%q printed %q: %v", args, out, err)
	}
}

// Fails runs a command that must exit with code, and say message on standard error.
func (s Shell) Fails(code int, message string, args ...string) {
	s.t.Helper()
	if r := s.Run(args...); r.Code != code || !strings.Contains(r.Stderr, message) {
		s.t.Errorf("%q exited with %d and said %q; want %d and %q", args, r.Code, r.Stderr, code, message)
	}
}

// Job is a command that runs in the background.
type Job struct {
	t              testing.TB
	stdout, stderr stream
	signals        chan os.Signal
	exit           chan int
}

type stream struct {
	mu   sync.Mutex
	text strings.Builder
	grew chan struct{}
}

func (s *stream) Write(b []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	select {
	case s.grew <- struct{}{}:
	default:
	}
	return s.text.Write(b)
}

func (s *stream) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.String()
}

// Start starts a command, which the test must Wait for or Interrupt.
func (s Shell) Start(args ...string) *Job {
	grew := make(chan struct{}, 1)
	j := &Job{t: s.t, stdout: stream{grew: grew}, stderr: stream{grew: grew}, signals: make(chan os.Signal, 1), exit: make(chan int, 1)}
	p := s.process
	p.Args, p.Stderr, p.Signals = args, &j.stderr, j.signals
	if p.Stdout == nil {
		p.Stdout = &j.stdout
	}
	root := cli.Group("troupe", "")
	for _, command := range s.commands {
		root.AddCommand(command(p))
	}
	go func() { j.exit <- cli.Run(p, root) }()
	return j
}

// Await returns once the command has printed text, on either stream.
func (j *Job) Await(text string) {
	j.t.Helper()
	timeout := time.After(waitLimit)
	for !strings.Contains(j.stdout.String()+j.stderr.String(), text) {
		select {
		case <-j.stdout.grew:
		case <-timeout:
			j.t.Fatalf("waiting for %q, got %q and %q", text, &j.stdout, &j.stderr)
		}
	}
}

// Interrupt presses Ctrl-C, and waits.
func (j *Job) Interrupt() Result {
	j.t.Helper()
	j.signals <- os.Interrupt
	return j.Wait()
}

// Wait waits for the command to end.
func (j *Job) Wait() Result {
	j.t.Helper()
	select {
	case code := <-j.exit:
		return Result{code, j.stdout.String(), j.stderr.String()}
	case <-time.After(waitLimit):
		j.t.Fatalf("the command does not end; it printed %q and %q", &j.stdout, &j.stderr)
		return Result{}
	}
}

// Check ends the test at an error.
func (s Shell) Check(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

// Client gives a client of the shell's cluster, which is closed when the test ends.
func (s Shell) Client() *client.Client {
	s.t.Helper()
	c, err := client.New(client.Config{Brokers: strings.Split(s.process.Getenv("TROUPE_BOOTSTRAP_SERVER"), ",")})
	s.Check(err)
	s.t.Cleanup(func() { s.Check(c.Close(context.Background())) })
	return c
}

// Prints runs a command that must succeed, and print exactly want.
func (s Shell) Prints(want string, args ...string) {
	s.t.Helper()
	if got := s.OK(args...); got != want {
		s.t.Errorf("%q printed\n%s\nwant\n%s", args, got, want)
	}
}

// Shows runs a command until it prints want, however the words are spaced, since a change
// takes a moment to reach every broker.
func (s Shell) Shows(want string, args ...string) {
	s.t.Helper()
	squeeze := func(text string) string { return strings.Join(strings.Fields(text), " ") }
	again := time.NewTicker(10 * time.Millisecond)
	defer again.Stop()
	for deadline := time.Now().Add(waitLimit / 2); ; <-again.C {
		r := s.Run(args...)
		if r.Code == 0 && strings.Contains(squeeze(r.Stdout), squeeze(want)) {
			return
		}
		if time.Now().After(deadline) {
			s.t.Fatalf("%q exited with %d and printed\n%s%s\nwant\n%s", args, r.Code, r.Stdout, r.Stderr, want)
		}
	}
}
