package broker

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/health"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/peer"
	"github.com/troupe-mq/troupe/messages/stats"
)

const (
	// controllerTimeout is how long the controller has to decide an empty request.
	controllerTimeout = 3 * time.Second
	// A change that was committed during a check gets viewWaits times viewWait to arrive here.
	viewWait  = 25 * time.Millisecond
	viewWaits = 40
)

// Health tests the cluster: each live broker says whether it could act as the
// controller, and the controller decides a request. Unless fresh is set, the brokers
// may repeat what they found a moment ago. It is for a broker that is ready, does not
// block, and calls reply once, on any goroutine, within about five seconds.
func (n *Broker) Health(fresh bool, reply func(health.Report)) {
	view := n.View()
	asked := slices.DeleteFunc(slices.Clone(view.Brokers), func(b *metadata.Broker) bool { return b.Fenced && b.ID != view.Self })
	var (
		mu       sync.Mutex
		pending  = len(asked) + 1
		evidence = health.Evidence{Broker: view.Self, Answers: make(map[messages.NodeID]health.Answer)}
	)
	note := func(add func()) {
		mu.Lock()
		add()
		pending--
		complete := pending == 0
		mu.Unlock()
		if complete {
			// The last answer may come on an actor's goroutine, and judging visits every partition.
			n.config.Runtime.Go(func() { n.judge(evidence, view.Controller, viewWaits, reply) })
		}
	}
	ask := &stats.Request{CheckRegistry: true, Fresh: fresh, Topics: []messages.UUID{{}}} // No topic has this ID.
	for _, b := range asked {
		n.StatusOf(b.ID, ask, func(status *stats.Broker, err error) {
			note(func() { evidence.Answers[b.ID] = health.Answer{Status: status, Err: err} })
		})
	}
	n.testController(view, func(err error) { note(func() { evidence.ControllerErr = err }) })
}

func (n *Broker) judge(evidence health.Evidence, tested messages.NodeID, waits int, reply func(health.Report)) {
	view := n.View()
	evidence.Image, evidence.Decommissioned = view.Image, view.Settings.Balancer.Decommissioned
	if view.Controller != tested {
		evidence.ControllerErr = errors.New("the controller changed during the check")
	}
	report := health.Judge(evidence)
	if waits > 0 && slices.ContainsFunc(report.Problems, func(p health.Problem) bool { return p.Kind == health.StaleView }) {
		n.config.Runtime.AfterFunc(viewWait, func() { n.judge(evidence, tested, waits-1, reply) })
		return
	}
	reply(report)
}

// testController sends the controller an empty batch of reports. Only one that has
// loaded the log, has not halted and is not stuck in a write decides it. Every release
// understands that request, and it changes nothing.
func (n *Broker) testController(view *metadata.View, reply func(error)) {
	id, request := view.Controller, &peer.Reports{}
	finish := within(n, controllerTimeout, fmt.Errorf("broker %d decided nothing within %v", id, controllerTimeout), reply)
	answered := func(answer peer.Message, err error) {
		if decision, _ := answer.(*peer.Decision); err == nil && (decision == nil || decision.Code != 0) {
			err = fmt.Errorf("broker %d has halted, or is no longer the controller", id)
		}
		finish(err)
	}
	switch b := view.Broker(id); {
	case id == view.Self:
		<-n.started
		n.metadata.ServePeer(request, func(answer peer.Message) { answered(answer, nil) })
	case b == nil || n.config.Network == nil:
		finish(errors.New("no registered broker is the controller"))
	default:
		n.config.Network.Call(b.PeerAddress, request, controllerTimeout, answered)
	}
}

// unusableReplicas gives those that the metadata counts as in sync here, though their
// logs are damaged or not open.
func (n *Broker) unusableReplicas() (unusable []messages.PartitionID) {
	view := n.View()
	if view == nil {
		return nil
	}
	for _, t := range view.Topics {
		for i, p := range t.Partitions {
			if !slices.Contains(p.ISR, view.Self) {
				continue
			}
			id := messages.PartitionID{Topic: t.ID, Index: int32(i)}
			if h := n.routes.replicas.get(id); h == nil || h.Status().Role == stats.RoleOffline {
				unusable = append(unusable, id)
			}
		}
	}
	return unusable
}
