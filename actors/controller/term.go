package controller

import (
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/actors/controller/policy"
	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/peer"
	"github.com/troupe-mq/troupe/messages/registry"
)

// FrozenMessage is logged when the registry has lost metadata that brokers have.
const FrozenMessage = "metadata is frozen until 'troupe cluster restore' is run; brokers that are serving go on"

type phase uint8

const (
	// loading reads the log and the members from the registry.
	loading phase = iota
	// probing waits for the brokers' first pongs.
	probing
	// active decides, commits and propagates.
	active
	// halting suspects that the registry has lost history, and reads it again to make sure.
	halting
	// frozen is sure of that, and waits for a restore order.
	frozen
	// restoring refills the registry from the brokers' copies.
	restoring
	ended
)

// halted reports whether the term has stopped pinging and deciding.
func (p phase) halted() bool { return p >= halting }

// term is one period as the controller. It rests on one reading of the log.
type term struct {
	*actor
	phase  phase
	policy *policy.Policy
	self   registry.Member

	// head is the registry's, and nil if it has none. image is what has committed,
	// and nil if the log is missing or broken.
	head    *registry.Head
	image   *metadata.Image
	history history

	// sessions is in order of node, and includes this broker.
	sessions []*brokerSession
	liveness liveness
	ticker   stage.Timer
	lastTick time.Time

	commits  commits
	balancer balancer
	// needLogEnds is true when replicas of offline partitions may have more to tell.
	needLogEnds bool

	// orderAtStart is the restore order that waited when the log was read, if any.
	orderAtStart messages.UUID
}

func newTerm(a *actor) *term {
	t := &term{actor: a, self: *a.state.Self, policy: policy.New(a.Settings, a.ctx.Runtime().Uint64)}
	if order, waiting := a.order(); waiting {
		t.orderAtStart = order.ID
	}
	return t
}

// then makes a reply function that runs f in the actor, unless the term has ended.
func then[T any](t *term, f func(T, error)) func(T, error) {
	ctx := t.ctx
	return func(value T, err error) {
		ctx.Post(func() {
			if t.phase != ended {
				f(value, err)
			}
		})
	}
}

func (t *term) after(d time.Duration, f func()) stage.Timer {
	return t.ctx.After(d, func() {
		if t.phase != ended {
			f()
		}
	})
}

var errNoAnswer = errors.New("the broker gave no answer, or one of the wrong kind")

// call sends a message to a broker, which may be this one.
func call[T peer.Message](t *term, node messages.NodeID, address string, message peer.Message, timeout time.Duration, f func(T, error)) {
	typed := then(t, f)
	reply := func(message peer.Message, err error) {
		answer, ok := message.(T)
		if err == nil && !ok {
			err = errNoAnswer
		}
		typed(answer, err)
	}
	switch {
	case node == t.Node:
		t.Local(message, func(answer peer.Message) { reply(answer, nil) })
	case t.Network == nil || address == "":
		reply(nil, peer.ErrRefused)
	default:
		t.Network.Call(address, message, timeout, reply)
	}
}

func (t *term) load() {
	failed := func(err error) {
		t.Logger.Warn("could not read the metadata log", "error", err)
		t.startOver(5 * retryDelay)
	}
	t.Registry.Read(then(t, func(log registry.MetadataLog, err error) {
		if err != nil {
			failed(err)
			return
		}
		t.Registry.Members(then(t, func(members []registry.Member, err error) {
			if err != nil {
				failed(err)
				return
			}
			t.loaded(log, members)
		}))
	}))
}

func (t *term) loaded(log registry.MetadataLog, members []registry.Member) {
	t.self, t.head = *t.state.Self, log.Head
	if log.Head != nil && log.Head.Restored != nil && log.Head.Restored.ID == t.orderAtStart {
		t.outcome = *log.Head.Restored
	}
	var err error
	switch {
	case log.Head == nil && t.self.ClusterID != "":
		t.halt(fmt.Errorf("the registry has no metadata for cluster %s", t.self.ClusterID))
	case log.Head == nil && slices.ContainsFunc(members, func(m registry.Member) bool { return m.ClusterID != "" }):
		t.Logger.Debug("left the empty registry to the brokers that have data")
		t.stepDown(holdOff)
	case log.Head == nil:
		t.image = metadata.EmptyImage()
		t.history.begin(t.image.Position, 0)
		t.probe(nil)
	case t.self.ClusterID != "" && t.self.ClusterID != log.Head.ClusterID:
		t.stepDown(holdOff)
	default:
		t.image, err = t.history.replay(log)
		switch {
		case errors.Is(err, metadata.ErrNewerFormat):
			t.Logger.Warn("this broker cannot be the controller until it is upgraded", "error", err)
			t.stepDown(holdOff)
		case err != nil:
			t.halt(fmt.Errorf("the registry's metadata log is damaged: %w", err))
		default:
			t.probe(members)
		}
	}
}

