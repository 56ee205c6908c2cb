package controller

import (
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/controller/admin"
	"github.com/troupe-mq/troupe/actors/controller/policy"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/peer"
	"github.com/troupe-mq/troupe/messages/registry"
)

const (
	// maxQueued requests wait for a draft. More are told to try again.
	maxQueued = 4096
	// maxRemembered is how many admin requests are known by their IDs.
	maxRemembered = 256
	// electionHold is how long an election request waits to hear how far the running replicas reach.
	electionHold = time.Second
)

// commits is the work on its way into the log. A request goes from queued to
// drafted to propagating; one write is under way at a time.
type commits struct {
	queued, drafted []*request
	// deciding is the request that the policy is working on.
	deciding    *request
	propagating []propagation
	writing     bool

	// admins has the admin requests whose IDs are in adminOrder, oldest first.
	admins     map[messages.UUID]*request
	adminOrder []messages.UUID

	// These ask the next draft to take over, to elect for offline partitions, and to move leaders back.
	takeOver, recover bool
	rebalanceAt       time.Time
}

func (c *commits) abort() {
	for _, s := range c.propagating {
		s.request.answer()
	}
	for _, r := range append(c.drafted, c.queued...) {
		r.Abort()
	}
	c.queued, c.drafted, c.propagating = nil, nil, nil
}

// deduplicate reports whether r is another attempt at a known request. If so, r gets that
// request's answer.
func (c *commits) deduplicate(r *request, id messages.UUID) bool {
	if first := c.admins[id]; first != nil {
		first.Abort()
		first.reply, r.reply = r.reply, nil
		if first.answered {
			first.answer()
		}
		return true
	}
	if c.admins == nil {
		c.admins = map[messages.UUID]*request{}
	}
	c.admins[id], c.adminOrder = r, append(c.adminOrder, id)
	if len(c.adminOrder) > maxRemembered {
		delete(c.admins, c.adminOrder[0])
		c.adminOrder = c.adminOrder[1:]
	}
	return false
}

func (t *term) receive(r *request) {
	c := &t.commits
	if t.phase.halted() || len(c.queued) >= maxQueued {
		r.Abort()
		return
	}
	switch message := r.message.(type) {
	case *peer.Hello:
		if t.phase != loading {
			t.handleHello(message)
		}
		r.reply.Send(&peer.Decision{})
		return
	case *peer.AdminRequest:
		if c.deduplicate(r, message.ID) {
			return
		}
	}
	r.arrived = t.ctx.Now()
	c.queued = append(c.queued, r)
}

// due divides the queue into the requests to decide now and those that wait. A forced election is
// refused while a running replica has yet to answer, and mostly that takes only a moment.
func (t *term) due(now time.Time) (due, held []*request) {
	for _, r := range t.commits.queued {
		message, ok := r.message.(*peer.AdminRequest)
		if ok && message.Key == kmsg.ElectLeaders.Int16() && now.Sub(r.arrived) < electionHold && len(t.policy.LogEndQueries(t.image, now)) > 0 {
			held = append(held, r)
		} else {
			due = append(due, r)
		}
	}
	return due, held
}

// decide puts all that is due into one draft, and commits it.
func (t *term) decide() {
	c, now := &t.commits, t.ctx.Now()
	if c.writing || t.resigned.Load() {
		return
	}
	var changes []func(*policy.Draft)
	for _, s := range t.sessions {
		if change := t.registrationChange(s); change != nil {
			changes = append(changes, change)
		}
	}
	rebalance := !now.Before(c.rebalanceAt)
	balance := t.balance(now)
	_, raise := t.higherLevel(t.image.Brokers)
	due, held := t.due(now)
	if len(changes)+len(due) == 0 && !raise && !c.takeOver && !c.recover && !rebalance && balance == nil {
		return
	}

	draft := t.policy.Draft(t.image)
	if c.takeOver {
		draft.TakeOver(t.Node)
	}
	for _, change := range changes {
		change(draft)
	}
	if level, higher := t.higherLevel(draft.Brokers); higher {
		draft.RaiseLevel(level)
	}
	c.drafted, c.queued = due, held
	for _, r := range c.drafted {
		c.deciding = r
		r.decision = decision(draft, r.message)
	}
	c.deciding = nil
	t.recordStoredPositions(draft)
	if c.recover {
		draft.Recover(now)
	}
	if balance != nil {
		balance(draft)
	}
	if rebalance {
		draft.Rebalance()
		c.rebalanceAt = now.Add(t.Settings.LeaderImbalanceCheckInterval)
	}
	c.takeOver, c.recover = false, false
	t.commit(draft)
}

