package process

import (
	"net"
	"net/http"
	"slices"
	"sync"
)

// maxHTTPConns keeps the HTTP port from using up the descriptors that logs and clients need.
const maxHTTPConns = 512

// httpConns bounds the HTTP port's connections. A new one always gets in, at the cost
// of the one that has been quiet longest, so stalled ones cannot keep a probe out.
type httpConns struct {
	most int

	mu sync.Mutex
	// Each is in order of the last change. A connection is busy while it is in a handler.
	quiet, busy []net.Conn
}

func (h *httpConns) track(conn net.Conn, state http.ConnState) {
	h.mu.Lock()
	defer h.mu.Unlock()
	is := func(other net.Conn) bool { return other == conn }
	h.quiet, h.busy = slices.DeleteFunc(h.quiet, is), slices.DeleteFunc(h.busy, is)
	if state == http.StateNew && len(h.quiet)+len(h.busy) >= h.most {
		from := &h.quiet
		if len(h.quiet) == 0 {
			from = &h.busy
		}
		victim := (*from)[0]
		*from = slices.Delete(*from, 0, 1)
		// Closing a TLS connection writes to it, and may wait.
		if secured, ok := victim.(interface{ NetConn() net.Conn }); ok {
			victim = secured.NetConn()
		}
		hangUp(victim)
	}
	switch state {
	case http.StateNew, http.StateIdle:
		h.quiet = append(h.quiet, conn)
	case http.StateActive:
		h.busy = append(h.busy, conn)
	default:
	}
}
