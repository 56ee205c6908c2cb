//go:build !linux

package rig

import (
	"errors"
	"os"
	"os/exec"
	"syscall"
)

const sigStop, sigCont = syscall.Signal(0), syscall.Signal(0)

var errNeedsLinux = errors.New("tests and benchmarks with real processes need Linux")

func startChild(*exec.Cmd) error            { return errNeedsLinux }
func signalGroup(int, syscall.Signal) error { return errNeedsLinux }
func awaitStop(int) error                   { return errNeedsLinux }
func lockFile(*os.File) error               { return errNeedsLinux }