func decision(draft *policy.Draft, message peer.Message) *peer.Decision {
	var d peer.Decision
	switch message := message.(type) {
	case *peer.AdminRequest:
		d.Body, d.Code = handleAdmin(draft, message)
	case *peer.Reports:
		for _, report := range message.Reports {
			d.Codes = append(d.Codes, draft.Report(report))
		}
	case *peer.AskProducerIDs:
		d.FirstID, d.Count = draft.AllocateProducerIDs()
	case *peer.RemovalsDone:
		draft.ConfirmRemovals(message.Removals)
	case *peer.Drain:
		d.Code = draft.Drain(message.From)
	default:
		d.Code = kerr.InvalidRequest.Code
	}
	return &d
}

func handleAdmin(draft *policy.Draft, message *peer.AdminRequest) ([]byte, messages.Code) {
	request := kmsg.RequestForKey(message.Key)
	if request == nil || message.Version < 0 || message.Version > request.MaxVersion() {
		return nil, kerr.UnsupportedVersion.Code
	}
	request.SetVersion(message.Version)
	if request.ReadFrom(message.Body) != nil {
		return nil, kerr.InvalidRequest.Code
	}
	response := admin.Handle(draft, request)
	if response == nil {
		return nil, kerr.UnsupportedVersion.Code
	}
	return response.AppendTo(nil), 0
}

func (t *term) commit(draft *policy.Draft) {
	delta := draft.Delta()
	if delta == nil {
		t.answerDrafted(draft)
		return
	}
	next := apply(t.image, delta)
	commit := registry.Commit{After: t.image.Position, Head: t.nextHead(next), Data: delta.Encode()}
	if t.history.snapshotDue() {
		commit.Data, commit.Snapshot = next.Encode(), true
	}
	t.write(commit, func() {
		t.image, t.needLogEnds = next, true
		t.history.add(delta)
		if commit.Snapshot {
			t.history.tookSnapshot(len(commit.Data))
		}
		for _, s := range t.sessions {
			s.logEndsDelay = 0
		}
		if delta.Controller != nil && t.Network != nil {
			t.Logger.Info("this broker is now the controller", "sequence", next.Position.Sequence)
		}
		t.answerDrafted(draft)
	})
}

// answerDrafted answers the requests of a draft that has committed, or that changed nothing.
func (t *term) answerDrafted(draft *policy.Draft) {
	draft.Log(t.Logger)
	for _, r := range t.commits.drafted {
		r.decision.Position = t.image.Position
		switch r.message.(type) {
		case *peer.AdminRequest, *peer.Drain:
			t.answerOncePropagated(r)
		default:
			r.answer()
		}
	}
	t.commits.drafted = nil
}

// write calls done when the commit is known to be in the log, and ends the term
// if it is known not to be. In between it repeats the commit, which is harmless:
// of several copies, at most one can find the head where it expects.
func (t *term) write(commit registry.Commit, done func()) {
	t.commits.writing = true
	written := func() {
		t.commits.writing, t.head = false, &commit.Head
		done()
	}
	reply := then(t, func(_ struct{}, failure error) {
		if failure == nil {
			written()
			return
		}
		t.Registry.Read(then(t, func(log registry.MetadataLog, err error) {
			switch at := headPosition(log.Head); {
			case err == nil && at == commit.Head.Position:
				written()
			case err == nil && (at != commit.After || errors.Is(failure, registry.ErrNotWritten)):
				t.Logger.Warn("the registry refused a write; the controller starts over", "error", failure)
				t.startOver(retryDelay)
			default:
				t.Logger.Warn("could not write to the registry; trying again", "error", failure)
				t.after(retryDelay, func() { t.write(commit, done) })
			}
		}))
	})
	t.Registry.Append(commit, func(err error) { reply(struct{}{}, err) })
}
