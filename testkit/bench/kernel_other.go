//go:build !linux

package main

import (
	"errors"
	"os"
	"time"
)

var errNeedsLinux = errors.New("the benchmark needs Linux")

type fineTicker struct{}

func newFineTicker(time.Duration) (*fineTicker, error) { return nil, errNeedsLinux }
func (*fineTicker) wait() error                        { return errNeedsLinux }
func (*fineTicker) close() error                       { return errNeedsLinux }
func evict(*os.File) error                             { return errNeedsLinux }
func cpuTime(int) (time.Duration, error)               { return 0, errNeedsLinux }
