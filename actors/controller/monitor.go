package controller

import (
	"errors"
	"slices"
	"time"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/peer"
	"github.com/troupe-mq/troupe/messages/registry"
)

// monitor pings the holder of the controller lock, and evicts it when it is down. The
// registry alone would take up to 20 s to free the lock. An eviction is always safe,
// because each write checks the lock, so these rules are only against needless changes
// of controller. A broker evicts the holder
//
//   - when a majority of the members find it down;
//   - on its own, when the holder's port refuses or answers as another process;
//   - on its own and later, when no member disagrees and the holder has stopped writing.
//
// After an eviction a broker does not act on its own again until that holder has
// answered it. So two brokers that cannot reach each other do not take turns.
type monitor struct {
	*actor
	holder   registry.Member
	lastTick time.Time

	// gone means that the holder has proved not to be at its address.
	gone bool
	// silence is the time since the holder last answered, and withoutRegistry the time
	// since it last answered that it can use the registry.
	silence, withoutRegistry time.Duration
	// answered is true once the holder has answered. It turns false if the holder goes on
	// writing after it has fallen silent, since then only this broker's link to it is broken.
	answered bool
	// poll is nil while the holder seems well.
	poll *poll
}

// poll is the other members' opinions during one suspicion.
type poll struct {
	began time.Time
	// voters is the members other than this broker, and nil until the registry has listed them.
	voters []registry.Member
	// down has each voter's latest answer.
	down map[messages.NodeID]bool
	// busy is true while a call on the registry is under way.
	busy bool
}

// updateMonitor follows the lock. The monitor outlasts a holder's eviction, because the
// next term needs to know for how long that broker has been silent.
func (a *actor) updateMonitor(before registry.State) {
	m, holder := a.monitor, a.state.Controller
	switch {
	case a.state.Err != nil || a.Network == nil:
		a.monitor = nil
	case holder == nil || a.holdsLock() || !a.isMember():
	case m == nil || m.holder.Incarnation != holder.Incarnation:
		a.monitor = &monitor{actor: a, holder: *holder, lastTick: a.ctx.Now()}
		a.monitor.tick()
	case headPosition(before.Head) != headPosition(a.state.Head) && m.withoutRegistry >= a.Settings.BrokerSessionTimeout/2:
		m.answered = false
	}
}

// post runs f in the actor, unless the monitor has been replaced.
func (m *monitor) post(f func()) {
	m.ctx.Post(func() {
		if m.monitor == m {
			f()
		}
	})
}

func (m *monitor) tick() {
	if m.monitor != m {
		return
	}
	elapsed := m.listenedSince(m.lastTick)
	m.silence, m.withoutRegistry, m.lastTick = m.silence+elapsed, m.withoutRegistry+elapsed, m.ctx.Now()
	m.ctx.After(m.tickInterval(), m.tick)
	ping := &peer.Ping{Controller: messages.NoNode}
	m.Network.Call(m.holder.PeerAddress, ping, m.Settings.BrokerSessionTimeout, func(answer peer.Message, err error) {
		m.post(func() { m.pinged(answer, err) })
	})
	m.askVoters()
}

func (m *monitor) pinged(answer peer.Message, err error) {
	switch pong, ok := answer.(*peer.Pong); {
	case ok && pong.Incarnation == m.holder.Incarnation:
		m.gone, m.silence, m.answered = false, 0, true
		delete(m.evicted, m.holder.Node)
		if !pong.NoRegistry {
			m.withoutRegistry, m.poll = 0, nil
		}
	case !m.gone && (ok || errors.Is(err, peer.ErrRefused)):
		m.gone = true
		m.askVoters()
	}
}

// down gives a holder without the registry twice the timeout, since after an outage
// of the registry it may be the last to notice the end.
func (m *monitor) down() bool {
	timeout := m.Settings.BrokerSessionTimeout
	return m.gone || m.silence >= timeout || m.withoutRegistry >= 2*timeout
}

// suspect reports whether the holder is down and still has the lock.
func (m *monitor) suspect() bool {
	c := m.state.Controller
	return m.down() && m.isMember() && c != nil && c.Incarnation == m.holder.Incarnation
}

func (m *monitor) askVoters() {
	if !m.suspect() {
		m.poll = nil
		return
	}
	if m.poll == nil {
		m.poll = &poll{began: m.ctx.Now(), down: map[messages.NodeID]bool{}}
	}
	p := m.poll
	m.considerEviction()
	if p.busy {
		return
	}
	if p.voters == nil {
		m.listVoters(p)
		return
	}
	for _, voter := range p.voters {
		if voter.Node == m.holder.Node {
			continue
		}
		ask := &peer.AskVote{Holder: m.holder.Incarnation}
		m.Network.Call(voter.PeerAddress, ask, m.Settings.BrokerSessionTimeout, func(answer peer.Message, _ error) {
			m.post(func() {
				delete(p.down, voter.Node)
				if vote, ok := answer.(*peer.Vote); ok {
					p.down[voter.Node] = vote.Down
				}
				m.considerEviction()
			})
		})
	}
}

func (m *monitor) listVoters(p *poll) {
	p.busy = true
	m.Registry.Members(func(members []registry.Member, err error) {
		m.post(func() {
			p.busy = false
			if err != nil {
				return
			}
			// The holder always counts, so that no broker is a majority by itself.
			others := slices.DeleteFunc(slices.Clone(members), func(o registry.Member) bool { return o.Node == m.Node || o.Node == m.holder.Node })
			p.voters = append(others, m.holder)
			m.askVoters()
		})
	})
}

// evictionReason says why the holder should be evicted now, or is empty if it should not.
func (m *monitor) evictionReason(p *poll) string {
	agreed := 0
	for _, down := range p.down {
		if down {
			agreed++
		}
	}
	switch {
	case p.voters != nil && 2*(agreed+1) > len(p.voters)+1:
		return "most brokers find it down"
	case m.evicted[m.holder.Node] == m.holder.Incarnation:
	case m.gone:
		return "its process has gone"
	case p.voters != nil && m.answered && agreed == len(p.down) && m.ctx.Now().Sub(p.began) >= isolationGrace:
		return "it is down, and no other broker says otherwise"
	}
	return ""
}

func (m *monitor) considerEviction() {
	p := m.poll
	if p == nil || p.busy || !m.suspect() {
		return
	}
	why := m.evictionReason(p)
	if why == "" {
		return
	}
	p.busy = true
	m.Registry.Evict(m.holder.Incarnation, func(err error) {
		m.ctx.Post(func() {
			if err != nil {
				m.Logger.Debug("could not take the lock from the controller", "error", err)
				p.busy = false
				return
			}
			m.Logger.Warn("took the lock from the controller", "broker", m.holder.Node, "why", why, "answers_pings", !m.gone && m.silence < m.Settings.BrokerSessionTimeout)
			m.evicted[m.holder.Node], m.poll = m.holder.Incarnation, nil
		})
	})
}
