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
	"errors"
	"fmt"
	"slices"
	"strings"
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

// Kind is a class of anomaly.
type Kind string

// The anomalies that the checker finds.
const (
	LostWrite         Kind = "lost write"
	RepeatedWrite     Kind = "repeated write"
	ReorderedWrite    Kind = "reordered write"
	ForgottenProducer Kind = "forgotten producer sequence"
	OffsetConflict    Kind = "two values at one offset"
	UnwrittenRead     Kind = "read of what was never written"
	UncommittedRead   Kind = "read of what was never committed"
	SkippedPoll       Kind = "skipped poll"
	BackwardPoll      Kind = "backward poll"
	LostCommit        Kind = "lost commit"
	TwoOwners         Kind = "two owners of a partition"
	ReplicasDiffer    Kind = "replicas differ below the high watermark"
	NoProgress        Kind = "no progress after healing"
	ShortISR          Kind = "ISR did not refill"
	AbortedRead       Kind = "aborted read"
	TornTransaction   Kind = "torn transaction"
	StuckLastStable   Kind = "stuck last stable offset"
	LiveKeyLost       Kind = "live key compacted away"
	DeletedKeyBack    Kind = "deleted key came back"
)

// Anomaly is one thing that must not have happened.
type Anomaly struct {
	Kind Kind
	// Subject is the partition, group or transaction concerned.
	Subject string
	Detail  string
}

func (a Anomaly) String() string { return fmt.Sprintf("%s: %s: %s", a.Kind, a.Subject, a.Detail) }

// maxAnomalies bounds a report: one lost segment is thousands of lost writes.
const maxAnomalies = 100

// Report is the result of checking a run.
type Report struct {
	// Anomalies holds the first hundred found, and Omitted counts the rest.
	Anomalies []Anomaly
	Omitted   int
	// Excused counts anomalies that followed faults which the settings do not
	// promise to survive.
	Excused int
	// Sent, Acknowledged and Polled count records.
	Sent, Acknowledged, Polled int
}

// Err lists the anomalies, or is nil if there are none.
func (r Report) Err() error {
	if len(r.Anomalies) == 0 {
		return nil
	}
	lines := make([]string, 0, len(r.Anomalies)+1)
	for _, a := range r.Anomalies {
		lines = append(lines, a.String())
	}
	if r.Omitted > 0 {
		lines = append(lines, fmt.Sprintf("and %d more", r.Omitted))
	}
	return errors.New(strings.Join(lines, "\n"))
}

func (h *History) flag(excused bool, kind Kind, subject, format string, args ...any) {
	switch {
	case excused:
		h.report.Excused++
	case len(h.report.Anomalies) == maxAnomalies:
		h.report.Omitted++
	default:
		h.report.Anomalies = append(h.report.Anomalies, Anomaly{kind, subject, fmt.Sprintf(format, args...)})
	}
}
