package rig

import (
	"errors"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
)

func TestRunCleansUpAfterFatalf(t *testing.T) {
	var order []int
	var dir string
	err := Run(func(t T) {
		dir = t.TempDir()
		t.Cleanup(func() { order = append(order, 1) })
		t.Cleanup(func() { order = append(order, 2); t.Fatalf("a cleanup fails, as planned") })
		t.Fatalf("the run fails, as planned")
	})
	if _, statErr := os.Stat(dir); err == nil || !slices.Equal(order, []int{2, 1}) || !errors.Is(statErr, os.ErrNotExist) {
		t.Fatalf("error %v, order %v, folder: %v", err, order, statErr)
	}
}

func TestProcessEndsWithItsTest(t *testing.T) {
	var p *Process
	Check(t, Run(func(t T) {
		p = NewProcess(t, "sleeper", "sleep", "60")
		p.Launch()
		p.Kill()
		p.Launch()
		p.Pause()
	}))
	if p.Running() {
		t.Fatal("the process outlived its test")
	}
}

func TestUnexpectedExitFailsTheTest(t *testing.T) {
	t.Setenv("TMPDIR", t.TempDir()) // a failure keeps the log
	err := Run(func(t T) {
		p := NewProcess(t, "planned quitter", "true")
		p.Launch()
		<-p.current().exited
	})
	if err == nil {
		t.Fatal("the exit went unnoticed")
	}
}

func TestCacheFillsOnceAndRetriesAfterFailure(t *testing.T) {
	t.Setenv("RIG_CACHE", t.TempDir())
	if Run(func(t T) { cached(t, "thing", func(string) error { return errors.New("fails, as planned") }) }) == nil {
		t.Fatal("a failed install passed")
	}
	var fills atomic.Int32
	var wg sync.WaitGroup
	for range 8 {
		wg.Go(func() { cached(t, "thing", func(string) error { fills.Add(1); return nil }) })
	}
	wg.Wait()
	if fills.Load() != 1 {
		t.Fatalf("filled %d times, want 1", fills.Load())
	}
}
