//go:build !windows

package peer

import "syscall"

const errnoRefused = syscall.ECONNREFUSED
