package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"text/tabwriter"
	"time"

	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

// report is every measurement of a run.
type report struct {
	Started  time.Time           `json:"started"`
	Machine  string              `json:"machine"`
	Options  options             `json:"options"`
	Families []string            `json:"families"`
	Settings map[string][]string `json:"settings"`
	Metrics  []*metric           `json:"metrics"`

	mu    sync.Mutex // an interrupted line may still be measuring
	line  string     // the line that may add metrics
	muted bool
}

type metric struct {
	Line    string             `json:"line"`
	Name    string             `json:"name"`
	Unit    string             `json:"unit"`
	Goals   []goal             `json:"targets,omitempty"`
	Results map[string]*result `json:"results"` // by system
}

type result struct {
	Family  string    `json:"family"`
	Median  float64   `json:"median"`
	Min     float64   `json:"min"`
	Max     float64   `json:"max"`
	Samples []float64 `json:"samples"`
}

func newReport(o options, systems []*system) *report {
	r := &report{Started: time.Now().UTC(), Machine: describeMachine(), Options: o, Settings: map[string][]string{}}
	for _, s := range systems {
		if !slices.Contains(r.Families, s.family) {
			r.Families = append(r.Families, s.family)
		}
		r.Settings[s.name] = s.settings
	}
	return r
}

// describeMachine leaves out what it cannot find.
func describeMachine() string {
	find := func(text, pattern string) string {
		if match := regexp.MustCompile(pattern).FindStringSubmatch(text); match != nil {
			return match[1]
		}
		return "unknown"
	}
	read := func(path string) string {
		data, _ := os.ReadFile(path)
		return string(data)
	}
	memory, _ := strconv.ParseFloat(find(read("/proc/meminfo"), `MemTotal:\s*(\d+)`), 64)
	_, java, _ := rig.Exec("", "java", "-version")
	return fmt.Sprintf("%d cores (%s), %.0f GiB, Linux %s, %s, Java %s, Kafka %s",
		runtime.NumCPU(), find(read("/proc/cpuinfo"), `model name\s*: (.*)`), memory/(1<<20),
		find(read("/proc/sys/kernel/osrelease"), `^(\d+\.\d+)`), runtime.Version(), find(java, `version "(.*?)"`), rig.KafkaVersion)
}

func (r *report) begin(line string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.line, r.muted = line, false
}

// mute makes add do nothing, during a warm-up.
func (r *report) mute(muted bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.muted = muted
}

// discard drops the current line's metrics: a line that failed has no figures.
func (r *report) discard() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.Metrics = slices.DeleteFunc(r.Metrics, func(m *metric) bool { return m.Line == r.line })
	r.line = ""
}

// add records one measurement, and what Troupe aims for in it. A rate or a latency that is
// also measured on the baseline gets the target of being at most 5% worse than that.
func (r *report) add(s *system, name, unit string, value float64, goals ...goal) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.line == "" || r.muted {
		return
	}
	fmt.Fprintf(os.Stderr, "   %-11s %s: %s %s\n", s.name, name, figure(value), unit)
	i := slices.IndexFunc(r.Metrics, func(m *metric) bool { return m.Line == r.line && m.Name == name })
	if i < 0 {
		i = len(r.Metrics)
		r.Metrics = append(r.Metrics, &metric{Line: r.line, Name: name, Unit: unit, Goals: goals, Results: map[string]*result{}})
	}
	m, samples := r.Metrics[i], []float64{value}
	switch before := m.Results[s.name]; {
	case before != nil:
		samples = append(before.Samples, value)
	case s.family == baseline && m.isRate():
		m.Goals = append(slices.Clip(m.Goals), atLeast(0.95, baseline))
	case s.family == baseline && m.Unit == "ms":
		m.Goals = append(slices.Clip(m.Goals), atMost(1.05, baseline))
	}
	sorted, n := slices.Sorted(slices.Values(samples)), len(samples)
	m.Results[s.name] = &result{Family: s.family, Median: (sorted[(n-1)/2] + sorted[n/2]) / 2, Min: sorted[0], Max: sorted[n-1], Samples: samples}
}

// ratio divides a system's median in one metric by its median in another.
func (r *report) ratio(s *system, dividend, divisor string) float64 {
	return r.best(dividend, s.family).Median / r.best(divisor, s.family).Median
}

