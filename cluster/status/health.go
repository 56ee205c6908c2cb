package status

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
	// A change that was committed during a check may not have arrived here yet, so the
	// answers are evaluated again every viewWait, up to viewWaits times.
	viewWait  = 25 * time.Millisecond
	viewWaits = 40
)

// Health tests the cluster: each live broker says whether it could act as the
// controller, and the controller decides a request. Unless fresh is set, the brokers
// may repeat what they found a moment ago. The broker must be ready. The reply comes
// within about five seconds.
func (r *Reporter) Health(fresh bool, reply func(health.Report)) {
	view := r.sources.Partitions.View()
	asked := slices.DeleteFunc(slices.Clone(view.Brokers), func(b *metadata.Broker) bool { return b.Fenced && b.ID != view.Self })
	var (
		mu       sync.Mutex
		pending  = len(asked) + 1
		observed = health.Observations{Broker: view.Self, Answers: make(map[messages.NodeID]health.Answer)}
	)
	record := func(add func()) {
		mu.Lock()
		add()
		pending--
		complete := pending == 0
		mu.Unlock()
		if complete {
			// The last answer may come on an actor's goroutine, and evaluating visits every partition.
			r.runtime.Go(func() { r.evaluate(observed, view.Controller, viewWaits, reply) })
		}
	}
	ask := &stats.Request{CheckRegistry: true, Fresh: fresh, Topics: []messages.UUID{{}}} // No topic has this ID.
	for _, b := range asked {
		r.StatusOf(b.ID, ask, func(status *stats.Broker, err error) {
			record(func() { observed.Answers[b.ID] = health.Answer{Status: status, Err: err} })
		})
	}
	r.testController(view, func(err error) { record(func() { observed.ControllerErr = err }) })
}

func (r *Reporter) evaluate(observed health.Observations, tested messages.NodeID, waits int, reply func(health.Report)) {
	view := r.sources.Partitions.View()
	observed.Image, observed.Decommissioned = view.Image, view.Settings.Balancer.Decommissioned
	if view.Controller != tested {
		observed.ControllerErr = errors.New("the controller changed during the check")
	}
	report := health.Evaluate(observed)
	if waits > 0 && slices.ContainsFunc(report.Problems, func(p health.Problem) bool { return p.Kind == health.StaleView }) {
		r.runtime.AfterFunc(viewWait, func() { r.evaluate(observed, tested, waits-1, reply) })
		return
	}
	reply(report)
}

// testController sends the controller an empty batch of reports. Only one that has
// loaded the log, has not halted and is not stuck in a write decides it. Every release
// understands that request, and it changes nothing.
func (r *Reporter) testController(view *metadata.View, reply func(error)) {
	id, request := view.Controller, &peer.Reports{}
	finish := withTimeout(r.runtime, controllerTimeout, fmt.Errorf("broker %d decided nothing within %v", id, controllerTimeout), reply)
	answered := func(answer peer.Message, err error) {
		if decision, _ := answer.(*peer.Decision); err == nil && (decision == nil || decision.Code != 0) {
			err = fmt.Errorf("broker %d has halted, or is no longer the controller", id)
		}
		finish(err)
	}
	switch b := view.Broker(id); {
	case id == view.Self:
		r.sources.Local(request, func(answer peer.Message) { answered(answer, nil) })
	case b == nil || r.sources.Network == nil:
		finish(errors.New("no registered broker is the controller"))
	default:
		r.sources.Network.Call(b.PeerAddress, request, controllerTimeout, answered)
	}
}
