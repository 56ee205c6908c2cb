package metasync

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/peer"
	"github.com/troupe-mq/troupe/messages/registry"
)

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
	ctx := a.ctx
	a.Registry.Members(func(members []registry.Member, err error) {
		ctx.Post(func() {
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
	ctx := a.ctx
	a.Network.Call(other.PeerAddress, &peer.Ping{Controller: messages.NoNode}, probeTimeout, func(answer peer.Message, err error) {
		ctx.Post(func() {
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
	ctx := a.ctx
	a.Registry.Evict(ended.Incarnation, func(err error) {
		if err != nil {
			ctx.Post(a.retryClaim)
			return
		}
		ctx.Post(a.recordRun)
	})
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
