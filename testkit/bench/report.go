package main

import (
	"encoding/json"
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
	"time"
	"unicode/utf8"

	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

// report is every measurement of a run.
type report struct {
	Started  time.Time           `json:"started"`
	Machine  string              `json:"machine"`
	Options  options             `json:"options"`
	Systems  []string            `json:"systems"`
	Settings map[string][]string `json:"settings"`
	Metrics  []*metric           `json:"metrics"`

	mu   sync.Mutex // an interrupted line may still be measuring
	line string     // the line that may add metrics
}

type metric struct {
	Line    string             `json:"line"`
	Name    string             `json:"name"`
	Unit    string             `json:"unit"`
	Results map[string]*result `json:"results"`
}

type result struct {
	Median  float64   `json:"median"`
	Min     float64   `json:"min"`
	Max     float64   `json:"max"`
	Samples []float64 `json:"samples"`
}

func newReport(o options, systems []*system) *report {
	r := &report{Started: time.Now().UTC(), Machine: describeMachine(), Options: o, Settings: map[string][]string{}}
	for _, s := range systems {
		r.Systems = append(r.Systems, s.name)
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
	r.line = line
}

// discard drops the current line's metrics: a line that failed has no figures.
func (r *report) discard() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.Metrics = slices.DeleteFunc(r.Metrics, func(m *metric) bool { return m.Line == r.line })
	r.line = ""
}

// add records one measurement.
func (r *report) add(s *system, name, unit string, value float64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.line == "" {
		return
	}
	fmt.Fprintf(os.Stderr, "   %-7s %s: %s %s\n", s.name, name, figure(value), unit)
	i := slices.IndexFunc(r.Metrics, func(m *metric) bool { return m.Line == r.line && m.Name == name })
	if i < 0 {
		i = len(r.Metrics)
		r.Metrics = append(r.Metrics, &metric{Line: r.line, Name: name, Unit: unit, Results: map[string]*result{}})
	}
	samples := []float64{value}
	if before := r.Metrics[i].Results[s.name]; before != nil {
		samples = append(before.Samples, value)
	}
	sorted, n := slices.Sorted(slices.Values(samples)), len(samples)
	r.Metrics[i].Results[s.name] = &result{Median: (sorted[(n-1)/2] + sorted[n/2]) / 2, Min: sorted[0], Max: sorted[n-1], Samples: samples}
}

// markdown gives a table that also reads well in a terminal.
func (r *report) markdown() string {
	header := append([]string{"measure", "unit"}, r.Systems...)
	for _, other := range r.Systems[1:] {
		header = append(header, r.Systems[0]+" ÷ "+other)
	}
	rows := [][]string{header}
	for _, m := range r.Metrics {
		row := []string{m.Name, m.Unit}
		for _, name := range r.Systems {
			row = append(row, m.Results[name].String())
		}
		for _, other := range r.Systems[1:] {
			row = append(row, ratio(m.Results[r.Systems[0]], m.Results[other]))
		}
		rows = append(rows, row)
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

func ratio(a, b *result) string {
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
	widths := make([]int, len(rows[0]))
	for _, row := range rows {
		for i, cell := range row {
			widths[i] = max(widths[i], utf8.RuneCountInString(cell))
		}
	}
	rule := make([]string, len(widths))
	for i, width := range widths {
		rule[i] = strings.Repeat("-", width)
	}
	var text strings.Builder
	for _, row := range slices.Insert(rows, 1, rule) {
		for i, cell := range row {
			fmt.Fprintf(&text, "| %-*s ", widths[i], cell)
		}
		text.WriteString("|\n")
	}
	return text.String()
}

func (r *report) writeJSON(path string) error {
	data, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return os.WriteFile(path, append(data, '\n'), 0o644)
}
