package fetch

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"
)

// Assign adds partitions. One that is there already is moved to start.
func (f *Fetcher) Assign(start Start, names ...Partition) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, name := range names {
		p := f.partitions[name]
		if p == nil {
			p = &partition{name: name, leader: leader{Broker: -1, Epoch: -1}, replica: -1, end: -1}
			f.partitions[name] = p
			f.config.Cluster.Track(name.Topic)
			f.needLeaders.Raise()
		}
		f.clearFailure(p)
		f.seek(p, start)
	}
}

// Unassign drops partitions, with what was fetched for them.
func (f *Fetcher) Unassign(names ...Partition) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, name := range names {
		if p := f.partitions[name]; p != nil {
			f.rewind(p)
			f.clearFailure(p)
			delete(f.partitions, name)
		}
	}
	f.notifyPositionWaiters()
}

// Assigned lists the partitions, in order.
func (f *Fetcher) Assigned() []Partition {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.SortedFunc(maps.Keys(f.partitions), Partition.Compare)
}

// Seek moves partitions: all of them, or with an error none.
func (f *Fetcher) Seek(start Start, names ...Partition) error {
	return f.each(names, func(p *partition) {
		f.clearFailure(p)
		f.seek(p, start)
	})
}

// Pause stops or resumes reading. Pausing drops what was fetched ahead, which
// would otherwise keep other partitions from being fetched.
func (f *Fetcher) Pause(paused bool, names ...Partition) error {
	return f.each(names, func(p *partition) {
		if p.paused != paused {
			p.paused = paused
			f.rewind(p)
		}
	})
}

// Check returns an error unless all the partitions are assigned.
func (f *Fetcher) Check(names ...Partition) error {
	return f.each(names, func(*partition) {})
}

func (f *Fetcher) each(names []Partition, change func(*partition)) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, name := range names {
		if f.partitions[name] == nil {
			return fmt.Errorf("%s-%d: %w", name.Topic, name.Partition, ErrNotAssigned)
		}
	}
	for _, name := range names {
		change(f.partitions[name])
	}
	return nil
}

// Positions returns the positions that are known.
func (f *Fetcher) Positions() map[Partition]Position {
	f.mu.Lock()
	defer f.mu.Unlock()
	positions := make(map[Partition]Position, len(f.partitions))
	for name, p := range f.partitions {
		if p.hasPosition() {
			positions[name] = p.position
		}
	}
	return positions
}

// Position waits until a partition's position is known.
func (f *Fetcher) Position(ctx context.Context, name Partition) (position Position, err error) {
	for {
		var wait chan struct{}
		missing := f.each([]Partition{name}, func(p *partition) {
			position = p.position
			if p.hasPosition() {
				return
			}
			if i := f.failureOf(p); i >= 0 && f.failures[i].Err != nil {
				err = fmt.Errorf("%s-%d: %w", name.Topic, name.Partition, f.failures[i].Err)
				return
			}
			if f.positionChanged == nil {
				f.positionChanged = make(chan struct{})
			}
			wait = f.positionChanged
		})
		if missing != nil {
			return position, missing
		}
		if wait == nil {
			return position, err
		}
		select {
		case <-wait:
		case <-ctx.Done():
			return position, ctx.Err()
		}
	}
}

// The methods below need the lock.

func (f *Fetcher) notifyPositionWaiters() {
	if f.positionChanged != nil {
		close(f.positionChanged)
		f.positionChanged = nil
	}
}

func (f *Fetcher) seek(p *partition, start Start) {
	p.start, p.position, p.handedOutIn = start, Position{Offset: -1, Epoch: -1}, 0
	p.notBefore, p.behindSince = time.Time{}, time.Time{}
	switch start.Kind {
	case AtOffset:
		p.position = start.Position
		f.notifyPositionWaiters()
	case AtCommit:
		f.needCommits.Raise()
	}
	p.needsValidation, p.replica = p.position.Epoch >= 0, -1
	f.rewind(p)
}

// rewind drops what was fetched ahead, and invalidates the requests in flight.
func (f *Fetcher) rewind(p *partition) {
	if p.chunks > 0 {
		f.queue = slices.DeleteFunc(f.queue, func(c *chunk) bool {
			if c.partition == p {
				c.release()
			}
			return c.partition == p
		})
	}
	p.version++
	p.ahead = p.position
	f.dispatch(p)
}

// reset handles a partition that has no valid position, for the given reason.
func (f *Fetcher) reset(p *partition, reason error) {
	if f.config.Reset == nil {
		f.fail(p, reason)
		return
	}
	if p.hasPosition() {
		f.config.Logger.Warn("the consumer's position is outside the log, and is reset",
			"topic", p.name.Topic, "partition", p.name.Partition, "offset", p.position.Offset)
	}
	f.seek(p, *f.config.Reset)
}

// fail reports an error and leaves the partition where it is, to be tried again later.
func (f *Fetcher) fail(p *partition, err error) {
	p.notBefore = time.Now().Add(reportPause)
	if f.failureOf(p) < 0 {
		f.failures = append(f.failures, Failure{Partition: p.name, Offset: p.position.Offset, Err: err})
	}
	f.notifyPositionWaiters()
	f.config.Wake()
}

// truncate reports that the log was cut back to end, and goes on from start.
func (f *Fetcher) truncate(p *partition, end int64, start Start) {
	f.clearFailure(p)
	f.failures = append(f.failures, Failure{Partition: p.name, Offset: p.position.Offset, End: end})
	f.seek(p, start)
	f.config.Wake()
}

func (f *Fetcher) failureOf(p *partition) int {
	return slices.IndexFunc(f.failures, func(failure Failure) bool { return failure.Partition == p.name })
}

// clearFailure removes a failure that the consumer has not seen yet.
func (f *Fetcher) clearFailure(p *partition) {
	f.failures = slices.DeleteFunc(f.failures, func(failure Failure) bool { return failure.Partition == p.name })
}

func (f *Fetcher) popFailure() *Failure {
	first := f.failures[0]
	f.failures = f.failures[1:]
	return &first
}

// partitionRef is a partition as it was when a request was made. A response is used only while the reference
// is valid.
type partitionRef struct {
	*partition
	issuedAt uint64
}

func (p *partition) ref() partitionRef { return partitionRef{p, p.version} }

func (t partitionRef) valid() bool { return t.partition != nil && t.version == t.issuedAt }

// lookUpCommits finds the positions of the partitions that start at the group's committed offset.
func (f *Fetcher) lookUpCommits() {
	for pause := time.Hour; f.await(f.needCommits, pause); {
		var names []Partition
		var refs []partitionRef
		pause = time.Hour
		f.mu.Lock()
		for name, p := range f.partitions {
			if p.start.Kind != AtCommit {
				continue
			}
			pause = retryPause
			if !time.Now().Before(p.notBefore) {
				names, refs = append(names, name), append(refs, p.ref())
			}
		}
		f.mu.Unlock()
		if len(names) == 0 {
			continue
		}
		commits, err := f.config.Committed(f.ctx, names)
		f.mu.Lock()
		for _, t := range refs {
			switch commit, answered := commits[t.name]; {
			case !t.valid():
			case err != nil:
				f.fail(t.partition, err)
			case !answered:
			case commit.Offset < 0:
				f.reset(t.partition, ErrNoOffset)
			default:
				f.seek(t.partition, Start{Kind: AtOffset, Position: commit})
			}
		}
		f.mu.Unlock()
	}
}
