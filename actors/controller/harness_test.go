package controller_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/troupe-mq/troupe/actors/disk"
	"github.com/troupe-mq/troupe/actors/metasync"
	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/cluster/registry/local"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/peer"
	"github.com/troupe-mq/troupe/messages/registry"
	"github.com/troupe-mq/troupe/messages/settings"
	"github.com/troupe-mq/troupe/storage/vfs"
	"github.com/troupe-mq/troupe/testkit/actortest"
	"github.com/troupe-mq/troupe/testkit/simdisk"
)

const (
	latency = time.Millisecond
	// sessionLife is how long Consul keeps a session that nobody renews.
	sessionLife = 20 * time.Second
)

var errTimeout = errors.New("timed out")

// cluster runs the metadata and controller actors of some brokers, with no replicas.
type cluster struct {
	*actortest.Kit
	t        *testing.T
	store    *local.Store
	settings *settings.Broker
	brokers  map[messages.NodeID]*broker
	log      bytes.Buffer
	// processes is all that were ever launched.
	processes []*process
	// lone brokers have no network.
	lone bool
	// cut says whether a message between two brokers is lost.
	cut func(from, to messages.NodeID, message peer.Message) bool
	// dial, if set, says how a call from one broker to another fails, or gives nil.
	dial func(from, to messages.NodeID) error
	// onAppend, if set, stands between the brokers and the registry's Append.
	onAppend func(commit registry.Commit, write func(reply func(error)), reply func(error))
	appends  int
	// readDelay is how long the answer to a Read of the registry takes.
	readDelay time.Duration
}

// broker is a data folder and its latest process.
type broker struct {
	id         messages.NodeID
	disk       *simdisk.Disk
	diskID     messages.UUID
	clusterID  string
	cleanEpoch int64
	runs       []messages.UUID
	logEnd     int64
	// room is nil for a disk that nobody watches.
	room *disk.SpaceBudget
	*process
}

// process is a runtime that can be paused or killed.
type process struct {
	stage.Runtime
	*metasync.Handle
	stage        *stage.Stage
	client       *local.Client
	incarnation  messages.UUID
	paused, dead bool
	held         []func()
	timers       int
	fatal        error
	// deaf processes get no news from the registry. watchers can give them some.
	deaf     bool
	watchers []func(registry.State)
}

func (p *process) gate(f func()) {
	switch {
	case p.dead:
	case p.paused:
		p.held = append(p.held, f)
	default:
		f()
	}
}

func (p *process) AfterFunc(d time.Duration, f func()) stage.Timer {
	p.timers++
	return p.Runtime.AfterFunc(d, f)
}

func (p *process) Go(work func())            { p.Runtime.Go(func() { p.gate(work) }) }
func (p *process) Schedule(r stage.Runnable) { p.Runtime.Schedule(gated{r, p}) }

type gated struct {
	stage.Runnable
	p *process
}

func (g gated) Step() bool {
	if g.p.dead || g.p.paused {
		g.p.gate(func() { g.p.Schedule(g.Runnable) })
		return false
	}
	return g.Runnable.Step()
}

func explore(t *testing.T, test func(t *testing.T, c *cluster)) {
	t.Helper()
	t.Parallel()
	actortest.Explore(t, 8, func(t *testing.T, kit *actortest.Kit) {
		c := &cluster{Kit: kit, t: t, store: local.NewMemory(), settings: settings.Default(), brokers: map[messages.NodeID]*broker{}}
		t.Cleanup(func() {
			for _, b := range c.brokers {
				b.stage.Abandon()
			}
			if c.logged(stage.PanicMessage) != c.logged("reason=injected") {
				t.Error("an actor panicked")
			}
			if t.Failed() {
				t.Log("\n" + c.log.String())
			}
		})
		test(t, c)
	})
}

func (c *cluster) logged(text string) int { return strings.Count(c.log.String(), text) }

