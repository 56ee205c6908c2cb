package process

import (
	"log/slog"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/troupe-mq/troupe/messages/settings"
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

// newAdmission leaves half of the process's files to the logs and the peers, and half
// of the rest to other addresses, unless the settings say otherwise.
func newAdmission(s *settings.Broker, openFiles int32, log *slog.Logger) *admission {
	a := &admission{most: s.MaxConnections, mostPerHost: s.MaxConnectionsPerIP, log: log, byHost: make(map[netip.Addr]int32)}
	if !s.IsSet("max.connections") {
		a.most = min(a.most, openFiles/2)
	}
	if !s.IsSet("max.connections.per.ip") {
		a.mostPerHost = min(a.mostPerHost, openFiles/4)
	}
	return a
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
	a.byHost[host]--
	if a.byHost[host] == 0 {
		delete(a.byHost, host)
	}
}

func (a *admission) empty() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.open == 0
}
