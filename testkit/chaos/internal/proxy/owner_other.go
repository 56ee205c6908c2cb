//go:build !linux

package proxy

import (
	"errors"
	"net"
)

// Dialler needs Linux.
func Dialler(net.Conn, []int) (int, error) { return -1, errors.ErrUnsupported }
