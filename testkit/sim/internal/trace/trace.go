// Package trace keeps what a simulated run has to say: counts, a timeline, and
// the first failure.
//
// This package is the broker's own and may change in any release.
package trace

import (
	"fmt"
	"io"

	"github.com/troupe-mq/troupe/testkit/internal/sched"
)

// Counter names something that is counted.
type Counter struct {
	// Group is a heading of the summary.
	Group, Name string
}

// Trace is the voice of one run. Whether it writes a timeline has no effect on the run.
type Trace struct {
	Loop *sched.Loop
	// Timeline, if not nil, gets a line for each event of note.
	Timeline io.Writer
	// Verbose adds a line for each request and answer.
	Verbose bool
	Counts  map[Counter]int
	// Err is the first failure.
	Err error
}

// Count notes that something happened once more.
func (t *Trace) Count(group, name string) { t.Counts[Counter{group, name}]++ }

// Note adds a line to the timeline.
func (t *Trace) Note(who, format string, args ...any) {
	if t.Timeline != nil {
		fmt.Fprintf(t.Timeline, "%10.6f  %-11s %s\n", t.Loop.Elapsed().Seconds(), who, fmt.Sprintf(format, args...))
	}
}

// Fail ends the run.
func (t *Trace) Fail(format string, args ...any) {
	if t.Err == nil {
		t.Err = fmt.Errorf(format, args...)
		t.Note("FAILED", "%v", t.Err)
	}
}
