// Package rig runs real programs for tests and benchmarks: the troupe binary,
// Apache Kafka and its tools, Consul and kcat.
//
// It installs what is missing into the folder that RIG_CACHE names, by default
// .cache in the repository, and fails the test when it cannot. Every server listens
// on loopback only. It is killed when the test ends or the test's process dies, and
// the end of its log is shown if the test failed. The rig needs Linux.
//
// This package is the broker's own and may change in any release.
package rig

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// T is the part of [testing.TB] that the rig uses. A program gets one from [Run].
type T interface {
	Helper()
	Logf(format string, args ...any)
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
	Failed() bool
	Cleanup(func())
	TempDir() string
}

// ErrInterrupted is the error of a [Run] that a signal ended.
var ErrInterrupted = errors.New("interrupted")

// Run gives f a T outside a test, and cleans up when f returns, when it calls
// Fatalf, or on SIGINT or SIGTERM. Messages go to standard error. After
// [ErrInterrupted] the program should exit, since f may still be running.
func Run(f func(t T)) error {
	interrupted, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	s := new(scope)
	done := make(chan struct{})
	go func() {
		defer close(done)
		f(s)
	}()
	select {
	case <-done:
	case <-interrupted.Done():
		s.cleanUp()
		return ErrInterrupted
	}
	s.cleanUp()
	if s.Failed() {
		return errors.New("the run failed")
	}
	return nil
}

// scope is the T of a program.
type scope struct {
	failed   atomic.Bool
	mu       sync.Mutex
	cleanups []func()
}

func (s *scope) Helper()      {}
func (s *scope) Failed() bool { return s.failed.Load() }

func (s *scope) Logf(format string, args ...any) {
	fmt.Fprintln(os.Stderr, fmt.Sprintf(format, args...))
}

func (s *scope) Errorf(format string, args ...any) {
	s.failed.Store(true)
	s.Logf(format, args...)
}

func (s *scope) Fatalf(format string, args ...any) {
	s.Errorf(format, args...)
	runtime.Goexit()
}

func (s *scope) Cleanup(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cleanups = append(s.cleanups, f)
}

func (s *scope) TempDir() string { return tempDirIn(s, "", "rig-") }

func tempDirIn(t T, parent, prefix string) string {
	dir, err := os.MkdirTemp(parent, prefix)
	Check(t, err)
	t.Cleanup(func() { Check(t, os.RemoveAll(dir)) })
	return dir
}

// cleanUp runs the newest cleanup first, each on a goroutine that Fatalf may end.
func (s *scope) cleanUp() {
	for {
		s.mu.Lock()
		last := len(s.cleanups) - 1
		if last < 0 {
			s.mu.Unlock()
			return
		}
		f := s.cleanups[last]
		s.cleanups = s.cleanups[:last]
		s.mu.Unlock()

		var wg sync.WaitGroup
		wg.Go(f)
		wg.Wait()
	}
}

// Check ends the test if err is not nil.
func Check(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// Patience is how long [Eventually] waits. It is generous because it only bounds
// a failure: a passing test never waits it out.
const Patience = 90 * time.Second

// Context gives a context that ends after [Patience], or when the test does.
func Context(t T) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	t.Cleanup(cancel)
	return ctx
}

// Eventually calls try until it returns nil, and ends the test with the last error
// if that takes longer than [Patience]. It pauses for a twentieth of the time
// spent so far, so that the time of its return is good to about 5%.
func Eventually(t T, what string, try func() error) {
	t.Helper()
	start := time.Now()
	for {
		err := try()
		if err == nil {
			return
		}
		spent := time.Since(start)
		if spent > Patience {
			t.Fatalf("waited %v for %s: %v", Patience, what, err)
		}
		time.Sleep(min(max(spent/20, time.Millisecond), 200*time.Millisecond))
	}
}
