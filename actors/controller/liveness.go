package controller

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/troupe-mq/troupe/actors/controller/policy"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/peer"
	"github.com/troupe-mq/troupe/messages/registry"
)

const (
	// isolationGrace is how much longer than the session timeout a broker that
	// reaches nobody waits before it decides whether the fault is its own.
	isolationGrace = time.Second
	// reclaimTime is how long an evicted broker gets to claim its node ID again,
	// which shows that it runs.
	reclaimTime = 500 * time.Millisecond
	// evicting is later than any ping's number.
	evicting = math.MaxUint64
)

// brokerSession is what the controller knows of one broker.
type brokerSession struct {
	node    messages.NodeID
	address string
	// awaited means that the survey waits for this broker.
	awaited bool

	// These come from the latest pong. incarnation is zero before the first.
	incarnation messages.UUID
	level       metadata.FeatureLevel
	failing     bool
	disk        metadata.DiskState
	cramped     bool
	application *peer.Application
	// soughtAt is the number of the last pong for whose application the members were read.
	soughtAt uint64
	// position is where the broker's stored copy stands.
	position metadata.Position
	// stored is the same by its pongs alone. The answer to a push does not say which incarnation gave it.
	stored metadata.Position

	// settled is the number of the ping whose outcome was last taken. Outcomes of
	// older ones are ignored.
	settled uint64
	// gone means that the latest ping proved that the broker is not at its address.
	gone bool
	// silence is how long the controller has been running, and pinging, without an answer.
	silence time.Duration
	// hurried is true once a failed ping has been repeated without waiting for the tick.
	hurried bool
	// suspectedAt is the number of the last ping before the broker seemed down, or 0.
	suspectedAt uint64
	// evictedAt is the number of the last ping before the broker had had its time to
	// return from an eviction. It is evicting until then, and 0 while the broker answers.
	evictedAt uint64
	// fencedAt is what a fenced broker must have stored before it is unfenced.
	fencedAt metadata.Position

	pushing, asking bool
	askDelay        time.Duration
}

// liveness is the evidence that tells a broker's failure from the controller's own isolation.
type liveness struct {
	// pings counts the pings sent to all brokers, and so orders them.
	pings uint64
	// witness is the newest ping that another broker has answered.
	witness uint64
	// members was asked of the registry after ping number membersAt.
	members       []registry.Member
	membersAt     uint64
	askingMembers bool
}

func (t *term) findPeer(node messages.NodeID) (int, bool) {
	return slices.BinarySearchFunc(t.peers, node, func(p *brokerSession, node messages.NodeID) int { return cmp.Compare(p.node, node) })
}

func (t *term) peer(node messages.NodeID) *brokerSession {
	if i, found := t.findPeer(node); found {
		return t.peers[i]
	}
	return nil
}

func (t *term) peerFor(node messages.NodeID) *brokerSession {
	i, found := t.findPeer(node)
	if !found {
		t.peers = slices.Insert(t.peers, i, &brokerSession{node: node, fencedAt: t.image.Position})
	}
	return t.peers[i]
}

func (a *actor) tickInterval() time.Duration {
	return min(max(a.Settings.BrokerSessionTimeout/8, time.Millisecond), 250*time.Millisecond)
}

// listenedSince gives the time since a tick. One that comes very late shows that
// this process was not running, and so was in no state to hear anyone.
func (a *actor) listenedSince(tick time.Time) time.Duration {
	return min(a.ctx.Now().Sub(tick), a.tickInterval()*3/2)
}

// inheritSilence counts the time for which the last controller was silent before this
// term began, so that its pause costs one timeout and not two.
func (t *term) inheritSilence() {
	if m := t.monitor; m != nil {
		if p := t.peer(m.holder.Node); p != nil && p.address == m.holder.PeerAddress {
			p.silence = m.silence
		}
		t.monitor = nil
	}
}

// keepTicking lets a broker with no peers and nothing to wait for sleep.
func (t *term) keepTicking() {
	if t.ticker != nil || t.phase != surveying && t.phase != active {
		return
	}
	if t.phase == active && len(t.peers) == 1 && t.policy.Offline() == 0 && t.peers[0].position == t.image.Position && t.peers[0].disk == metadata.DiskSound {
		return
	}
	t.lastTick = t.ctx.Now()
	t.ticker = t.after(t.tickInterval(), t.tick)
}

