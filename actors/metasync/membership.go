package metasync

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/backoff"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/peer"
	"github.com/troupe-mq/troupe/messages/registry"
)

const (
	// A Hello is repeated, with a backoff, until the broker is registered.
	firstHelloDelay   = 5 * time.Millisecond
	longestHelloDelay = 500 * time.Millisecond

	// A broker that cannot start or cannot use the registry logs why, first after
	// warningDelay and then at each warningInterval.
	warningDelay    = 3 * time.Second
	warningInterval = 30 * time.Second
)

// target is where the controller is thought to be. Zero means nowhere.
type target struct {
	known       bool
	node        messages.NodeID
	address     string
	incarnation messages.UUID
}

// membership is the broker's progress with joining the registry and being registered by the controller.
type membership struct {
	unwatch func()
	state   registry.State
	// hasState is true once the registry has given its state, or an error.
	hasState bool
	// announced is what was last given to Join, or nil.
	announced *registry.Member
	// preparing is true during the steps before the first Join. waitingFor is the address
	// of the silent holder of the node ID that holds them up, if any.
	preparing  bool
	waitingFor string

	helloTarget target
	helloTimer  stage.Timer
	helloDelay  time.Duration

	// loggedTrouble is the last result of registryTrouble that was logged.
	loggedTrouble string
	warning       stage.Timer
}

func (a *actor) watchRegistry() {
	a.unwatch = a.Registry.Watch(stage.Callback(a.ctx, a.observe))
	a.scheduleWarning(warningDelay)
}

func (a *actor) observe(state registry.State) {
	a.state, a.hasState = state, true
	if _, inUse := errors.AsType[*registry.NodeInUseError](state.Err); inUse {
		a.handle.fail(state.Err)
		return
	}
	if a.isOtherCluster() && a.handle.View() == nil && slices.ContainsFunc(state.Head.Copies, a.ranHere) {
		a.Logger.Info("this data folder now belongs to the cluster that was restored from it", "was", a.clusterID, "cluster", state.Head.ClusterID)
		a.clusterID = state.Head.ClusterID
	}
	if state.Err == nil && state.Head == nil && a.clusterID == "" && a.HasLogs {
		a.handle.fail(fmt.Errorf("the data folder %s has partitions, but has lost troupe.identity and %s, and the registry has no metadata either. "+
			"Nothing was deleted. Put those files back from a backup, or read the records with 'troupe log dump' and start on an empty folder", a.Dir, copyName))
		return
	}
	if a.isOtherCluster() && a.handle.View() == nil {
		a.handle.fail(fmt.Errorf("the data folder %s belongs to cluster %s, but the registry holds cluster %s: check --data-dir, --consul and --cluster. "+
			"Nothing was deleted. If Consul was wiped and a broker with an empty folder has founded a new cluster there, see docs/recovery.md",
			a.Dir, a.clusterID, state.Head.ClusterID))
		return
	}
	if state.Err == nil && !a.isOtherCluster() {
		a.noteAuthority(state)
		if state.Head != nil {
			a.clusterID = state.Head.ClusterID
			a.handle.secret.Store(&state.Head.Secret)
		}
		a.announce()
	}
	if kind, cause := a.registryTrouble(); kind != a.loggedTrouble {
		if kind == "" {
			a.Logger.Info("the registry is back")
		} else {
			a.Logger.Warn(kind, "cause", cause)
		}
		a.loggedTrouble = kind
		a.scheduleWarning(warningInterval)
	}
}

// isOtherCluster reports whether the registry holds another cluster than the data folder's.
func (a *actor) isOtherCluster() bool {
	return a.state.Head != nil && a.clusterID != "" && a.state.Head.ClusterID != a.clusterID
}

// ranHere reports whether an incarnation is this one, or an earlier one on this folder.
func (a *actor) ranHere(incarnation messages.UUID) bool {
	return incarnation == a.handle.incarnation || slices.Contains(a.Runs, incarnation)
}

