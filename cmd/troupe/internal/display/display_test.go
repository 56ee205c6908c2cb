package display

import (
	"fmt"
	"math"
	"strings"
	"testing"
	"time"
)

func TestSafe(t *testing.T) {
	for text, want := range map[string]string{
		`plain 'é' 日本 \n`:    `plain 'é' 日本 \n`,
		"a\x1b[2Jb\r\n\t":    `a\x1b[2Jb\r\n\t`,
		"\u009b1m\x7f":       `\u009b1m\x7f`,
		"abc\u202edef\u2028": `abc\u202edef\u2028`,
		"\xff\xc3 \uFFFD":    `\xff\xc3 ` + "\uFFFD",
	} {
		if got := Safe(text); got != want {
			t.Errorf("Safe(%q) = %q, want %q", text, got, want)
		}
	}
}

func TestQuantities(t *testing.T) {
	got := fmt.Sprintln(Bytes(999), Bytes(1000), Bytes(999_999), Bytes(math.MaxInt64), Count(-123), Count(-1234567), Count(100000),
		Duration(-1), Duration(1234*time.Microsecond), Duration(61*time.Second), Duration(49*time.Hour), Plural(1, "topic"), Plural(1000, "batch"))
	if want := "999 B 1.0 kB 1.0 MB 9.2 EB -123 -1,234,567 100,000 0s 1.23ms 1m01s 2d01h 1 topic 1,000 batches\n"; got != want {
		t.Errorf("got %swant %s", got, want)
	}
}

func TestPageLinesUp(t *testing.T) {
	var page Page
	page.Field("Topic", "a\nb")
	page.Field("Empty", "")
	page.Field("Partitions", 2)
	page.Gap()
	table := page.Table("NAME", "SIZE", "ISR")
	table.Row("日本語", new(Bytes(1500)), []int32{1, 2})
	table.Row(Alert("e\u0301"), (*Bytes)(nil), []int32{})
	want := "Topic       a\\nb\nPartitions  2\n\nNAME      SIZE  ISR\n日本語  1.5 kB  1,2\ne\u0301            -  -\n"
	if got := page.String(); got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
	page.Colour = true
	if got := page.String(); !strings.Contains(got, red) || strings.NewReplacer(bold, "", red, "", plain, "").Replace(got) != want {
		t.Errorf("in colour: %q", got)
	}
}

func TestProgressLine(t *testing.T) {
	p := NewProgress(nil, 100, "Moving", InBytes)
	if got, want := p.line(2500, 10000, 5*time.Second), "Moving  ██████░░░░░░░░░░░░░░░░░░  25%  2.5 kB of 10.0 kB  500 B/s  16s left"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	p.width = 11
	if got := p.line(20, 10, 0); got != "Moving  ██" {
		t.Errorf("on a narrow terminal: %q", got)
	}
}