func (t *term) tick() {
	t.ticker = nil
	if t.phase == halted {
		return
	}
	elapsed := t.listenedSince(t.lastTick)
	for _, p := range t.peers {
		// Evicting a tick after the timeout lets the others evict an isolated controller first.
		t.evictIfDown(p)
		p.silence += elapsed
	}
	t.peers = slices.DeleteFunc(t.peers, func(p *brokerSession) bool {
		return t.phase == active && !t.commits.writing && p.node != t.Node && t.image.Broker(p.node) == nil && t.unreachable(p)
	})
	t.pingAll()
	if slices.ContainsFunc(t.peers, func(p *brokerSession) bool { return p.suspectedAt != 0 }) {
		t.askMembers()
	}
	t.commits.recover = t.policy.Offline() > 0
}

// evictIfDown frees the node ID of a broker that seems to have died. Whether the broker
// then claims it again tells a controller that reaches nobody whose fault that is.
func (t *term) evictIfDown(p *brokerSession) {
	b := t.image.Broker(p.node)
	if b == nil || p.node == t.Node || p.evictedAt != 0 || !t.unreachable(p) && !p.replaces(b) {
		return
	}
	p.evictedAt = evicting
	finish := func(at uint64) {
		if p.evictedAt == evicting {
			p.evictedAt = at
		}
	}
	reply := then(t, func(_ struct{}, err error) {
		if err != nil {
			finish(0)
			return
		}
		t.after(reclaimTime, func() {
			finish(t.liveness.pings)
			if p.suspectedAt != 0 {
				t.pingAll()
				t.askMembers()
			}
		})
	})
	t.Registry.Evict(b.Incarnation, func(err error) { reply(struct{}{}, err) })
}

// replaces reports whether another process than the registered one has answered.
func (p *brokerSession) replaces(b *metadata.Broker) bool {
	return !p.incarnation.IsZero() && p.incarnation != b.Incarnation
}

func (t *term) pingAll() {
	for _, p := range t.peers {
		t.ping(p)
	}
}

func (t *term) sendPing(node messages.NodeID, address string, f func(number uint64, pong *peer.Pong, err error)) {
	t.liveness.pings++
	number := t.liveness.pings
	ping := &peer.Ping{ClusterID: t.image.ClusterID, Controller: t.Node, Address: t.self.PeerAddress, From: t.self.Incarnation}
	call(t, node, address, ping, t.Settings.BrokerSessionTimeout, func(pong *peer.Pong, err error) {
		if err == nil && (pong.Node != node || pong.ClusterID != "" && pong.ClusterID != t.image.ClusterID) {
			err = fmt.Errorf("%w: another broker has its address", peer.ErrRefused)
		}
		if t.phase != halted {
			f(number, pong, err)
		}
	})
}

func (t *term) ping(p *brokerSession) {
	t.sendPing(p.node, p.address, func(number uint64, pong *peer.Pong, err error) {
		switch {
		case number <= p.settled:
		case err == nil:
			t.heard(p, number, pong)
		case errors.Is(err, peer.ErrRefused):
			p.settled, p.gone, p.application = number, true, nil
		case !p.hurried:
			// A broken connection proves nothing, but the next attempt may.
			p.hurried = true
			t.ping(p)
		}
	})
}

// probe answers a Hello. That may be old, so nothing changes unless the address
// answers and asks to be registered.
func (t *term) probe(hello *peer.Hello) {
	t.sendPing(hello.Node, hello.Address, func(number uint64, pong *peer.Pong, err error) {
		if err != nil || pong.Application == nil {
			return
		}
		if p := t.peerFor(hello.Node); number > p.settled || p.gone && p.address != hello.Address {
			p.address = hello.Address
			t.heard(p, number, pong)
			p.settled = t.liveness.pings
		}
	})
}

func (t *term) heard(p *brokerSession, number uint64, pong *peer.Pong) {
	if p.node != t.Node {
		t.liveness.witness = max(t.liveness.witness, number)
	}
	if p.incarnation != pong.Incarnation {
		// Whatever is still on its way may come from the process before this one.
		p.incarnation, p.position, number = pong.Incarnation, pong.Position, t.liveness.pings
	}
	p.settled, p.gone, p.silence, p.hurried = number, false, 0, false
	if b := t.image.Broker(p.node); b != nil && !p.replaces(b) {
		p.evictedAt = 0
	}
	p.failing, p.disk, p.cramped, p.application = pong.Failing, pong.DiskState, pong.LowSpace, pong.Application
	p.level, p.stored = pong.Level, pong.Position
	t.notePosition(p, pong.Position)
}

