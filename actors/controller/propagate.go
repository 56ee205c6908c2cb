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
	// propagationWait is how long an answer waits for slow brokers to learn of the change.
	propagationWait = time.Second
	// callTimeout is how long a lost push holds up the next one to that broker. A snapshot gets a second more for each megabyte.
	callTimeout = 2 * time.Second

	// A request for log ends that got no usable answer is repeated with a backoff. It starts
	// short, because the replicas are likely to be just opening their logs.
	firstLogEndsDelay   = 5 * time.Millisecond
	longestLogEndsDelay = time.Second
)

// propagation is a committed request whose answer waits until the brokers have the change,
// so that its client can go on to any of them.
type propagation struct {
	request *request
	timer   stage.Timer
}

func (t *term) answerOncePropagated(r *request) {
	t.commits.propagating = append(t.commits.propagating, propagation{r, t.after(propagationWait, r.answer)})
}

// propagate pushes to the brokers that are behind, and sends the answers that waited for that.
func (t *term) propagate() {
	everywhere := t.image.Position
	var snapshot []byte
	for _, s := range t.sessions {
		if !s.hasAnswered() || t.unreachable(s) || !s.position.Before(t.image.Position) {
			continue
		}
		if b := t.image.Broker(s.node); b != nil && !b.Fenced && s.position.Before(everywhere) {
			everywhere = s.position
		}
		if s.pushing {
			continue
		}
		push := &peer.Push{ClusterID: t.image.ClusterID, From: t.self.Incarnation, Deltas: t.history.after(s.position)}
		if push.Deltas == nil {
			if snapshot == nil {
				snapshot = t.image.Encode()
			}
			push.Snapshot = snapshot
		}
		t.push(s, push)
	}
	t.commits.propagating = slices.DeleteFunc(t.commits.propagating, func(w propagation) bool {
		if !w.request.answered && everywhere.Before(w.request.decision.Position) {
			return false
		}
		w.timer.Stop()
		w.request.answer()
		return true
	})
}

func (t *term) push(s *brokerSession, push *peer.Push) {
	s.pushing = true
	incarnation, from := s.pong.Incarnation, s.position
	timeout := callTimeout + time.Duration(len(push.Snapshot)>>20)*time.Second
	call(t, s.node, s.address, push, timeout, func(pushed *peer.Pushed, err error) {
		switch {
		case t.phase != active:
		case s.pong.Incarnation != incarnation:
			s.pushing = false
		case err == nil && pushed.Diverged:
			t.halt(fmt.Errorf("broker %d has metadata at %s, which is not of the registry's history", s.node, describe(pushed.Position)))
		case err == nil && from.Before(pushed.Position):
			s.pushing = false
			t.notePosition(s, pushed.Position)
		default:
			if err == nil {
				s.position = pushed.Position
			}
			t.after(t.tickInterval(), func() { s.pushing = false })
		}
	})
}

// requestLogEnds finds out how far the replicas of offline partitions reach.
func (t *term) requestLogEnds() {
	if !t.needLogEnds {
		return
	}
	t.needLogEnds = false
	for _, q := range t.policy.LogEndQueries(t.image, t.ctx.Now()) {
		s := t.session(q.Node)
		if s == nil || s.requestingLogEnds {
			continue
		}
		s.requestingLogEnds = true
		call(t, s.node, s.address, &peer.AskLogEnds{Partitions: q.Partitions}, 2*callTimeout, func(ends *peer.LogEnds, err error) {
			if err == nil && ends.From.Node == s.node {
				t.policy.RecordLogEnds(q.Partitions, ends)
				t.commits.recover = true
			}
			s.logEndsDelay = backoff.Next(s.logEndsDelay, firstLogEndsDelay, longestLogEndsDelay)
			t.after(s.logEndsDelay, func() { s.requestingLogEnds, t.needLogEnds = false, true })
		})
	}
}
