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
	// life is the running process, or nil.
	life   *life
	starts int
	// keptDown counts the faults that keep the process from starting.
	keptDown int
	// sickDisk counts the faults that make the disk fail.
	sickDisk int
	loss     *loss
	// tampered says that an operator has changed its files, so it may have folders that no order will remove.
	tampered bool
	// spoilt has the files that an operator deleted or damaged, and the folders whose stamp was among them.
	spoilt []string
	// inherited has, by folder, the batches that the broker may not destroy.
	inherited map[string][]batchID
	// interrupted says that a fault may have stopped a cut half way, which a start then finishes.
	interrupted bool
}

// life is one run of a broker's process.
type life struct {
	*broker
	*sched.Process
	node    *node.Broker
	dir     *datadir.Dir
	link    *simregistry.Client
	ready   bool
	leaving bool
	// excused says that the disk has failed this process, which may therefore give up.
	excused bool
	// downUntil is when the last actor that was made to panic has surely restarted.
	downUntil time.Duration
	served    []*served
	// calls counts the peer requests not yet answered, and buffers the fetched
	// buffers not yet released.
	calls, buffers int
}

func (w *world) newBroker(id messages.NodeID) *broker {
	b := &broker{
		world: w, id: id, host: id, registry: w.registry, name: fmt.Sprint("broker ", id),
		disk: simdisk.New(w.Loop.Rand.Uint64()), inherited: map[string][]batchID{},
	}
	w.brokers = append(w.brokers, b)
	return b
}

func (w *world) broker(id messages.NodeID) *broker { return w.brokers[id-1] }

func (b *broker) isCopy() bool { return b.host != b.id }

// start runs the broker's process, unless it runs already or a fault keeps it down.
func (b *broker) start() {
	if b.life != nil || b.keptDown > 0 {
		return
	}
	b.Note(b.name, "starts")
	b.starts++
	if !b.isCopy() {
		b.noteInherited()
	}
	l := &life{broker: b, Process: b.Loop.NewProcess(), excused: b.sickDisk > 0}
	l.Skew = b.skew
	l.WorkDelay = func() time.Duration { return b.Loop.Between(b.plan.diskLatency/64, b.plan.diskLatency) }
	if b.plan.stalls > 0 {
		l.ActorDelay = func(stage.Runnable) time.Duration {
			if !b.Loop.OneIn(b.plan.stalls) {
				return 0
			}
			return b.Loop.Between(10*time.Microsecond, 20*time.Millisecond)
		}
	}
	b.life, l.link = l, b.registry.Connect(l.Process)
	fs := b.disk.Mount()
	var err error
	if l.dir, err = datadir.Open(fs, dataDir, l.Uint64); err != nil {
		l.fatal(err)
		return
	}
	l.node, err = node.Start(node.Config{
		ID: b.id, Runtime: l.Process, FS: fs, Dir: l.dir, MaxOpenFiles: b.plan.maxOpenFiles, Registry: l.link, Network: peerNetwork{l},
		Settings:    b.plan.settings,
		Endpoints:   []metadata.Endpoint{{Listener: listenerName, Host: fmt.Sprint("broker-", b.host), Port: 9092}},
		PeerAddress: peerAddress(b.host),
		Logger:      slog.New(&logHandler{life: l}),
		OnReady:     func() { l.ready = true },
		OnFatal:     l.fatal,
	})
	if err != nil {
		l.fatal(err)
		return
	}
	b.net.Listen(b.host, l.accept)
}

// fatal ends a process that has given up, and starts another as a service manager would.
func (l *life) fatal(err error) {
	l.Note(l.name, "gives up: %v", err)
	_, inUse := errors.AsType[*registry.NodeInUseError](err)
	spoilt := l.spoiltFileIn(err)
	switch {
	case l.isCopy():
		l.AfterFunc(0, func() { l.exit(false) })
		return
	case !l.excused && !l.Dead() && spoilt == "" && (!inUse || l.ready):
		l.Fail("%s gave up with a sound disk: %w", l.name, err)
	}
	l.Count("brokers", "a process gave up, and was started again")
	l.AfterFunc(0, func() {
		l.exit(false)
		if spoilt != "" && errors.Is(err, vfs.ErrCorrupt) {
			l.deleteAsTold(spoilt)
		}
		l.process.AfterFunc(time.Second, l.start)
	})
}

// exit ends the process where it stands.
func (b *broker) exit(powerLost bool) {
	if l := b.life; l != nil {
		b.life = nil
		l.Kill()
		if l.node != nil {
			l.node.Stage().Abandon()
		}
		l.link.Exit()
	}
	b.net.Exit(b.host, powerLost)
	if powerLost {
		b.interrupted = true
		b.disk.PowerLoss()
	} else {
		b.disk.Kill()
	}
}

// stop ends the process in good order, and checks that it leaves nothing behind.
func (l *life) stop() {
	l.leaving = true
	for _, s := range l.served {
		s.hangUp()
	}
	l.net.Exit(l.id, false)
	l.node.Stop(func(err error) {
		err = errors.Join(err, l.dir.Close())
		if err != nil && !l.mayStopUncleanly() {
			l.Fail("%s could not stop cleanly: %w", l.name, err)
		}
		// What the actors aborted as they stopped may take a step to arrive.
		l.AfterFunc(time.Millisecond, func() {
			l.Note(l.name, "has stopped")
			l.checkLeaks()
			l.exit(false)
		})
	})
}

// mayStopUncleanly reports whether a fault can have kept a log from closing.
func (l *life) mayStopUncleanly() bool {
	return l.excused || l.Loop.Elapsed() < l.downUntil || l.plan.Rot || l.Dead() || l.loss != nil && l.loss.hidden
}

func (l *life) checkLeaks() {
	switch actors := l.node.Stage().Actors(); {
	case len(actors) > 0:
		l.Fail("%s stopped, but its actor %q runs on", l.name, actors[0].Name())
	case l.disk.OpenFiles() > 0:
		l.Fail("%s stopped with %d files open: a lease or a file has leaked", l.name, l.disk.OpenFiles())
	case l.buffers > 0:
		l.Fail("%s stopped with %d fetched buffers never released", l.name, l.buffers)
	case l.calls > 0:
		l.Fail("%s stopped with %d peer requests never answered", l.name, l.calls)
	}
}
