package registrytest

import (
	"sync"
	"testing"
	"time"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/registry"
)

// Process is one client of the registry under test.
type Process struct {
	Registry registry.Registry
	// PeerAddress is where a registry that checks on its members finds this one.
	PeerAddress string
	// Kill ends the process with no word to the registry.
	Kill func()
	// Expire makes the process's claim lapse once; it may then renew it.
	Expire func()
}

// Subject is an empty registry.
type Subject struct {
	// Connect starts a process.
	Connect func() Process
	// Await returns when condition holds, and fails the test if it never does. If
	// it is nil, the registry is taken to run by itself, in real time.
	Await func(what string, condition func() bool)
}

// Driver calls a registry and waits for its replies.
type Driver struct {
	Process
	t     *testing.T
	await func(what string, condition func() bool)

	mu      sync.Mutex
	state   *registry.State
	changed chan struct{}
}

// Drive starts a process and watches the registry through it.
func (s Subject) Drive(t *testing.T) *Driver {
	t.Helper()
	d := &Driver{Process: s.Connect(), t: t, await: s.Await, changed: make(chan struct{}, 1)}
	if d.await == nil {
		d.await = d.awaitChange
	}
	t.Cleanup(d.Registry.Watch(func(state registry.State) { d.update(func() { d.state = &state }) }))
	return d
}

func (d *Driver) update(change func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	change()
	select {
	case d.changed <- struct{}{}:
	default:
	}
}

func (d *Driver) awaitChange(what string, condition func() bool) {
	d.t.Helper()
	limit := time.NewTimer(time.Minute)
	defer limit.Stop()
	for !condition() {
		select {
		case <-d.changed:
		case <-limit.C:
			d.mu.Lock()
			defer d.mu.Unlock()
			d.t.Fatalf("gave up waiting for %s; the state is %+v", what, d.state)
		}
	}
}

// Until waits for a state that satisfies condition, and gives it.
func (d *Driver) Until(what string, condition func(registry.State) bool) (state registry.State) {
	d.t.Helper()
	d.await(what, func() bool {
		d.mu.Lock()
		defer d.mu.Unlock()
		if d.state == nil {
			return false
		}
		state = *d.state
		return condition(state)
	})
	return state
}

// call starts an operation and waits for its one reply.
func (d *Driver) call(operation func(reply func(error))) (err error) {
	d.t.Helper()
	replies := 0
	operation(func(result error) {
		d.update(func() {
			replies++
			if replies > 1 {
				d.t.Error("an operation was answered twice")
			}
			err = result
		})
	})
	d.await("a reply", func() bool {
		d.mu.Lock()
		defer d.mu.Unlock()
		return replies > 0
	})
	return err
}

func (d *Driver) must(operation func(reply func(error))) {
	d.t.Helper()
	if err := d.call(operation); err != nil {
		d.t.Fatal(err)
	}
}

// Member makes up an announcement for this process.
func (d *Driver) Member(node messages.NodeID, disk, incarnation byte) registry.Member {
	return registry.Member{
		Node: node, Disk: messages.UUID{disk}, Incarnation: messages.UUID{incarnation}, Rack: "rack", PeerAddress: d.PeerAddress,
		Endpoints: []metadata.Endpoint{{Listener: "PLAINTEXT", Host: "127.0.0.1", Port: 9092}},
	}
}

// Join joins, and waits for the claim.
func (d *Driver) Join(node messages.NodeID, disk, incarnation byte) *Driver {
	d.t.Helper()
	d.Registry.Join(d.Member(node, disk, incarnation))
	d.Until("the claim", func(s registry.State) bool { return s.Self != nil })
	return d
}

// Lead takes the lock, which must be free or about to be.
func (d *Driver) Lead() *Driver {
	d.t.Helper()
	for {
		self := d.Until("a free lock", func(s registry.State) bool { return s.Self != nil && s.Controller == nil }).Self
		if d.call(d.Registry.Lock) != nil {
			continue
		}
		d.Until("the lock", func(s registry.State) bool {
			return s.Controller != nil && s.Controller.Incarnation == self.Incarnation
		})
		return d
	}
}

// Evict ends the claim of the incarnation that [Driver.Member] makes of that number.
func (d *Driver) Evict(incarnation byte) {
	d.t.Helper()
	d.must(func(reply func(error)) { d.Registry.Evict(messages.UUID{incarnation}, reply) })
}

// Append gives the outcome of a commit.
func (d *Driver) Append(commit registry.Commit) error {
	d.t.Helper()
	return d.call(func(reply func(error)) { d.Registry.Append(commit, reply) })
}

// Read gives the log.
func (d *Driver) Read() (log registry.MetadataLog) {
	d.t.Helper()
	d.must(func(reply func(error)) {
		d.Registry.Read(func(l registry.MetadataLog, err error) { log = l; reply(err) })
	})
	return log
}

// Members gives the members.
func (d *Driver) Members() (members []registry.Member) {
	d.t.Helper()
	d.must(func(reply func(error)) {
		d.Registry.Members(func(m []registry.Member, err error) { members = m; reply(err) })
	})
	return members
}

// Commit makes up the commit of a sequence number, which follows that of the one before.
func Commit(sequence int64, data []byte, snapshot bool) registry.Commit {
	at := func(sequence int64) metadata.Position {
		return metadata.Position{Sequence: sequence, Hash: [16]byte{byte(sequence)}}
	}
	head := registry.Head{ClusterID: "cluster", Secret: []byte("secret"), Position: at(sequence)}
	return registry.Commit{After: at(sequence - 1), Head: head, Data: data, Snapshot: snapshot}
}
