package server

import (
	"log/slog"
	"net"
	"net/netip"
	"sync"
	"time"
)

// refusalLogInterval keeps a client that reconnects in a loop from filling the log.
const refusalLogInterval = 10 * time.Second

// admission counts client connections over all listeners, and holds them to
// max.connections and max.connections.per.ip. Peers are not counted, so clients
// cannot crowd them out.
type admission struct {
	most, mostPerHost int32
	log               *slog.Logger

	mu     sync.Mutex
	open   int32
	byHost map[netip.Addr]int32
	warned time.Time
}

func hostOf(conn net.Conn) netip.Addr {
	address, _ := conn.RemoteAddr().(*net.TCPAddr)
	return address.AddrPort().Addr().Unmap()
}

// enter reports whether a connection may stay. If so, leave must follow.
func (a *admission) enter(host netip.Addr) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	setting := "max.connections"
	if a.open < a.most {
		if a.byHost[host] < a.mostPerHost {
			a.open++
			a.byHost[host]++
			return true
		}
		setting = "max.connections.per.ip"
	}
	if time.Since(a.warned) >= refusalLogInterval {
		a.warned = time.Now()
		a.log.Warn("refusing client connections over a limit", "setting", setting, "from", host.String())
	}
	return false
}

func (a *admission) leave(host netip.Addr) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.open--
	if a.byHost[host]--; a.byHost[host] == 0 {
		delete(a.byHost, host)
	}
}

func (a *admission) empty() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.open == 0
}
