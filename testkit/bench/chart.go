package main

import (
	"bytes"
	"fmt"
	"html"
	"math"
)

// The chart's layout, in pixels. Its axis is logarithmic.
const (
	chartWidth, chartTop, chartRow = 930, 64, 20
	chartLabels, chartParity       = 410, 480
	chartDoubling                  = 48
	chartLeast, chartMost          = 0.4, 256
)

func chartX(factor float64) float64 {
	return chartParity + chartDoubling*math.Log2(min(max(factor, chartLeast), chartMost))
}

// writeChart draws how many times better than Kafka Troupe did in each metric.
func (r *report) writeChart(path string) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	var bars bytes.Buffer
	y := chartTop
	for _, m := range r.Metrics {
		if m.drawBar(&bars, y) {
			y += chartRow
		}
	}
	var svg bytes.Buffer
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="12">
<rect width="100%%" height="100%%" fill="white"/>
<text x="10" y="22" font-size="15" font-weight="bold">How many times better than Apache Kafka</text>
<text x="10" y="40" fill="#555">Ratios of medians, on a logarithmic axis. A black mark is a target, and an orange bar misses one.</text>
`, chartWidth, y+10)
	for factor := 0.5; factor <= chartMost; factor *= 2 {
		fmt.Fprintf(&svg, `<path d="M%.0f %dV%d" stroke="#ddd"/><text x="%.0[1]f" y="%[4]d" text-anchor="middle" fill="#555">%g×</text>`+"\n",
			chartX(factor), chartTop-2, y, chartTop-6, factor)
	}
	fmt.Fprintf(&svg, "%s</svg>\n", &bars)
	return writeFile(path, svg.Bytes())
}

// drawBar reports false for a metric that lacks either system.
func (m *metric) drawBar(svg *bytes.Buffer, y int) bool {
	ours, theirs := m.best(troupe), m.best(kafka)
	if ours == nil || theirs == nil || ours.Median <= 0 || theirs.Median <= 0 {
		return false
	}
	better := func(ratio float64) float64 {
		if m.isRate() {
			return ratio
		}
		return 1 / ratio
	}
	factor := better(ours.Median / theirs.Median)
	end, color, mark := chartX(factor), "#2b7bba", ""
	label := max(end, chartParity)
	for _, g := range m.Goals {
		if g.met(m) == missed {
			color = "#e08214"
		}
		if g.Of != kafka {
			continue
		}
		x := chartX(better(g.Bound))
		mark, label = fmt.Sprintf(`<path d="M%.1f %dv18" stroke="black" stroke-width="2"/>`, x, y), max(label, x)
	}
	fmt.Fprintf(svg, `<text x="%d" y="%d" text-anchor="end">%s</text>`, chartLabels, y+13, html.EscapeString(m.Name))
	fmt.Fprintf(svg, `<rect x="%.1f" y="%d" width="%.1f" height="14" fill="%s"/>%s`, min(end, chartParity), y+2, math.Abs(end-chartParity), color, mark)
	fmt.Fprintf(svg, `<text x="%.1f" y="%d">%s×</text>`+"\n", label+5, y+13, figure(factor))
	return true
}
