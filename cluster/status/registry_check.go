package status

import (
	"errors"
	"fmt"
	"time"

	"github.com/troupe-mq/troupe/actors/controller"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/registry"
	"github.com/troupe-mq/troupe/messages/stats"
)

const (
	// registryTimeout is how long the registry has to take a write and give its log.
	registryTimeout = 3 * time.Second
	// Unless a fresh check is asked for, a result is reused for checkMaxAge, and the log,
	// which may be large, is read again only after logMaxAge. That bounds what scrapes and
	// open consoles cost the registry, however many there are.
	checkMaxAge = 2 * time.Second
	logMaxAge   = 30 * time.Second
)

// cachedCheck is the latest result. It may be reused until expires, and the log counts as
// sound until logExpires.
type cachedCheck struct {
	result              *stats.RegistryCheck
	expires, logExpires time.Time
}

func overdueCheck() *stats.RegistryCheck {
	return &stats.RegistryCheck{Error: fmt.Sprintf("the registry did not complete a test write and read within %v, and may have lost its quorum", registryTimeout)}
}

// checkRegistry finds out whether this broker could act as the controller.
func (r *Reporter) checkRegistry(fresh bool, reply func(*stats.RegistryCheck)) {
	if fresh {
		// The time in the queue counts, or the asker would give up and blame this broker.
		reply = withTimeout(r.runtime, registryTimeout, overdueCheck(), reply)
		r.freshChecks.ask(func(done func(*stats.RegistryCheck)) { r.probeRegistry(true, done) }, reply)
		return
	}
	r.cachedChecks.ask(func(done func(*stats.RegistryCheck)) {
		last, now := r.lastCheck.Load(), r.runtime.Now()
		if now.Before(last.expires) {
			done(last.result)
		} else {
			r.probeRegistry(!now.Before(last.logExpires), done)
		}
	}, reply)
}

func (r *Reporter) probeRegistry(readLog bool, reply func(*stats.RegistryCheck)) {
	finish := withTimeout(r.runtime, registryTimeout, overdueCheck(), func(check *stats.RegistryCheck) {
		now, logExpires := r.runtime.Now(), r.lastCheck.Load().logExpires
		if check.Error != "" || check.Damage != "" || check.ClusterID == "" {
			logExpires = time.Time{}
		} else if readLog {
			logExpires = now.Add(logMaxAge)
		}
		r.lastCheck.Store(&cachedCheck{check, now.Add(checkMaxAge), logExpires})
		reply(check)
	})

	// This position was committed before the probe, so only a registry that lost history can lack it.
	check := &stats.RegistryCheck{Controller: messages.NoNode}
	if view := r.sources.Partitions.ActorView(); view != nil {
		check.Stored = view.Position
	}
	r.sources.Registry.Probe(func(state registry.State, err error) {
		if err != nil {
			finish(&stats.RegistryCheck{Error: err.Error()})
			return
		}
		check.Claimed = state.Self != nil
		if state.Controller != nil {
			check.Controller = state.Controller.Node
		}
		if state.Head != nil {
			check.ClusterID, check.Head = state.Head.ClusterID, state.Head.Position
		}
		if state.Head == nil || !readLog {
			finish(check)
			return
		}
		r.sources.Registry.Read(func(log registry.MetadataLog, err error) {
			r.runtime.Go(func() { finish(withLog(*check, log, err)) })
		})
	})
}

// withLog adds to a check whether a new controller could load the log.
func withLog(check stats.RegistryCheck, log registry.MetadataLog, err error) *stats.RegistryCheck {
	switch {
	case err != nil:
		check.Error = err.Error()
	case log.Head == nil:
		check.ClusterID = ""
	default:
		if err := controller.CheckLog(log); errors.Is(err, metadata.ErrNewerFormat) {
			check.Error = err.Error()
		} else if err != nil {
			check.Damage = err.Error()
		}
	}
	return &check
}
