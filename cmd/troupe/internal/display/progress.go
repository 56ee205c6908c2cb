package display

import (
	"fmt"
	"io"
	"strings"
	"time"
)

const (
	redrawEvery = 100 * time.Millisecond
	barCells    = 24
	eraseLine   = "\r\x1b[K"
)

// Unit says how a [Progress] shows its amounts.
type Unit func(int64) string

// InBytes is the [Unit] of sizes.
func InBytes(n int64) string { return Bytes(n).String() }

// InItems is the [Unit] of things that are counted.
func InItems(n int64) string { return Count(n).String() }

// Progress is a line on a terminal that is redrawn as work advances. A nil one draws
// nothing. It is for one goroutine.
type Progress struct {
	w     io.Writer
	width int
	label string
	unit  Unit
	// The rate counts from the first Set, since work may have been under way before it.
	since, drawn time.Time
	base         int64
}

// NewProgress gives a bar for a terminal of that many columns.
func NewProgress(w io.Writer, width int, label string, unit Unit) *Progress {
	return &Progress{w: w, width: width, label: Safe(label), unit: unit}
}

// Set says how much is done. With a total of 0 there is a count and no bar. It may be
// called as often as is convenient.
func (p *Progress) Set(done, total int64) {
	if p == nil {
		return
	}
	now := time.Now()
	if p.since.IsZero() {
		p.since, p.base = now, done
	}
	if now.Sub(p.drawn) >= redrawEvery {
		p.drawn = now
		fmt.Fprint(p.w, eraseLine+p.line(done, total, now.Sub(p.since)))
	}
}

func (p *Progress) line(done, total int64, elapsed time.Duration) string {
	line := p.label + "  " + p.unit(done)
	if total > 0 {
		share := min(max(float64(done)/float64(total), 0), 1)
		full := int(share * barCells)
		line = fmt.Sprintf("%s  %s%s %3d%%  %s of %s", p.label,
			strings.Repeat("█", full), strings.Repeat("░", barCells-full), int(share*100), p.unit(done), p.unit(total))
	}
	if rate := float64(done-p.base) / elapsed.Seconds(); elapsed >= time.Second && rate > 0 {
		line += "  " + p.unit(int64(rate)) + "/s"
		if total > done {
			line += "  " + Duration(time.Duration(float64(total-done)/rate+1)*time.Second) + " left"
		}
	}
	// A line that wraps could not be erased.
	runes := []rune(line)
	for len(runes) > 0 && columns(string(runes)) >= p.width {
		runes = runes[:len(runes)-1]
	}
	return string(runes)
}

// Done erases the bar, as must be done before anything else is printed. A later Set draws it again.
func (p *Progress) Done() {
	if p != nil && !p.drawn.IsZero() {
		fmt.Fprint(p.w, eraseLine)
		p.drawn = time.Time{}
	}
}
