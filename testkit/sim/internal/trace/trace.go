// Package trace collects the output of a simulated run: counts, a timeline, and
// the first failure.
//
// This package is the broker's own and may change in any release.
package trace

import (
	"fmt"
	"io"
	"reflect"
	"strings"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/testkit/internal/sched"
)

// Counter names something that is counted.
type Counter struct {
	// Group is a heading of the summary.
	Group, Name string
}

// Trace is the output of one run. Whether it writes a timeline has no effect on the run.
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

// Sent adds a request to a verbose timeline.
func (t *Trace) Sent(who string, to int32, request any) {
	if t.Verbose {
		t.Note(who, "asks broker %d: %s", to, Describe(request))
	}
}

// Received adds a message to a verbose timeline.
func (t *Trace) Received(who string, from int32, message any) {
	if t.Verbose {
		t.Note(who, "hears from broker %d: %s", from, Describe(message))
	}
}

// Fail ends the run.
func (t *Trace) Fail(format string, args ...any) {
	if t.Err == nil {
		t.Err = fmt.Errorf(format, args...)
		t.Note("FAILED", "%v", t.Err)
	}
}

// Describe renders a request or an answer for the timeline, without its zero
// fields, and with record batches as their offsets and producers.
func Describe(message any) string {
	v := reflect.Indirect(reflect.ValueOf(message))
	return v.Type().Name() + describe(v)
}

func describe(v reflect.Value) string {
	var parts []string
	switch {
	case v.Kind() == reflect.Pointer && !v.IsNil():
		return describe(v.Elem())
	case v.Kind() == reflect.Struct:
		for field, value := range v.Fields() {
			if field.IsExported() && !value.IsZero() {
				parts = append(parts, field.Name+":"+describe(value))
			}
		}
		return "{" + strings.Join(parts, " ") + "}"
	case v.Kind() == reflect.Array && v.Len() == len(messages.UUID{}):
		return fmt.Sprint(v.Convert(reflect.TypeFor[messages.UUID]()))
	case v.Kind() == reflect.Slice && v.Type().Elem().Kind() == reflect.Uint8:
		return describeBatches(v.Bytes())
	case v.Kind() == reflect.Slice:
		for i := range v.Len() {
			parts = append(parts, describe(v.Index(i)))
		}
		return "[" + strings.Join(parts, " ") + "]"
	}
	return fmt.Sprint(v)
}

func describeBatches(data []byte) string {
	if len(data) == 0 {
		return ""
	}
	first, rest, err := batch.Split(data)
	if err != nil {
		return fmt.Sprintf("(%d bytes)", len(data))
	}
	return fmt.Sprintf("(%d-%d epoch %d producer %d/%d sequence %d)", first.BaseOffset(), first.LastOffset(),
		first.LeaderEpoch(), first.ProducerID(), first.ProducerEpoch(), first.BaseSequence()) + describeBatches(rest)
}