// probe starts the pings. The term becomes active when every broker that may be
// running has answered or been given up on.
func (t *term) probe(members []registry.Member) {
	t.phase = probing
	t.openSession(t.Node).awaited = true
	for _, b := range t.image.Brokers {
		s := t.openSession(b.ID)
		s.address, s.awaited = b.PeerAddress, s.awaited || !b.Fenced
	}
	for _, m := range members {
		if m.ClusterID == t.image.ClusterID {
			s := t.openSession(m.Node)
			s.address, s.awaited = m.PeerAddress, true
		}
	}
	t.inheritSilence()
	t.pingAll()
}

// advance does whatever has become possible.
func (t *term) advance() {
	if t.phase == probing && !slices.ContainsFunc(t.sessions, t.awaits) {
		t.phase, t.needLogEnds, t.commits.takeOver = active, true, true
		t.commits.rebalanceAt = t.ctx.Now().Add(t.Settings.LeaderImbalanceCheckInterval)
	}
	if t.phase == active {
		t.checkSuspects()
	}
	if t.phase == active {
		t.decide()
		t.propagate()
		t.requestLogEnds()
	}
	t.considerRestore()
	t.scheduleTick()
}

func (t *term) awaits(s *brokerSession) bool {
	return s.awaited && !s.hasAnswered() && (s.node == t.Node || !t.unreachable(s))
}

// nextHead gives the head that goes with an image.
func (t *term) nextHead(image *metadata.Image) registry.Head {
	head := registry.Head{ClusterID: image.ClusterID, Position: image.Position}
	if t.head != nil {
		head.Secret, head.Copies = t.head.Secret, t.head.Copies
	} else {
		head.Secret = newSecret()
	}
	return head
}

// newSecret does not use the runtime: a secret must not come from a seed, and no decision depends on it.
func newSecret() []byte { return []byte(rand.Text() + rand.Text()) }

// halt stops all writing, because the registry seems to have lost history. Two harmless
// cases look the same: a successor has written and this controller has not yet heard that it
// lost the lock, or the answer to its own write is late. So the term freezes only if a new
// reading shows the same head.
func (t *term) halt(cause error) {
	if t.phase.halted() {
		return
	}
	t.phase = halting
	t.commits.abort()
	suspectedHead := headPosition(t.head)
	t.Registry.Read(then(t, func(log registry.MetadataLog, err error) {
		if err != nil || headPosition(log.Head) != suspectedHead {
			t.startOver(retryDelay)
			return
		}
		t.phase = frozen
		if _, ordered := t.order(); !ordered && !t.restoresUnasked() {
			t.Logger.Error(FrozenMessage, "cause", cause)
		}
	}))
}

// outdatedBy reports whether a change of the registry calls for a new reading.
func (t *term) outdatedBy(before, after registry.State) bool {
	if t.phase == loading || t.commits.writing {
		return false
	}
	was, is := headPosition(before.Head), headPosition(after.Head)
	if t.phase.halted() {
		return is != was && is != headPosition(t.head)
	}
	return is != was && !was.Before(is)
}

func headPosition(head *registry.Head) metadata.Position {
	if head == nil {
		return metadata.Position{}
	}
	return head.Position
}

// unfinished reports whether ending the term now would leave an answer in doubt.
func (t *term) unfinished() bool { return t.commits.writing || len(t.commits.propagating) > 0 }

func (t *term) end() {
	t.phase = ended
	if r := t.commits.deciding; r != nil {
		// The actor has panicked over this request, which must not be tried again.
		r.fail(kerr.UnknownServerError.Code)
	}
	t.commits.abort()
	if t.ticker != nil {
		t.ticker.Stop()
	}
}
