package httpapi

import (
	"net"
	"net/http"
	"testing"
)

type closeRecorder struct {
	net.Conn
	closed bool
}

func (c *closeRecorder) Close() error {
	c.closed = true
	return nil
}

func TestNewHTTPConnectionDisplacesTheLongestIdle(t *testing.T) {
	conns := connLimiter{limit: 3}
	var c [6]closeRecorder
	closed := func(want [6]bool) {
		t.Helper()
		for i := range c {
			if c[i].closed != want[i] {
				t.Fatalf("connection %d: closed is %v", i, c[i].closed)
			}
		}
	}
	for i := range 3 {
		conns.track(&c[i], http.StateNew)
	}
	conns.track(&c[0], http.StateActive)
	conns.track(&c[3], http.StateNew)
	closed([6]bool{1: true})

	conns.track(&c[2], http.StateActive)
	conns.track(&c[3], http.StateActive)
	conns.track(&c[4], http.StateNew)
	closed([6]bool{0: true, 1: true})

	conns.track(&c[2], http.StateClosed)
	conns.track(&c[5], http.StateNew)
	closed([6]bool{0: true, 1: true})
}
