package display

import (
	"fmt"
	"strconv"
	"time"
)

// Bytes is a size, shown in powers of 1000.
type Bytes int64

func (b Bytes) String() string {
	if b < 1000 {
		return fmt.Sprintf("%d B", int64(b))
	}
	size, unit := float64(b)/1000, 0
	for ; size >= 999.95; unit++ {
		size /= 1000
	}
	return fmt.Sprintf("%.1f %cB", size, "kMGTPE"[unit])
}

// Count is an amount, shown with its thousands apart. Offsets and IDs get copied into
// other commands, so they stay plain integers.
type Count int64

func (c Count) String() string {
	text := strconv.FormatInt(int64(c), 10)
	for i := len(text) - 3; i > 0 && text[i-1] != '-'; i -= 3 {
		text = text[:i] + "," + text[i:]
	}
	return text
}

// Plural gives "1 topic" or "2 topics".
func Plural[N ~int | ~int16 | ~int32 | ~int64](n N, noun string) string {
	switch {
	case n == 1:
	case noun == "batch":
		noun += "es"
	default:
		noun += "s"
	}
	return Count(n).String() + " " + noun
}

// Duration gives d in at most two units.
func Duration(d time.Duration) string {
	const day = 24 * time.Hour
	switch {
	case d <= 0:
		return "0s"
	case d < 10*time.Millisecond:
		return fmt.Sprintf("%.2fms", d.Seconds()*1000)
	case d < time.Second:
		return fmt.Sprintf("%dms", d.Milliseconds())
	case d < 10*time.Second:
		return fmt.Sprintf("%.1fs", d.Seconds())
	case d < time.Minute:
		return fmt.Sprintf("%ds", d/time.Second)
	case d < time.Hour:
		return twoUnits(d/time.Minute, "m", d%time.Minute/time.Second, "s")
	case d < day:
		return twoUnits(d/time.Hour, "h", d%time.Hour/time.Minute, "m")
	default:
		return twoUnits(d/day, "d", d%day/time.Hour, "h")
	}
}

func twoUnits(large time.Duration, largeUnit string, small time.Duration, smallUnit string) string {
	if small == 0 {
		return fmt.Sprintf("%d%s", large, largeUnit)
	}
	return fmt.Sprintf("%d%s%02d%s", large, largeUnit, small, smallUnit)
}

// Ago gives how long ago t was, or nothing for the zero time.
func Ago(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return Duration(time.Since(t)) + " ago"
}
