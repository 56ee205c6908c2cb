// Package sim runs whole clusters of production brokers, with a simulated disk,
// network, clock, registry and clients, under faults drawn from a seed. Only one
// thing runs at a time, so a seed always gives the same run.
//
// A run has three parts. Clients work while faults are injected. Then the faults heal,
// and the cluster must converge and serve an auditor that reads everything back.
// Last, the brokers stop, and their disks and the clients' history are checked.
//
// This package is the broker's own and may change in any release.
package sim

import (
	"fmt"
	"io"
	"runtime/debug"
	"strings"
	"time"

	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/testkit/history"
	"github.com/troupe-mq/troupe/testkit/internal/sched"
	"github.com/troupe-mq/troupe/testkit/sim/internal/simnet"
	"github.com/troupe-mq/troupe/testkit/sim/internal/simregistry"
	"github.com/troupe-mq/troupe/testkit/sim/internal/trace"
	"github.com/troupe-mq/troupe/testkit/sim/internal/workload"
)

const (
	// recoveryTimeout is how long a cluster without faults may take to reach any goal.
	recoveryTimeout = time.Minute
	// maxSteps ends a run that is in a livelock. A normal run takes a hundredth of it.
	maxSteps = 5_000_000
)

// Options says what a run prints, which has no effect on what happens, and may add to its faults.
type Options struct {
	// Fault, if not empty, adds the kinds of fault whose name contains it to those that the seed draws.
	Fault string
	// Timeline, if not nil, gets a line for each fault, each change of metadata,
	// each line that a broker logs, and each outcome that a client sees.
	Timeline io.Writer
	// Verbose adds every request and answer.
	Verbose bool
}

// Counter names something that runs count.
type Counter = trace.Counter

// Result is the outcome of one seed.
type Result struct {
	Seed uint64
	// Fault is that of the options.
	Fault string
	// Err says what went wrong, or is nil.
	Err error
	// Hash covers every step that the scheduler took and every frame delivered.
	Hash      uint64
	Simulated time.Duration
	// Counts says how often each fault was injected and each rare path was taken.
	Counts map[Counter]int
}

// world is one run.
type world struct {
	*trace.Trace
	plan     plan
	process  *sched.Process
	net      *simnet.Net
	registry *simregistry.Registry
	history  *history.History
	workload *workload.Workload
	brokers  []*broker // broker i+1 is at index i

	// image is the metadata as the registry has it.
	image *metadata.Image
	// faults holds every fault that has started, and healing tells them to end.
	faults  []*fault
	healing bool
	// interceptors wait for a write to the registry. The first that matches a write chooses its fault.
	interceptors []interceptor
	// sentKinds lists the kinds of message that have been sent so far.
	sentKinds []messageKind
	// registryLostData says that the registry has lost metadata and is not yet restored.
	registryLostData bool
	// decommissionTarget is the one broker that faults decommission. keepingDead says that stayDead is running.
	decommissionTarget *broker
	keepingDead        bool
	// lastMoveEnded is when the balancer last finished a move.
	lastMoveEnded time.Duration
	// mayNeedOperator says that a data loss has exceeded the guarantees, so a partition may need a forced
	// election.
	mayNeedOperator bool
	spareHostInUse  bool
}

// Run simulates one seed.
func Run(seed uint64, options Options) Result {
	loop := sched.New(seed)
	w := &world{
		Trace:    &trace.Trace{Loop: loop, Timeline: options.Timeline, Verbose: options.Verbose && options.Timeline != nil, Counts: map[Counter]int{}},
		plan:     drawPlan(loop, options.Fault),
		process:  loop.NewProcess(),
		registry: simregistry.New(loop),
		history:  history.New(),
		image:    metadata.EmptyImage(),
	}
	w.net = simnet.New(loop, w.plan.Brokers+1, w.plan.latency)
	w.net.OnSend = w.onSend
	w.registry.OnAppend, w.registry.OnCommit = w.onAppend, w.onCommit
	w.run()
	result := Result{Seed: seed, Fault: options.Fault, Err: w.Err, Hash: loop.Hash(), Simulated: loop.Elapsed(), Counts: w.Counts}

	// Closing the loop runs the deferred calls of unfinished faults, which must not appear on the timeline.
	w.Timeline = nil
	loop.Close()
	for _, b := range w.brokers {
		b.exit(false)
	}
	return result
}

func (w *world) run() {
	defer func() {
		if reason := recover(); reason != nil {
			w.Fail("a panic outside any actor: %v\n%s", reason, debug.Stack())
		}
	}()
	phases := w.process.Start(w.runPhases)
	for steps := 0; w.Err == nil && !phases.Done(); steps++ {
		w.Loop.Step(time.Hour)
		if steps == maxSteps {
			w.Fail("the run is in a livelock: it took %d steps", maxSteps)
		}
		if steps%64 == 0 && w.history.Failed() {
			w.Fail("%w", w.history.Found().Err())
		}
	}
}

// runPhases takes a run through the three parts that the package comment describes.
func (w *world) runPhases(r *sched.Routine) {
	w.plan.describe(w.Trace)
	for id := range w.plan.Brokers {
		b := w.newBroker(id + 1)
		if w.plan.upgrades {
			b.level = metadata.FirstLevel
		}
		if w.plan.lastJoinsLate && b.id == w.plan.Brokers {
			w.joinLate(b)
		}
		w.process.AfterFunc(w.Loop.Between(time.Millisecond, 200*time.Millisecond), b.start)
	}
	w.workload = workload.Start(w.plan.Plan, w.Trace, w.net, w.history, func() *metadata.Image { return w.image })
	w.waitUntil(r, "start", func() string {
		if !w.workload.Started() && !w.plan.earlyFaults {
			return "the topics are not made"
		}
		return ""
	})
	if w.plan.upgrades {
		w.upgrade(r)
	}
	w.injectFaults(r)
	w.heal(r)
	w.waitUntil(r, "serve its clients", w.busyClients)
	w.waitUntil(r, "settle", func() string { return w.unhealthy(r) })
	w.history.Healed()
	w.workload.Audit()
	w.waitUntil(r, "serve the auditor", w.busyClients)
	w.inspect(r)

	report := w.history.Check()
	if err := report.Err(); err != nil {
		w.Fail("%w", err)
	}
	w.Counts[Counter{Group: "clients", Name: "records acknowledged"}] = report.Acknowledged
	w.Counts[Counter{Group: "clients", Name: "records polled"}] = report.Polled
	if report.Excused > 0 {
		w.Count("clients", "runs that lost what their settings did not promise to keep")
	}
}

// waitUntil polls obstacle until it returns "", and fails the run after recoveryTimeout.
func (w *world) waitUntil(r *sched.Routine, goal string, obstacle func() string) {
	began, pause := w.Loop.Elapsed(), 10*time.Millisecond
	for found := obstacle(); found != ""; found = obstacle() {
		if w.stalledFor(began) > recoveryTimeout {
			w.Fail("with no fault, the cluster did not %s in %v: %s", goal, recoveryTimeout, found)
		}
		r.Sleep(pause)
		pause = min(2*pause, 250*time.Millisecond)
	}
}

func (w *world) busyClients() string {
	if busy := w.workload.Busy(); len(busy) > 0 {
		return fmt.Sprintf("%s cannot finish. %s", strings.Join(busy, ", "), w.notConverged())
	}
	return ""
}
