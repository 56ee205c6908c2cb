package sim

import (
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/troupe-mq/troupe/actors/stage"
	node "github.com/troupe-mq/troupe/cluster/broker"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/registry"
	"github.com/troupe-mq/troupe/storage/datadir"
	"github.com/troupe-mq/troupe/storage/vfs"
	"github.com/troupe-mq/troupe/testkit/internal/sched"
	"github.com/troupe-mq/troupe/testkit/sim/internal/simnet"
	"github.com/troupe-mq/troupe/testkit/sim/internal/simregistry"
	"github.com/troupe-mq/troupe/testkit/simdisk"
)

const (
	dataDir      = "/data"
	listenerName = "PLAINTEXT"
)

// broker is a machine, with its disk and clock.
type broker struct {
	*world
	id messages.NodeID
	// host is the node ID, except for a copy on the spare host, which may also have a registry of its own.
	host     simnet.Host
	registry *simregistry.Registry
	name     string
	disk     *simdisk.Disk
	skew     time.Duration
	// level is the highest feature level that its release supports.
	level metadata.FeatureLevel
	// proc is the running process, or nil.
	proc   *brokerProcess
	starts int
	// keptDown counts the faults that keep the process from starting.
	keptDown int
	// diskFaults counts the faults that make the disk fail.
	diskFaults int
	loss       *loss
	// tampered says that an operator has changed its files, so it may have folders that the controller does not
	// know of.
	tampered bool
	// damagedPaths has the files that an operator deleted or damaged, and each folder that lost its .topic file
	// that way.
	damagedPaths []string
	// batchesAtStart has, by folder, the batches that the broker found at a start and must not destroy.
	batchesAtStart map[string][]batchID
	// interrupted says that a fault may have stopped a truncation half way, which the next start then finishes.
	interrupted bool
}

// brokerProcess is one run of a broker's process.
type brokerProcess struct {
	*broker
	*sched.Process
	node    *node.Broker
	dir     *datadir.Dir
	link    *simregistry.Client
	ready   bool
	leaving bool
	// diskFailed says that the process has run on a faulty disk, so a fatal error is no bug.
	diskFailed bool
	// downUntil is when the last actor that was made to panic has surely restarted.
	downUntil time.Duration
	conns     []*serverConn
	// calls counts the peer requests not yet answered, and buffers the fetched
	// buffers not yet released.
	calls, buffers int
}

func (w *world) newBroker(id messages.NodeID) *broker {
	b := &broker{
		world: w, id: id, host: id, registry: w.registry, name: fmt.Sprint("broker ", id), level: metadata.SupportedLevel,
		disk: simdisk.New(w.Loop.Rand.Uint64()), batchesAtStart: map[string][]batchID{},
	}
	w.brokers = append(w.brokers, b)
	return b
}

func (w *world) broker(id messages.NodeID) *broker { return w.brokers[id-1] }

func (b *broker) isCopy() bool { return b.host != b.id }

// start runs the broker's process, unless it runs already or a fault keeps it down.
func (b *broker) start() {
	if b.proc != nil || b.keptDown > 0 {
		return
	}
	b.Note(b.name, "starts")
	b.starts++
	if !b.isCopy() {
		b.recordBatchesAtStart()
	}
	proc := &brokerProcess{broker: b, Process: b.Loop.NewProcess(), diskFailed: b.diskFaults > 0}
	proc.Skew = b.skew
	proc.WorkDelay = func() time.Duration { return b.Loop.Between(b.plan.diskLatency/64, b.plan.diskLatency) }
	if b.plan.stalls > 0 {
		proc.ActorDelay = func(stage.Runnable) time.Duration {
			if !b.Loop.OneIn(b.plan.stalls) {
				return 0
			}
			return b.Loop.Between(10*time.Microsecond, 20*time.Millisecond)
		}
	}
	b.proc, proc.link = proc, b.registry.Connect(proc.Process)
	fs := b.disk.Mount()
	var err error
	if proc.dir, err = datadir.Open(fs, dataDir, proc.Uint64); err != nil {
		proc.fatal(err)
		return
	}
	proc.node, err = node.Start(node.Config{
		ID: b.id, Runtime: proc.Process, FS: fs, Dir: proc.dir, MaxOpenFiles: b.plan.maxOpenFiles, Registry: proc.link, Network: peerNetwork{proc},
		Settings:    b.plan.settings,
		Level:       b.level,
		Endpoints:   []metadata.Endpoint{{Listener: listenerName, Host: fmt.Sprint("broker-", b.host), Port: 9092}},
		PeerAddress: peerAddress(b.host),
		Logger:      slog.New(&logHandler{proc: proc}),
		OnReady:     func() { proc.ready = true },
		OnFatal:     proc.fatal,
	})
	if err != nil {
		proc.fatal(err)
		return
	}
	b.net.Listen(b.host, proc.accept)
}

