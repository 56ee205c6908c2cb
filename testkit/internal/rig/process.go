package rig

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// Process is a program in the background that can be killed and launched again.
// Its methods may be called from any goroutine. If it exits without being asked
// to, and nobody calls Wait, the test fails.
type Process struct {
	// Command is the program and its arguments, and Env holds further KEY=VALUE
	// pairs. Both may be changed between launches.
	Command []string
	Env     []string

	t       T
	name    string
	logPath string

	mu     sync.Mutex
	latest *launch
	closed bool
}

// launch is one run of a process.
type launch struct {
	pid      int
	paused   atomic.Bool
	expected atomic.Bool   // the test asked for the exit, or has seen it
	exited   chan struct{} // closed once err is set
	err      error
}

// NewProcess prepares a process and does not launch it.
func NewProcess(t T, name string, command ...string) *Process {
	t.Helper()
	log, err := os.CreateTemp("", "rig-"+strings.ReplaceAll(name, " ", "-")+"-*.log")
	Check(t, err)
	Check(t, log.Close())
	p := &Process{Command: command, t: t, name: name, logPath: log.Name()}
	t.Cleanup(p.cleanUp)
	return p
}

// Launch starts the program and returns at once.
func (p *Process) Launch() {
	p.t.Helper()
	if err := p.start(); err != nil {
		p.t.Fatalf("launch %s: %v", p.name, err)
	}
}

func (p *Process) start() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return errors.New("the test has ended")
	}
	if p.latest.running() {
		return errors.New("it is running already")
	}
	if err := p.latest.unexpectedExit(); err != nil {
		return err
	}
	log, err := os.OpenFile(p.logPath, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	cmd := command(p.Command, p.Env)
	cmd.Stdout, cmd.Stderr = log, log
	if err := startChild(cmd); err != nil {
		return errors.Join(err, log.Close())
	}
	l := &launch{pid: cmd.Process.Pid, exited: make(chan struct{})}
	p.latest = l
	go func() {
		l.err = cmd.Wait()
		close(l.exited)
	}()
	return log.Close()
}

func (l *launch) running() bool {
	if l == nil {
		return false
	}
	select {
	case <-l.exited:
		return false
	default:
		return true
	}
}

// unexpectedExit reports, once, an exit that the test neither asked for nor waited for.
func (l *launch) unexpectedExit() error {
	if l == nil || l.running() || l.expected.Swap(true) {
		return nil
	}
	if l.err == nil {
		return errors.New("it exited by itself, with status 0")
	}
	return fmt.Errorf("it exited by itself: %w", l.err)
}

func (p *Process) current() *launch {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.latest
}

// Running reports whether the process has been launched and has not exited.
func (p *Process) Running() bool { return p.current().running() }

// PID gives the process ID of the latest launch.
func (p *Process) PID() int { return p.current().pid }

// Kill ends the process as kill -9 does, and waits until it is gone.
func (p *Process) Kill() {
	p.t.Helper()
	if l := p.end(syscall.SIGKILL); l != nil {
		<-l.exited
	}
}

// Stop sends SIGTERM, and gives the result of Wait. A JVM exits with status 143.
func (p *Process) Stop() error {
	p.t.Helper()
	p.end(syscall.SIGTERM)
	return p.Wait()
}

// Pause freezes the process with SIGSTOP, and waits until all its threads have stopped.
func (p *Process) Pause() {
	p.setPaused(true, sigStop)
	if l := p.current(); l.running() {
		if err := awaitStop(l.pid); err != nil {
			p.t.Errorf("pause %s: %v", p.name, err)
		}
	}
}

// Resume wakes it with SIGCONT.
func (p *Process) Resume() { p.setPaused(false, sigCont) }

// Paused reports whether the process is frozen.
func (p *Process) Paused() bool {
	l := p.current()
	return l.running() && l.paused.Load()
}

func (p *Process) setPaused(paused bool, sig syscall.Signal) {
	if l := p.current(); l != nil {
		l.paused.Store(paused)
		p.signal(l, sig)
	}
}