func (a *actor) announce() {
	if !a.mayClaim {
		a.prepareClaim()
		return
	}
	if a.announced != nil && a.announced.ClusterID == a.clusterID {
		return
	}
	a.announced = &registry.Member{
		Node: a.Node, Incarnation: a.handle.incarnation, Disk: a.Disk, ClusterID: a.clusterID,
		Rack: a.Rack, Endpoints: a.Endpoints, PeerAddress: a.PeerAddress, Level: a.level(),
	}
	a.Registry.Join(*a.announced)
}

func (a *actor) level() metadata.FeatureLevel { return cmp.Or(a.Level, metadata.SupportedLevel) }

// registryTrouble gives a log message and its cause, or nothing if all is well.
func (a *actor) registryTrouble() (kind, cause string) {
	switch s := a.state; {
	case s.Err != nil:
		return "waiting for the registry; until it is back, no broker can start and no leader can change", s.Err.Error()
	case a.isOtherCluster():
		return "the registry holds another cluster; stop that cluster's brokers, delete its keys, and run 'troupe cluster restore'",
			fmt.Sprintf("this broker is of cluster %s, the registry of %s", a.clusterID, s.Head.ClusterID)
	case a.hasState && s.Head == nil && a.clusterID != "" && a.Network != nil && !s.Embedded:
		return "the registry lacks this cluster's metadata; run 'troupe cluster restore'",
			fmt.Sprintf("the data folder is of cluster %s, and the registry is new or was wiped; for a drill on backups, add --as-new", a.clusterID)
	}
	return "", ""
}

// scheduleWarning logs what the broker waits for, for as long as it waits.
func (a *actor) scheduleWarning(delay time.Duration) {
	if a.warning != nil {
		a.warning.Stop()
		a.warning = nil
	}
	if a.registered() && a.loggedTrouble == "" {
		return
	}
	a.warning = a.ctx.After(delay, func() {
		if kind, cause := a.registryTrouble(); kind != "" {
			a.Logger.Warn(kind, "cause", cause)
		} else if !a.registered() {
			a.Logger.Warn("this broker is not registered yet", "cause", a.waitReason())
		}
		a.scheduleWarning(warningInterval)
	})
}

func (a *actor) waitReason() string {
	switch s := a.state; {
	case !a.hasState:
		return "the registry has not answered"
	case a.waitingFor != "":
		return fmt.Sprintf("the broker at %q holds its node ID, and does not answer", a.waitingFor)
	case s.Self == nil:
		return "it does not hold its node ID"
	case s.Head == nil:
		return "the registry holds no cluster; if other brokers have data, run 'troupe cluster restore'"
	case s.Head.Position.Before(a.image.Position):
		return "it has newer metadata than the registry; run 'troupe cluster restore'"
	case s.Controller == nil:
		return "there is no controller"
	default:
		return fmt.Sprintf("see the log of the controller, broker %d at %q, and check that it can reach this broker at %q",
			s.Controller.Node, s.Controller.PeerAddress, a.PeerAddress)
	}
}

func (a *actor) applying() bool { return a.state.Self != nil && !a.isOtherCluster() && !a.registered() }

func (a *actor) pong(ping *peer.Ping) *peer.Pong {
	a.notePinger(ping)
	pong := &peer.Pong{
		ClusterID: a.clusterID, Node: a.Node, Incarnation: a.handle.incarnation,
		Position: a.image.Position, Failing: a.failures >= maxFailures, DiskState: a.SpaceBudget.State(), LowSpace: a.SpaceBudget.LowSpace(),
		NoRegistry: a.state.Err != nil, Level: a.level(),
	}
	if a.applying() {
		pong.Application = &peer.Application{
			Disk: a.Disk, Rack: a.Rack, Endpoints: a.Endpoints, PeerAddress: a.PeerAddress, CleanEpoch: metadata.NoBrokerEpoch,
			Bootstrap: a.handle.bootstrap, Level: a.level(), Runs: a.Runs,
		}
		// Once this run has touched the logs, the last one's clean stop says nothing of them.
		if a.handle.View() == nil {
			pong.Application.CleanEpoch, pong.Application.CleanIncarnation = a.CleanEpoch, a.cleanIncarnation
			pong.Application.Stored = a.storedAtStart
		}
	}
	return pong
}

