package history

import (
	"errors"
	"fmt"
	"strings"
)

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
