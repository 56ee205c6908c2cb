//go:build !linux

package testkit

// reservePort leaves the choice of a port to the broker's first start. Only Linux
// can hold a port for a listener that is down.
func reservePort() (addr string, release func() error, err error) {
	return anyPort, func() error { return nil }, nil
}