func (c *cluster) logger(w io.Writer) *slog.Logger {
	return slog.New(slog.NewTextHandler(w, &slog.HandlerOptions{Level: slog.LevelDebug, ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
		if a.Key == slog.TimeKey {
			a.Value = slog.StringValue(c.Now().Format("04:05.000"))
		}
		return a
	}}))
}

// newFolder gives a broker an empty data folder.
func (c *cluster) newFolder(id messages.NodeID) *broker {
	b := &broker{id: id, disk: simdisk.New(c.Runtime().Uint64()), diskID: messages.NewUUID(c.Runtime().Uint64), cleanEpoch: -1}
	c.brokers[id] = b
	return b
}

// launch starts a process on the broker's folder, which is new the first time.
func (c *cluster) launch(id messages.NodeID) *broker {
	b := c.brokers[id]
	if b == nil {
		b = c.newFolder(id)
	}
	p := &process{Runtime: c.Runtime(), client: c.store.Connect()}
	c.processes = append(c.processes, p)
	log := c.logger(&c.log).With("node", id)
	b.process, p.stage = p, stage.New(p, log)
	config := metasync.Config{
		Node: id, PeerAddress: strconv.Itoa(int(id)), Settings: c.settings, Logger: log,
		Registry: faultyRegistry{p.client, c, p}, Network: network{c, id},
		FS: b.disk.Mount(), Dir: "/data", Disk: b.diskID, ClusterID: b.clusterID, CleanEpoch: b.cleanEpoch, SpaceBudget: b.room,
		Stamp: func(id string) error { b.clusterID = id; return nil },
		Runs:  b.runs, RecordRun: func(run messages.UUID) error { b.runs = append(slices.Clone(b.runs), run); return nil },
		Inspect: func(id messages.PartitionID, reply func(messages.ReplicaState)) {
			state := messages.ReplicaState{LogEndOffset: b.logEnd}
			if partition := p.View().Partition(id); partition != nil {
				state.LeaderEpoch = partition.LeaderEpoch
			}
			reply(state)
		},
		OnFatal: func(err error) { p.fatal = err },
	}
	var last *metadata.View
	config.OnView = func(v *metadata.View, applied func()) {
		defer applied()
		if last == nil && !v.Registered() || last != nil && v.Position.Before(last.Position) {
			c.t.Errorf("broker %d published a stale view", id)
		}
		last = v
	}
	if c.lone {
		config.Network = nil
	}
	if err := vfs.MkdirAll(config.FS, config.Dir); err != nil {
		c.t.Fatal(err)
	}
	b.cleanEpoch, p.Handle = -1, metasync.Start(p.stage, config)
	return b
}

// start launches brokers, and waits until all that run agree.
func (c *cluster) start(ids ...messages.NodeID) {
	c.t.Helper()
	for _, id := range ids {
		c.launch(id)
	}
	c.agree(5 * time.Second)
}

// agree waits until every running broker is unfenced in a view at the registry's head.
func (c *cluster) agree(limit time.Duration) {
	c.t.Helper()
	c.Until(limit, func() bool {
		head := c.store.Backup().Head
		for _, b := range c.brokers {
			if b.dead || b.paused {
				continue
			}
			if v := b.View(); v == nil || head == nil || v.Position != head.Position || !v.Registered() || v.Broker(b.id).Fenced {
				return false
			}
		}
		return true
	})
}

// kill is kill -9. The session outlasts it.
func (c *cluster) kill(b *broker) {
	b.dead = true
	b.stage.Abandon()
	b.disk.PowerLoss()
	c.AfterFunc(sessionLife, b.client.Close)
}

// stop is SIGTERM.
func (c *cluster) stop(b *broker) {
	c.t.Helper()
	b.Drain(func() {
		b.Stop(func() { b.dead, b.cleanEpoch = true, b.View().BrokerEpoch })
	})
	c.Until(10*time.Second, func() bool { return b.dead })
}

// pause is SIGSTOP.
func (c *cluster) pause(b *broker) (resume func()) {
	p := b.process
	p.paused = true
	cancel := c.AfterFunc(sessionLife, p.client.Expire)
	return func() {
		cancel()
		p.paused = false
		for _, f := range p.held {
			f()
		}
		p.held = nil
		p.client.Renew()
	}
}