// sendHello asks the controller for the ping that will carry the application.
func (a *actor) sendHello() {
	to := a.controllerAt()
	if !a.applying() || !to.known || to == a.helloTarget && a.helloTimer != nil {
		return
	}
	if to.node != a.Node && a.handle.Secret() == nil {
		return
	}
	if to != a.helloTarget {
		a.helloTarget, a.helloDelay = to, 0
	}
	if a.helloTimer != nil {
		a.helloTimer.Stop()
	}
	a.helloDelay = backoff.Next(a.helloDelay, firstHelloDelay, longestHelloDelay)
	a.helloTimer = a.ctx.After(a.helloDelay, func() { a.helloTimer = nil })
	a.send(to, &peer.Hello{Node: a.Node, Address: a.PeerAddress}, attemptTimeout, func(*peer.Decision) {})
}

const (
	// probeTimeout is how long another process with this node ID has to answer.
	probeTimeout = 500 * time.Millisecond
	claimRetry   = 250 * time.Millisecond
)

// prepareClaim takes the steps before this run first joins the registry. It makes sure that
// no other process runs as this node, since the folder's lock says nothing of a copy's
// original. Then it records the run in the folder.
func (a *actor) prepareClaim() {
	if a.preparing {
		return
	}
	a.preparing = true
	a.Registry.Members(func(members []registry.Member, err error) {
		a.ctx.Post(func() {
			i := slices.IndexFunc(members, func(m registry.Member) bool { return m.Node == a.Node })
			last := a.image.Broker(a.Node)
			switch {
			case err != nil:
				a.retryClaim()
			case i >= 0 && a.Network == nil:
				// A lone broker's registry is in its folder, whose lock shows that the holder has ended.
				a.evict(members[i])
			case i >= 0:
				a.probe(members[i], true)
			case a.Network != nil && a.state.Head != nil && last != nil && last.PeerAddress != "" && last.PeerAddress != a.PeerAddress:
				// A running broker is out of the registry for a moment when its session ends.
				a.probe(registry.Member{Node: a.Node, Disk: last.Disk, PeerAddress: last.PeerAddress}, false)
			default:
				a.recordRun()
			}
		})
	})
}

// probe finds out whether another process of this node runs. holds says that it has the node ID.
func (a *actor) probe(other registry.Member, holds bool) {
	a.Network.Call(other.PeerAddress, &peer.Ping{Controller: messages.NoNode}, probeTimeout, func(answer peer.Message, err error) {
		a.ctx.Post(func() {
			pong, answered := answer.(*peer.Pong)
			switch {
			case answered && pong.Node == a.Node && pong.Incarnation != a.handle.incarnation:
				a.refuseClaim(other)
			case !holds:
				a.recordRun()
			case answered || errors.Is(err, peer.ErrRefused):
				a.evict(other)
			default:
				a.waitingFor = other.PeerAddress
				a.retryClaim()
			}
		})
	})
}

func (a *actor) refuseClaim(other registry.Member) {
	var err error = &registry.NodeInUseError{Holder: other}
	if other.Disk == a.Disk {
		err = fmt.Errorf("a broker runs on a copy of the data folder %s, or on its original; keep both folders, since the running one may have newer records: %w", a.Dir, err)
	}
	a.handle.fail(err)
}

// evict frees the node ID from a process that has ended.
func (a *actor) evict(ended registry.Member) {
	a.Registry.Evict(ended.Incarnation, stage.Callback(a.ctx, func(err error) {
		if err != nil {
			a.retryClaim()
			return
		}
		a.recordRun()
	}))
}

func (a *actor) recordRun() {
	var err error
	a.ctx.Go(func() { err = a.RecordRun(a.handle.incarnation) }, func() {
		if err != nil {
			a.SpaceBudget.RequestProbe()
			a.Logger.Error("cannot write to the data folder, and will try again", "error", err)
			a.retryClaim()
			return
		}
		a.mayClaim, a.waitingFor = true, ""
		a.announce()
	})
}

func (a *actor) retryClaim() {
	a.ctx.After(claimRetry, func() {
		a.preparing = false
		a.announce()
	})
}