func (p *Process) end(sig syscall.Signal) *launch {
	p.t.Helper()
	l := p.current()
	if l == nil {
		return nil
	}
	if err := l.unexpectedExit(); err != nil {
		p.t.Errorf("%s: %v", p.name, err)
	}
	l.expected.Store(true)
	p.signal(l, sig)
	return l
}

func (p *Process) signal(l *launch, sig syscall.Signal) {
	if !l.running() {
		return
	}
	if err := signalGroup(l.pid, sig); err != nil {
		p.t.Errorf("signal %s: %v", p.name, err)
	}
}

// Wait waits up to [Patience] for the process to exit. The error is nil for status 0.
func (p *Process) Wait() error {
	p.t.Helper()
	l := p.current()
	if l == nil {
		return fmt.Errorf("%s was never launched", p.name)
	}
	l.expected.Store(true)
	select {
	case <-l.exited:
	case <-time.After(Patience):
		p.t.Fatalf("%s did not exit within %v", p.name, Patience)
	}
	return l.err
}

// Await is [Eventually], except that it gives up as soon as the process has exited.
func (p *Process) Await(what string, try func() error) {
	p.t.Helper()
	Eventually(p.t, p.name+": "+what, func() error {
		p.t.Helper()
		running := p.Running()
		err := try()
		if err != nil && !running {
			p.t.Fatalf("%s is not running, so the wait for %s cannot succeed: %v", p.name, what, err)
		}
		return err
	})
}

// AwaitLog waits until the log holds the text.
func (p *Process) AwaitLog(text string) {
	p.t.Helper()
	p.Await(fmt.Sprintf("%q in the log", text), func() error {
		if !strings.Contains(p.Log(), text) {
			return errors.New("not there")
		}
		return nil
	})
}

// Log gives the standard output and error of every launch so far.
func (p *Process) Log() string {
	log, err := os.ReadFile(p.logPath)
	if err != nil {
		p.t.Errorf("read the log of %s: %v", p.name, err)
	}
	return string(log)
}

func (p *Process) cleanUp() {
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	p.Kill()
	if p.t.Failed() {
		p.t.Logf("%s, whole log in %s:\n%s", p.name, p.logPath, tail(p.Log()))
		return
	}
	Check(p.t, os.Remove(p.logPath))
}

// Output runs a program to its end with that standard input, and gives its
// standard output. It ends the test if the program fails.
func Output(t T, stdin string, argv ...string) string {
	t.Helper()
	stdout, stderr, err := Exec(stdin, argv...)
	if err != nil {
		t.Fatalf("%s %s: %v\n%s\n%s", filepath.Base(argv[0]), strings.Join(argv[1:], " "), err, tail(stdout), tail(stderr))
	}
	return stdout
}

// Exec is [Output] for a program that may fail. It kills one that outlasts [Patience].
func Exec(stdin string, argv ...string) (stdout, stderr string, err error) {
	var out, errOut bytes.Buffer
	cmd := command(argv, nil)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(stdin), &out, &errOut
	if err := startChild(cmd); err != nil {
		return "", "", err
	}
	exited := make(chan error, 1)
	go func() { exited <- cmd.Wait() }()
	select {
	case err = <-exited:
	case <-time.After(Patience):
		err = errors.Join(fmt.Errorf("still running after %v", Patience), signalGroup(cmd.Process.Pid, syscall.SIGKILL), <-exited)
	}
	return out.String(), errOut.String(), err
}

// command leaves out the variables that would point a child at the user's own
// servers or settings.
func command(argv, env []string) *exec.Cmd {
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Env = append(slices.DeleteFunc(os.Environ(), func(pair string) bool {
		return strings.HasPrefix(pair, "TROUPE_") || strings.HasPrefix(pair, "CONSUL_") || strings.HasPrefix(pair, "KCAT_")
	}), env...)
	return cmd
}

func tail(log string) string {
	lines := strings.Split(strings.TrimSpace(log), "\n")
	return strings.Join(lines[max(0, len(lines)-40):], "\n")
}
