//go:build !windows

package peerlink

import "syscall"

const errnoRefused = syscall.ECONNREFUSED
