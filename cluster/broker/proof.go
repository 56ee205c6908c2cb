package broker

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/troupe-mq/troupe/actors/controller"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/registry"
	"github.com/troupe-mq/troupe/messages/stats"
)

const (
	// proofTimeout is how long the registry has to take a write and give its log.
	proofTimeout = 3 * time.Second
	// Unless a fresh proof is asked for, one is used again for proofAge, and the log,
	// which may be large, is read again after logAge. That bounds what scrapes and open
	// consoles cost the registry, however many there are.
	proofAge = 2 * time.Second
	logAge   = 30 * time.Second
)

// proofs holds the latest tests of the registry. A test runs only when someone asks.
type proofs struct {
	mu sync.Mutex
	// last is good until lastUntil, and the log counts as sound until logUntil.
	last                *stats.RegistryCheck
	lastUntil, logUntil time.Time
	// waiting is not empty while a shared test runs.
	waiting []func(*stats.RegistryCheck)
	fresh   freshTests
}

// freshTests runs one test at a time. Those who ask meanwhile share the next, which
// begins after they asked.
type freshTests struct {
	mu      sync.Mutex
	running bool
	queued  []func(*stats.RegistryCheck)
}

func (f *freshTests) ask(test func(done func(*stats.RegistryCheck)), reply func(*stats.RegistryCheck)) {
	f.mu.Lock()
	f.queued = append(f.queued, reply)
	running := f.running
	f.running = true
	f.mu.Unlock()
	if !running {
		f.runQueued(test)
	}
}

func (f *freshTests) runQueued(test func(done func(*stats.RegistryCheck))) {
	f.mu.Lock()
	replies := f.queued
	f.queued, f.running = nil, len(replies) > 0
	f.mu.Unlock()
	if len(replies) == 0 {
		return
	}
	test(func(proof *stats.RegistryCheck) {
		for _, reply := range replies {
			reply(proof)
		}
		f.runQueued(test)
	})
}

func overdueProof() *stats.RegistryCheck {
	return &stats.RegistryCheck{Error: fmt.Sprintf("the registry did not complete a test write and read within %v, and may have lost its quorum", proofTimeout)}
}

// prove finds out whether this broker could act as the controller.
func (n *Broker) prove(fresh bool, reply func(*stats.RegistryCheck)) {
	if fresh {
		// The time in the queue counts, or the asker would give up and blame this broker.
		n.proofs.fresh.ask(func(done func(*stats.RegistryCheck)) { n.testRegistry(true, done) }, within(n, proofTimeout, overdueProof(), reply))
		return
	}
	p, now := &n.proofs, n.config.Runtime.Now()
	p.mu.Lock()
	if last := p.last; now.Before(p.lastUntil) {
		p.mu.Unlock()
		reply(last)
		return
	}
	p.waiting = append(p.waiting, reply)
	first, readLog := len(p.waiting) == 1, !now.Before(p.logUntil)
	p.mu.Unlock()
	if !first {
		return
	}
	n.testRegistry(readLog, func(proof *stats.RegistryCheck) {
		p.mu.Lock()
		waiting := p.waiting
		p.waiting = nil
		p.mu.Unlock()
		for _, reply := range waiting {
			reply(proof)
		}
	})
}

func (n *Broker) testRegistry(readLog bool, reply func(*stats.RegistryCheck)) {
	runtime, store := n.config.Runtime, n.config.Registry
	finish := within(n, proofTimeout, overdueProof(), func(proof *stats.RegistryCheck) {
		p, now := &n.proofs, runtime.Now()
		p.mu.Lock()
		p.last, p.lastUntil = proof, now.Add(proofAge)
		if proof.Error != "" || proof.Damage != "" || proof.ClusterID == "" {
			p.logUntil = time.Time{}
		} else if readLog {
			p.logUntil = now.Add(logAge)
		}
		p.mu.Unlock()
		reply(proof)
	})

	// This position was committed before the probe, so only a registry that lost history can lack it.
	proof := &stats.RegistryCheck{Controller: messages.NoNode}
	if view := n.acting.Load(); view != nil {
		proof.Stored = view.Position
	}
	store.Probe(func(state registry.State, err error) {
		if err != nil {
			finish(&stats.RegistryCheck{Error: err.Error()})
			return
		}
		proof.Claimed = state.Self != nil
		if state.Controller != nil {
			proof.Controller = state.Controller.Node
		}
		if state.Head != nil {
			proof.ClusterID, proof.Head = state.Head.ClusterID, state.Head.Position
		}
		if state.Head == nil || !readLog {
			finish(proof)
			return
		}
		store.Read(func(log registry.MetadataLog, err error) {
			runtime.Go(func() { finish(withLog(*proof, log, err)) })
		})
	})
}

// withLog adds to a proof whether a new controller could load the log.
func withLog(proof stats.RegistryCheck, log registry.MetadataLog, err error) *stats.RegistryCheck {
	switch {
	case err != nil:
		proof.Error = err.Error()
	case log.Head == nil:
		proof.ClusterID = ""
	default:
		if err := controller.CheckLog(log); errors.Is(err, metadata.ErrNewerFormat) {
			proof.Error = err.Error()
		} else if err != nil {
			proof.Damage = err.Error()
		}
	}
	return &proof
}

// within gives a function that passes its first value to reply. If none has come
// after the timeout, reply gets overdue.
func within[T any](n *Broker, timeout time.Duration, overdue T, reply func(T)) func(T) {
	var once sync.Once
	timer := n.config.Runtime.AfterFunc(timeout, func() { once.Do(func() { reply(overdue) }) })
	return func(value T) {
		timer.Stop()
		once.Do(func() { reply(value) })
	}
}