// roles gives the controller, then the other running brokers in order.
func (c *cluster) roles() (controller *broker, others []*broker) {
	for id := range messages.NodeID(10) {
		switch b := c.brokers[id]; {
		case b == nil || b.dead:
		case b.View().Controller == id:
			controller = b
		default:
			others = append(others, b)
		}
	}
	return controller, others
}

type faultyRegistry struct {
	*local.Client
	c *cluster
	p *process
}

func (r faultyRegistry) Watch(notify func(registry.State)) (cancel func()) {
	r.p.watchers = append(r.p.watchers, notify)
	return r.Client.Watch(func(state registry.State) {
		if !r.p.deaf {
			notify(state)
		}
	})
}

func (r faultyRegistry) Read(reply func(registry.MetadataLog, error)) {
	if r.c.readDelay == 0 {
		r.Client.Read(reply)
		return
	}
	r.Client.Read(func(log registry.MetadataLog, err error) { r.c.AfterFunc(r.c.readDelay, func() { reply(log, err) }) })
}

// Evict is for good if the process cannot claim its node ID again.
func (r faultyRegistry) Evict(incarnation messages.UUID, reply func(error)) {
	r.c.AfterFunc(latency, func() {
		for _, p := range r.c.processes {
			if p.incarnation == incarnation && (p.dead || p.paused || p.deaf) {
				p.client.Expire()
			}
		}
		r.Client.Evict(incarnation, reply)
	})
}

func (r faultyRegistry) Join(member registry.Member) {
	r.p.incarnation = member.Incarnation
	r.Client.Join(member)
}

func (r faultyRegistry) Append(commit registry.Commit, reply func(error)) {
	r.c.appends++
	write := func(reply func(error)) { r.c.AfterFunc(latency, func() { r.Client.Append(commit, reply) }) }
	if r.c.onAppend != nil {
		r.c.onAppend(commit, write, reply)
	} else {
		write(reply)
	}
}

type network struct {
	c    *cluster
	from messages.NodeID
}

func (network) Follow(string) peer.FetchLink { return nil }

func (n network) Call(address string, request peer.Message, timeout time.Duration, reply func(peer.Message, error)) {
	c, answered := n.c, false
	answer := func(message peer.Message, err error) {
		if !answered {
			answered = true
			reply(message, err)
		}
	}
	c.AfterFunc(timeout, func() { answer(nil, errTimeout) })
	node, _ := strconv.Atoi(address)
	to := messages.NodeID(node)
	if c.dial != nil {
		if err := c.dial(n.from, to); err != nil {
			if !errors.Is(err, errTimeout) {
				c.AfterFunc(latency, func() { answer(nil, err) })
			}
			return
		}
	}
	carry := func(from, to messages.NodeID, message peer.Message, arrive func(peer.Message)) {
		if c.cut == nil || !c.cut(from, to, message) {
			c.AfterFunc(latency, func() { arrive(c.recode(message)) })
		}
	}
	carry(n.from, to, request, func(request peer.Message) {
		b := c.brokers[to]
		switch {
		case b == nil || b.dead:
			answer(nil, fmt.Errorf("dial: %w", peer.ErrRefused))
		case b.Secret() == nil || !bytes.Equal(b.Secret(), c.brokers[n.from].Secret()):
			answer(nil, errors.New("the handshake failed"))
		default:
			b.ServePeer(request, func(message peer.Message) {
				if message == nil {
					answer(nil, errors.New("no answer"))
					return
				}
				carry(to, n.from, message, func(message peer.Message) { answer(message, nil) })
			})
		}
	})
}

func (c *cluster) recode(message peer.Message) peer.Message {
	body, err := peer.Encode(message)
	if err == nil {
		message, err = peer.Decode(message.PeerKind(), body)
	}
	if err != nil {
		c.t.Fatal(err)
	}
	return message
}