func (t *term) notePosition(p *brokerSession, at metadata.Position) {
	if t.history.excludes(at) {
		t.halt(fmt.Errorf("broker %d has metadata at %s, which the registry's log, at %s, lacks", p.node, describe(at), describe(t.image.Position)))
	} else if p.position.Before(at) {
		p.position = at
	}
}

func (t *term) unreachable(p *brokerSession) bool {
	return p.gone || p.silence >= t.Settings.BrokerSessionTimeout
}

// down reports whether the registered incarnation cannot do a broker's work.
func (t *term) down(p *brokerSession, b *metadata.Broker) bool {
	return t.unreachable(p) || p.failing || p.replaces(b)
}

// suspect gathers evidence on unfenced brokers that seem down, and gives up the
// lock if it shows that the fault is here.
func (t *term) suspect() {
	fresh := false
	for _, p := range t.peers {
		b := t.image.Broker(p.node)
		switch {
		case b == nil || b.Fenced || !t.down(p, b):
			p.suspectedAt = 0
		case p.suspectedAt == 0:
			p.suspectedAt, fresh = t.liveness.pings, true
		case p.node != t.Node && !t.confirmed(p, b) && p.evictedAt != 0 && t.membersAreFresh(p) && p.silence >= t.Settings.BrokerSessionTimeout+isolationGrace:
			t.Logger.Warn("this broker gives up the controller lock: it reaches no other broker, though the registry shows one healthy",
				"broker", p.node, "address", p.address)
			// The broker that this one evicted may be standing aside too, and must return first.
			t.stepAsideFor(2 * standAside)
			return
		}
	}
	if fresh {
		t.pingAll()
		t.askMembers()
	}
}

func (t *term) askMembers() {
	l := &t.liveness
	if l.askingMembers {
		return
	}
	l.askingMembers = true
	at := l.pings
	t.Registry.Members(then(t, func(members []registry.Member, err error) {
		l.askingMembers = false
		if err == nil {
			l.members, l.membersAt = members, at
		}
	}))
}

// membersAreFresh reports whether the members were read after the suspicion arose,
// and after an evicted broker has had its time to return.
func (t *term) membersAreFresh(p *brokerSession) bool {
	return t.liveness.membersAt > max(p.suspectedAt, p.evictedAt)
}

// confirmed reports whether, since the suspicion arose, the controller has reached
// some broker, or the registry too has been seen to lack this one.
func (t *term) confirmed(p *brokerSession, b *metadata.Broker) bool {
	l := &t.liveness
	return p.suspectedAt != 0 && (l.witness > p.suspectedAt || t.membersAreFresh(p) &&
		!slices.ContainsFunc(l.members, func(m registry.Member) bool { return m.Incarnation == b.Incarnation }))
}

// verdict gives the change that a broker's registration needs, or nil.
func (t *term) verdict(p *brokerSession) func(*policy.Draft) {
	b := t.image.Broker(p.node)
	switch {
	case p.application != nil && !t.unreachable(p) && (b == nil || b.Incarnation != p.incarnation) && t.admits(p):
		return func(d *policy.Draft) { t.register(d, p) }
	case b == nil:
	case !b.Fenced && t.confirmed(p, b):
		return func(d *policy.Draft) {
			d.Fence(p.node)
			p.fencedAt = t.image.Position
			p.fencedAt.Sequence++
		}
	case b.Fenced && p.incarnation == b.Incarnation && !t.down(p, b) && !p.position.Before(p.fencedAt):
		return func(d *policy.Draft) { d.Unfence(p.node) }
	case p.incarnation == b.Incarnation && p.disk != b.DiskState:
		return func(d *policy.Draft) { d.SetDiskState(p.node, p.disk) }
	case p.incarnation == b.Incarnation && p.cramped != b.LowSpace:
		return func(d *policy.Draft) { d.SetCramped(p.node, p.cramped) }
	}
	return nil
}

func (t *term) register(d *policy.Draft, p *brokerSession) {
	application := *p.application
	p.application, p.suspectedAt = nil, 0
	// The applicant holds the node ID, so a broker on another disk has lost it.
	if b := d.Broker(p.node); b != nil && b.Disk != application.Disk {
		d.Fence(p.node)
	}
	if code := d.Register(p.node, p.incarnation, application); code != 0 {
		t.Logger.Warn("refused to register a broker", "broker", p.node, "reason", messages.CodeName(code),
			"supports_feature_level", application.Level.OrFirst(), "feature_level", t.image.Level.OrFirst())
		return
	}
	d.SetDiskState(p.node, p.disk)
	d.SetCramped(p.node, p.cramped)
}
