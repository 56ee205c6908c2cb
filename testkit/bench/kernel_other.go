//go:build !linux

package main

import (
	"errors"
	"os"
	"time"
)

var errNeedsLinux = errors.New("the benchmark needs Linux")

type metronome struct{}

func newMetronome(time.Duration) (*metronome, error) { return nil, errNeedsLinux }
func (*metronome) wait() error                       { return errNeedsLinux }
func (*metronome) close() error                      { return errNeedsLinux }
func evict(*os.File) error                           { return errNeedsLinux }
