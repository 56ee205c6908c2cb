package sim

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// Sweep runs count seeds from first on, workers at a time. It passes each result
// to report, one call at a time, and starts no more seeds once that returns false.
func Sweep(first, count uint64, workers int, fault string, report func(Result) bool) {
	var (
		next    atomic.Uint64
		mu      sync.Mutex
		running sync.WaitGroup
	)
	for range workers {
		running.Go(func() {
			for i := next.Add(1); i <= count; i = next.Add(1) {
				result := Run(first+i-1, Options{Fault: fault})
				mu.Lock()
				if !report(result) {
					next.Store(count)
				}
				mu.Unlock()
			}
		})
	}
	running.Wait()
}

// FaultNames lists the kinds of fault.
func FaultNames() (names []string) {
	for _, kind := range faultKinds {
		names = append(names, kind.name)
	}
	return names
}

// Explain runs a failed seed again, and gives the end of its timeline, the
// failure, and the command that replays it.
func Explain(failed Result, lines int) string {
	var timeline bytes.Buffer
	again := Run(failed.Seed, Options{Fault: failed.Fault, Timeline: &timeline})
	all := slices.Collect(strings.Lines(timeline.String()))
	text := strings.Join(all[max(len(all)-lines, 0):], "")
	if again.Hash != failed.Hash {
		text += "The replay took another course: something in the broker does not depend on the seed alone.\n"
	}
	command := fmt.Sprint("make sim SEED=", failed.Seed)
	if failed.Fault != "" {
		command += fmt.Sprintf(` SIMFLAGS='-fault "%s"'`, failed.Fault)
	}
	return fmt.Sprintf("%s\nseed %d failed: %v\nreplay it with: %s\n", text, failed.Seed, failed.Err, command)
}

// Summary adds results up.
type Summary struct {
	Seeds     int
	Simulated time.Duration
	Counts    map[Counter]int
}

// Add counts one result.
func (s *Summary) Add(result Result) {
	if s.Counts == nil {
		s.Counts = map[Counter]int{}
		for _, kind := range faultKinds {
			s.Counts[Counter{Group: "faults", Name: kind.name}] = 0
		}
	}
	s.Seeds++
	s.Simulated += result.Simulated
	for counter, n := range result.Counts {
		s.Counts[counter] += n
	}
}

// Print lists the counts under their headings, rarest last.
func (s *Summary) Print(out io.Writer) {
	group := ""
	for _, c := range slices.SortedFunc(maps.Keys(s.Counts), func(a, b Counter) int {
		return cmp.Or(cmp.Compare(a.Group, b.Group), cmp.Compare(s.Counts[b], s.Counts[a]), cmp.Compare(a.Name, b.Name))
	}) {
		if c.Group != group {
			group = c.Group
			fmt.Fprintf(out, "\n%s\n", group)
		}
		fmt.Fprintf(out, "%10d  %s\n", s.Counts[c], c.Name)
	}
}
