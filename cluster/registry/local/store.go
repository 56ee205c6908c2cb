// Package local is the registry of brokers that share one process: a single
// broker, those of "troupe dev" and the testkit, and the simulator's. It keeps
// the metadata log in a bbolt file, or in memory, and the lock and the members in
// memory only, as they end with the process.
//
// This package is the broker's own and may change in any release.
package local

import (
	"cmp"
	"errors"
	"slices"
	"sync"

	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/registry"
)

var errClosed = errors.New("the registry is closed")

// Store is a registry. Each broker reaches it through a [Client] of its own.
type Store struct {
	// file is nil for a store in memory.
	file *file

	mu      sync.Mutex
	queue   []func()
	running bool

	// The rest belongs to the operation that is running.

	closed bool
	log    registry.MetadataLog
	order  registry.RestoreOrder
	// members is the clients that hold a node ID, in order of that ID.
	members []*Client
	// locker is nil or one of members.
	locker   *Client
	watchers []*watcher
}

// Options says how a store uses its file.
type Options struct {
	// NoSync skips fsync. It is for tests: a power cut may then destroy the file.
	NoSync bool
}

// Open opens or creates the store in the file at path.
func Open(path string, options Options) (*Store, error) {
	f, log, err := openFile(path, options)
	if err != nil {
		return nil, err
	}
	return &Store{file: f, log: log}, nil
}

// NewMemory makes a store with no file. It starts no goroutine: when only one
// goroutine uses it, every reply and notice runs there, in a repeatable order.
func NewMemory() *Store { return &Store{} }

// Close waits for what is under way and closes the file. Later operations fail.
// It must not be called from a reply function.
func (s *Store) Close() error {
	done := make(chan error, 1)
	s.do(func() {
		var err error
		if !s.closed && s.file != nil {
			err = s.file.close()
		}
		s.closed = true
		done <- err
	})
	return <-done
}

// Backup gives the log as it is now. It must not be called from a reply function.
func (s *Store) Backup() registry.MetadataLog {
	done := make(chan registry.MetadataLog, 1)
	s.do(func() { done <- s.log })
	return <-done
}

// Replace puts another log in the place of the store's, as restoring Consul from
// a backup does, or wiping it if log is empty. The lock is lost. It is for tests,
// and leaves a file as it was until the next snapshot.
func (s *Store) Replace(log registry.MetadataLog) {
	s.do(func() {
		log.Deltas = slices.Clone(log.Deltas)
		s.log, s.order, s.locker = log, registry.RestoreOrder{}, nil
		s.changed()
	})
}

// do runs operations one at a time, in order, and never makes a caller wait for
// the disk. An operation may queue others.
func (s *Store) do(operation func()) {
	s.mu.Lock()
	s.queue = append(s.queue, operation)
	idle := !s.running
	s.running = true
	s.mu.Unlock()
	switch {
	case !idle:
	case s.file == nil:
		s.drain()
	default:
		go s.drain()
	}
}

func (s *Store) drain() {
	for {
		s.mu.Lock()
		batch := s.queue
		s.queue, s.running = nil, len(batch) > 0
		s.mu.Unlock()
		if len(batch) == 0 {
			return
		}
		for _, operation := range batch {
			operation()
		}
	}
}

func (s *Store) changed() {
	for _, w := range s.watchers {
		w.notify(w.client.state())
	}
}

func (s *Store) append(commit registry.Commit) error {
	var at metadata.Position
	if s.log.Head != nil {
		at = s.log.Head.Position
	}
	if at != commit.After {
		return registry.ErrNotWritten
	}
	if s.file != nil {
		if err := s.file.write(commit); err != nil {
			return err
		}
	}
	s.log.Head = &commit.Head
	if commit.Snapshot {
		s.log.Snapshot, s.log.Deltas = commit.Data, nil
	} else {
		s.log.Deltas = append(s.log.Deltas, commit.Data)
	}
	return nil
}

// claim gives c its node ID, unless another client has it.
func (s *Store) claim(c *Client) {
	for _, holder := range s.members {
		if holder == c {
			return
		}
		if holder.member.Node == c.member.Node {
			c.err = &registry.NodeInUseError{Holder: *holder.member}
			return
		}
	}
	s.members = append(s.members, c)
	slices.SortFunc(s.members, func(a, b *Client) int { return cmp.Compare(a.member.Node, b.member.Node) })
}

func (s *Store) release(c *Client) {
	s.members = slices.DeleteFunc(s.members, func(m *Client) bool { return m == c })
	if s.locker == c {
		s.locker = nil
	}
}
