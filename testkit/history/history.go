// Package history records what the clients of a cluster did and saw, and checks it for anomalies such as lost
// or repeated writes. The simulator and the chaos run share it.
//
// A run declares its partitions, tells the history of each write, poll, commit
// and assignment as it happens, heals its faults, reads every partition to the
// end, and calls [History.Check]. An operation whose outcome is never reported
// may or may not have happened, and either is accepted.
//
// All methods may be called from any goroutine. A record costs under 50 bytes.
//
// This package is the broker's own and may change in any release.
package history

import (
	"slices"
	"sync"
)

// History is the record of one run.
type History struct {
	mu         sync.Mutex
	clock      Moment
	writes     []write // by Value; index 0 is unused
	producers  []*Producer
	txns       []*Transaction // index 0 is unused
	partitions []*Partition
	guarantees []*guarantee
	losses     map[int32]Loss
	healedAt   Value // the first write made after the faults healed, or 0
	report     Report
}

// New starts an empty history.
func New() *History {
	return &History{
		writes: make([]write, 1),
		txns:   make([]*Transaction, 1),
		losses: map[int32]Loss{},
	}
}

// Moment is a logical time: a position in the order in which events were recorded.
type Moment int64

// Now returns a moment later than all that has been recorded. A client takes one before it sends a request
// whose response must reflect the earlier events.
func (h *History) Now() Moment {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.tick()
}

func (h *History) tick() Moment {
	h.clock++
	return h.clock
}

// Healed says that the last fault is over. Every partition that still exists
// must then acknowledge a new write, and end with all its replicas in sync.
func (h *History) Healed() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.healedAt = Value(len(h.writes))
}

// Failed reports whether an anomaly has been found yet. Many show at once, so a
// run can stop close to the cause.
func (h *History) Failed() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.report.Anomalies) > 0
}

// Found returns what has shown so far, for a run that stops before its end.
func (h *History) Found() Report {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.snapshot()
}

// Check checks the finished run. Call it once, after [Partition.Final] or [Partition.Deleted] for every
// partition.
func (h *History) Check() Report {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.checkOrder()
	h.checkTransactions()
	h.checkWrites()
	for _, p := range h.partitions {
		p.checkGaps()
		p.checkEnd()
	}
	return h.snapshot()
}

func (h *History) snapshot() Report {
	report := h.report
	report.Anomalies = slices.Clone(report.Anomalies)
	report.Sent = len(h.writes) - 1
	return report
}
