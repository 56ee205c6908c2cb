package process

import (
	"log/slog"
	"net/netip"
	"sync"

	"github.com/troupe-mq/troupe/actors/loglimit"
	"github.com/troupe-mq/troupe/messages/settings"
)

// admission counts client connections over all listeners, and holds them to
// max.connections and max.connections.per.ip. Peers are not counted, so clients
// cannot crowd them out.
type admission struct {
	limit, limitPerHost int32
	log                 *slog.Logger

	mu     sync.Mutex
	open   int32
	byHost map[netip.Addr]int32
}

// newAdmission lets clients have half of the process's file descriptors, and one address a
// quarter, unless the settings say otherwise. The logs and the peers need the rest.
func newAdmission(s *settings.Broker, openFiles int32, log *slog.Logger) *admission {
	a := &admission{limit: s.MaxConnections, limitPerHost: s.MaxConnectionsPerIP, log: log, byHost: make(map[netip.Addr]int32)}
	if !s.IsSet("max.connections") {
		a.limit = min(a.limit, openFiles/2)
	}
	if !s.IsSet("max.connections.per.ip") {
		a.limitPerHost = min(a.limitPerHost, openFiles/4)
	}
	return a
}

// admit reports whether a connection may stay. If so, release must follow.
func (a *admission) admit(host netip.Addr) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	setting := "max.connections"
	if a.open < a.limit {
		if a.byHost[host] < a.limitPerHost {
			a.open++
			a.byHost[host]++
			return true
		}
		setting = "max.connections.per.ip"
	}
	a.log.Warn("refusing client connections over a limit", "setting", setting, "from", host.String(), loglimit.Key, setting)
	return false
}

func (a *admission) release(host netip.Addr) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.open--
	a.byHost[host]--
	if a.byHost[host] == 0 {
		delete(a.byHost, host)
	}
}

func (a *admission) count() int {
	a.mu.Lock()
	defer a.mu.Unlock()
	return int(a.open)
}
