package controller

import (
	"fmt"
	"slices"
	"time"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages/backoff"
	"github.com/troupe-mq/troupe/messages/peer"
)

const (
	// spreadWait is how long an answer waits for slow brokers to learn of the change.
	spreadWait = time.Second
	// A push or a question is one at a time for each broker, so a lost one holds up
	// the next for this long. A snapshot gets a second more for each megabyte.
	callTimeout = 2 * time.Second

	// A question that got no usable answer is repeated ever more slowly. At first
	// the replicas are likely to be just opening their logs.
	firstAskDelay   = 5 * time.Millisecond
	longestAskDelay = time.Second
)

// spreading is a committed request whose answer waits until the brokers act on it,
// so that its client can go on to any of them.
type spreading struct {
	request *request
	timer   stage.Timer
}

func (t *term) answerOnceSpread(r *request) {
	t.commits.spreading = append(t.commits.spreading, spreading{r, t.after(spreadWait, r.answer)})
}

// spread pushes to the brokers that are behind, and sends the answers that waited for that.
func (t *term) spread() {
	everywhere := t.image.Position
	var snapshot []byte
	for _, p := range t.peers {
		if p.incarnation.IsZero() || t.unreachable(p) || !p.position.Before(t.image.Position) {
			continue
		}
		if b := t.image.Broker(p.node); b != nil && !b.Fenced && p.position.Before(everywhere) {
			everywhere = p.position
		}
		if p.pushing {
			continue
		}
		push := &peer.Push{ClusterID: t.image.ClusterID, From: t.self.Incarnation, Deltas: t.history.after(p.position)}
		if push.Deltas == nil {
			if snapshot == nil {
				snapshot = t.image.Encode()
			}
			push.Snapshot = snapshot
		}
		t.push(p, push)
	}
	t.commits.spreading = slices.DeleteFunc(t.commits.spreading, func(s spreading) bool {
		if !s.request.answered && everywhere.Before(s.request.decision.Position) {
			return false
		}
		s.timer.Stop()
		s.request.answer()
		return true
	})
}

func (t *term) push(p *brokerSession, push *peer.Push) {
	p.pushing = true
	incarnation, from := p.incarnation, p.position
	timeout := callTimeout + time.Duration(len(push.Snapshot)>>20)*time.Second
	call(t, p.node, p.address, push, timeout, func(pushed *peer.Pushed, err error) {
		switch {
		case t.phase != active:
		case p.incarnation != incarnation:
			p.pushing = false
		case err == nil && pushed.Diverged:
			t.halt(fmt.Errorf("broker %d has metadata at %s, which is not of the registry's history", p.node, describe(pushed.Position)))
		case err == nil && from.Before(pushed.Position):
			p.pushing = false
			t.notePosition(p, pushed.Position)
		default:
			if err == nil {
				p.position = pushed.Position
			}
			t.after(t.tickInterval(), func() { p.pushing = false })
		}
	})
}

// ask finds out how far the replicas of offline partitions reach.
func (t *term) ask() {
	if !t.asking {
		return
	}
	t.asking = false
	for _, q := range t.policy.Questions(t.image, t.ctx.Now()) {
		p := t.peer(q.Node)
		if p == nil || p.asking {
			continue
		}
		p.asking = true
		call(t, p.node, p.address, &peer.AskLogEnds{Partitions: q.Partitions}, 2*callTimeout, func(ends *peer.LogEnds, err error) {
			if err == nil && ends.From.Node == p.node {
				t.policy.Learn(q.Partitions, ends)
				t.commits.recover = true
			}
			p.askDelay = backoff.Next(p.askDelay, firstAskDelay, longestAskDelay)
			t.after(p.askDelay, func() { p.asking, t.asking = false, true })
		})
	}
}
