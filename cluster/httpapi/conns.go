package httpapi

import (
	"net"
	"net/http"
	"slices"
	"sync"
)

// maxConns keeps the HTTP port from using up the descriptors that logs and clients need.
const maxConns = 512

// connLimiter bounds the HTTP port's connections. A new one always gets in, and the one
// that has been idle longest is closed, so stalled ones cannot keep a health probe out.
type connLimiter struct {
	limit int

	mu sync.Mutex
	// Each is in order of the last change. A connection is busy while it is in a handler.
	idle, busy []net.Conn
}

func (h *connLimiter) track(conn net.Conn, state http.ConnState) {
	h.mu.Lock()
	defer h.mu.Unlock()
	is := func(other net.Conn) bool { return other == conn }
	h.idle, h.busy = slices.DeleteFunc(h.idle, is), slices.DeleteFunc(h.busy, is)
	if state == http.StateNew && len(h.idle)+len(h.busy) >= h.limit {
		from := &h.idle
		if len(h.idle) == 0 {
			from = &h.busy
		}
		victim := (*from)[0]
		*from = slices.Delete(*from, 0, 1)
		// Closing a TLS connection writes to it, and may wait.
		if secured, ok := victim.(interface{ NetConn() net.Conn }); ok {
			victim = secured.NetConn()
		}
		_ = victim.Close() // It is gone whatever Close reports.
	}
	switch state {
	case http.StateNew, http.StateIdle:
		h.idle = append(h.idle, conn)
	case http.StateActive:
		h.busy = append(h.busy, conn)
	default:
	}
}