// best gives a family's result in the metric of that name, or nil.
func (r *report) best(name, family string) *result {
	r.mu.Lock()
	defer r.mu.Unlock()
	if i := slices.IndexFunc(r.Metrics, func(m *metric) bool { return m.Name == name }); i >= 0 {
		return r.Metrics[i].best(family)
	}
	return nil
}

// isRate reports whether more is better.
func (m *metric) isRate() bool { return strings.HasSuffix(m.Unit, "/s") }

func (m *metric) best(family string) (best *result) {
	for _, r := range m.Results {
		if r.Family == family && (best == nil || (r.Median > best.Median) == m.isRate()) {
			best = r
		}
	}
	return best
}

// markdown gives a table that also reads well in a terminal.
func (r *report) markdown() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	header := append([]string{"measure", "unit"}, r.Families...)
	for _, other := range r.Families[1:] {
		header = append(header, "÷ "+other)
	}
	rows := [][]string{append(header, "target", "met")}
	for _, m := range r.Metrics {
		row := []string{m.Name, m.Unit}
		for _, family := range r.Families {
			row = append(row, m.best(family).String())
		}
		for _, other := range r.Families[1:] {
			row = append(row, ratioText(m.best(r.Families[0]), m.best(other)))
		}
		var targets, met []string
		for _, g := range m.Goals {
			targets, met = append(targets, g.String()), append(met, g.met(m))
		}
		rows = append(rows, append(row, strings.Join(targets, ", "), strings.Join(met, ", ")))
	}
	caption := "Median (least–greatest). " + r.Machine + ".\n"
	if r.Options == quick {
		caption += "These are the sizes of -quick: the figures mean nothing.\n"
	}
	return table(rows) + "\n" + caption
}

func (r *result) String() string {
	switch {
	case r == nil:
		return ""
	case len(r.Samples) == 1:
		return figure(r.Median)
	}
	return fmt.Sprintf("%s (%s–%s)", figure(r.Median), figure(r.Min), figure(r.Max))
}

func ratioText(a, b *result) string {
	if a == nil || b == nil || b.Median == 0 {
		return ""
	}
	return figure(a.Median / b.Median)
}

// figure rounds to three significant digits, or to a whole number if that has more.
func figure(v float64) string {
	decimals := 0
	if v != math.Trunc(v) {
		decimals = max(0, 2-int(math.Floor(math.Log10(math.Abs(v)))))
	}
	return strconv.FormatFloat(v, 'f', decimals, 64)
}

func table(rows [][]string) string {
	var text strings.Builder
	columns := tabwriter.NewWriter(&text, 0, 0, 1, ' ', 0)
	for _, row := range slices.Insert(rows, 1, slices.Repeat([]string{"---"}, len(rows[0]))) {
		fmt.Fprintf(columns, "| %s\t|\n", strings.Join(row, "\t| "))
	}
	_ = columns.Flush() // A strings.Builder takes every write.
	return text.String()
}

// writeJSON does nothing if there is no path.
func (r *report) writeJSON(path string) error {
	if path == "" {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	data, err := json.MarshalIndent(r, "", "  ")
	if err := errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o755)); err != nil {
		return err
	}
	return os.WriteFile(path, append(data, '\n'), 0o644)
}

// absolute stands for no family: the bound is in the metric's own unit.
const absolute = ""

// goal is a bound on Troupe's median, as a multiple of another family's.
type goal struct {
	Of     string  `json:"of,omitempty"`
	Bound  float64 `json:"bound"`
	AtMost bool    `json:"at_most"`
}

func atLeast(bound float64, of string) goal { return goal{Of: of, Bound: bound} }
func atMost(bound float64, of string) goal  { return goal{Of: of, Bound: bound, AtMost: true} }

func (g goal) String() string {
	sign := "≥"
	if g.AtMost {
		sign = "≤"
	}
	if g.Of == absolute {
		return fmt.Sprintf("%s %g", sign, g.Bound)
	}
	return fmt.Sprintf("%s %g× %s", sign, g.Bound, g.Of)
}

const missed = "**no**"

// met says whether the goal is met, or "?" if the run lacks a system to tell.
func (g goal) met(m *metric) string {
	ours, other := m.best(troupe), &result{Median: 1}
	if g.Of != absolute {
		other = m.best(g.Of)
	}
	if ours == nil || other == nil {
		return "?"
	}
	if bound := g.Bound * other.Median; ours.Median == bound || (ours.Median < bound) == g.AtMost {
		return "yes"
	}
	return missed
}