// fatal ends a process after a fatal error, and starts another as a service manager would.
func (proc *brokerProcess) fatal(err error) {
	proc.Note(proc.name, "gives up: %v", err)
	_, inUse := errors.AsType[*registry.NodeInUseError](err)
	damaged := proc.damagedPathIn(err)
	switch {
	case proc.isCopy():
		proc.AfterFunc(0, func() { proc.exit(false) })
		return
	case !proc.diskFailed && !proc.Dead() && damaged == "" && (!inUse || proc.ready):
		proc.Fail("%s gave up with a sound disk: %w", proc.name, err)
	}
	proc.Count("brokers", "a process gave up, and was started again")
	proc.AfterFunc(0, func() {
		proc.exit(false)
		if damaged != "" && errors.Is(err, vfs.ErrCorrupt) {
			proc.deleteAsTold(damaged)
		}
		proc.process.AfterFunc(time.Second, proc.start)
	})
}

// exit ends the process at once, with no shutdown.
func (b *broker) exit(powerLost bool) {
	if proc := b.proc; proc != nil {
		b.proc = nil
		proc.Kill()
		if proc.node != nil {
			proc.node.Stage().Abandon()
		}
		proc.link.Exit()
	}
	b.net.Exit(b.host, powerLost)
	if powerLost {
		b.interrupted = true
		b.disk.PowerLoss()
	} else {
		b.disk.Kill()
	}
}

// stop shuts the process down cleanly, and checks for leaks.
func (proc *brokerProcess) stop() {
	proc.leaving = true
	for _, s := range proc.conns {
		s.closeConn()
	}
	proc.net.Exit(proc.id, false)
	proc.node.Stop(func(err error) {
		err = errors.Join(err, proc.dir.Close())
		if err != nil && !proc.mayStopUncleanly() {
			proc.Fail("%s could not stop cleanly: %w", proc.name, err)
		}
		// Actors abort their pending requests as they stop, and those replies take a step to arrive.
		proc.AfterFunc(time.Millisecond, func() {
			proc.Note(proc.name, "has stopped")
			proc.checkLeaks()
			proc.exit(false)
		})
	})
}

// mayStopUncleanly reports whether a fault can have kept a log from closing.
func (proc *brokerProcess) mayStopUncleanly() bool {
	return proc.diskFailed || proc.Loop.Elapsed() < proc.downUntil || proc.plan.BitFlips || proc.Dead() || proc.loss != nil && proc.loss.undetected
}

func (proc *brokerProcess) checkLeaks() {
	switch actors := proc.node.Stage().Actors(); {
	case len(actors) > 0:
		proc.Fail("%s stopped, but its actor %q runs on", proc.name, actors[0].Name())
	case proc.disk.OpenFiles() > 0:
		proc.Fail("%s stopped with %d files open: a lease or a file has leaked", proc.name, proc.disk.OpenFiles())
	case proc.buffers > 0:
		proc.Fail("%s stopped with %d fetched buffers never released", proc.name, proc.buffers)
	case proc.calls > 0:
		proc.Fail("%s stopped with %d peer requests never answered", proc.name, proc.calls)
	}
}
