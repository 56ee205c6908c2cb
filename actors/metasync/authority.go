package metasync

import (
	"slices"
	"time"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/peer"
	"github.com/troupe-mq/troupe/messages/registry"
)

// confirmWait is how long a request waits for the registry to show that its sender is the controller.
const confirmWait = time.Second

// authority is whom this broker obeys. That follows from its own registry alone. Knowing the
// peer secret is not enough, because every backup holds it.
type authority struct {
	// controller is the last holder of the lock that the registry showed.
	controller target
	// generation is that of the last head that it showed.
	generation int64
	// unconfirmed has the requests of senders that it has not shown.
	unconfirmed []*peerRequest
}

// noteAuthority takes a state of this cluster's registry.
func (a *actor) noteAuthority(state registry.State) {
	if c := state.Controller; c != nil {
		a.controller = target{known: true, node: c.Node, address: c.PeerAddress, incarnation: c.Incarnation}
	}
	if state.Head != nil {
		a.generation = state.Head.Position.Generation
	}
}

// obeys reports whether a request may be served.
func (a *actor) obeys(message peer.Message) bool {
	switch message := message.(type) {
	case *peer.Ping:
		// Other brokers ping too, and give no orders.
		return message.From.IsZero() || a.trusts(message.From)
	case *peer.Push:
		// A controller of a release from before LossLevel does not say who it is.
		return message.From.IsZero() && a.image.Level < metadata.LossLevel || !message.From.IsZero() && a.trusts(message.From)
	}
	return true
}

// trusts reports whether an incarnation may act as this broker's controller.
//
// While the registry cannot be reached, any registered incarnation may, since a trusted
// controller registered it. Otherwise each change of controller would cut off the brokers
// whose Consul agent is down.
func (a *actor) trusts(sender messages.UUID) bool {
	registered := func(b *metadata.Broker) bool { return b.Incarnation == sender }
	return sender == a.handle.incarnation || sender == a.controller.incarnation ||
		a.state.Err != nil && slices.ContainsFunc(a.image.Brokers, registered)
}

// awaitConfirmation holds a request, because a new controller's first ping may overtake the
// registry's news of it.
func (a *actor) awaitConfirmation(r *peerRequest) {
	if !r.joinQueue(&a.unconfirmed) {
		return
	}
	a.ctx.After(confirmWait, func() {
		if i := slices.Index(a.unconfirmed, r); i >= 0 {
			a.unconfirmed = slices.Delete(a.unconfirmed, i, i+1)
			a.Logger.Warn("ignoring a controller that this broker's registry does not show")
			r.Abort()
		}
	})
}

func (a *actor) serveConfirmed() {
	a.unconfirmed = slices.DeleteFunc(a.unconfirmed, func(r *peerRequest) bool {
		confirmed := a.obeys(r.message)
		if confirmed {
			a.serve(r)
		}
		return confirmed
	})
}

// notePinger learns of a new controller from its ping, while the registry cannot be reached.
func (a *actor) notePinger(ping *peer.Ping) {
	b := a.image.Broker(ping.Controller)
	if a.state.Err != nil && b != nil && b.ID == a.image.Controller && b.PeerAddress == ping.Address {
		a.controller = target{known: true, node: b.ID, address: b.PeerAddress, incarnation: b.Incarnation}
	}
}

// controllerAt gives where to send requests for the controller.
func (a *actor) controllerAt() target {
	if a.state.Err == nil && (a.state.Controller == nil || a.isOtherCluster()) {
		return target{}
	}
	return a.controller
}
