//go:build unix

package process

import (
	"math"
	"syscall"
)

// openFileLimit gives the most files and sockets that the process may have open.
func openFileLimit() int32 {
	var limit syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) != nil {
		return math.MaxInt32
	}
	return int32(min(limit.Cur, math.MaxInt32))
}
