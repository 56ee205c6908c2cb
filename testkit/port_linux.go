package testkit

import (
	"errors"
	"net/netip"
	"syscall"
)

// reservePort picks a loopback port and keeps other programs from being given it, so
// that a broker that is down can have it back. The holder is a socket that is bound
// but does not listen: a listener may share its port, and without one clients are refused.
func reservePort() (addr string, release func() error, err error) {
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return "", nil, err
	}
	release = func() error { return syscall.Close(fd) }
	loopback := [4]byte{127, 0, 0, 1}
	err = errors.Join(
		syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1),
		syscall.Bind(fd, &syscall.SockaddrInet4{Addr: loopback}),
	)
	bound, nameErr := syscall.Getsockname(fd)
	if err = errors.Join(err, nameErr); err != nil {
		return "", nil, errors.Join(err, release())
	}
	port := uint16(bound.(*syscall.SockaddrInet4).Port)
	return netip.AddrPortFrom(netip.AddrFrom4(loopback), port).String(), release, nil
}
