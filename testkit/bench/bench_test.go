package main

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/troupe-mq/troupe/messages/batch"
)

func TestMain(m *testing.M) {
	runChildIfAsked()
	m.Run()
}

func TestRecordCountsAcceptOnlyWhatWasSent(t *testing.T) {
	template := smallRecords.build(7)
	if len(template) > smallRecords.batchBytes || len(template) < smallRecords.batchBytes-2*smallRecords.recordBytes {
		t.Fatalf("a batch of %d bytes, want just under %d", len(template), smallRecords.batchBytes)
	}
	nth := func(n int32) batch.Batch {
		first, other := slices.Clone(template), slices.Clone(template)
		setSequence(n*template.Count(), first, [][]byte{other})
		return other
	}
	damaged := nth(2)
	damaged[len(damaged)-5] ^= 1

	for name, c := range map[string]struct {
		read []batch.Batch
		ok   bool
	}{
		"all":           {[]batch.Batch{nth(0), nth(1), nth(2)}, true},
		"a gap":         {[]batch.Batch{nth(0), nth(2), nth(3)}, false},
		"a repeat":      {[]batch.Batch{nth(0), nth(1), nth(1)}, false},
		"a lost tail":   {[]batch.Batch{nth(0), nth(1)}, false},
		"a flipped bit": {[]batch.Batch{nth(0), nth(1), damaged}, false},
	} {
		read, ok := recordCounts{}, true
		for _, b := range c.read {
			ok = ok && read.add(0, b) == nil
		}
		ok = ok && read.check(recordCounts{{0, 7}: 3 * int64(template.Count())}) == nil
		if ok != c.ok {
			t.Errorf("%s: accepted is %v", name, ok)
		}
	}
}

func TestTable(t *testing.T) {
	known := knownSystems()
	ours, hasDefaults, tuned := known[0], known[1], known[2]
	r := &report{Machine: "A machine", Families: []string{troupe, kafka}}
	r.begin("good")
	for _, v := range []float64{1500.4, 900, 1200} {
		r.add(ours, "produce", "MB/s", v, atLeast(1.5, kafka), atLeast(0.9, pipe))
	}
	r.add(hasDefaults, "produce", "MB/s", 650)
	r.add(tuned, "produce", "MB/s", 600)
	r.add(tuned, "produce", "MB/s", 800)
	r.add(ours, "p99", "ms", 0.12345, atMost(0.5, kafka), atMost(1, absolute))
	r.add(hasDefaults, "p99", "ms", 0.2)
	r.add(tuned, "p99", "ms", 0.3)
	r.mute(true)
	r.add(ours, "p99", "ms", 100)
	r.begin("failed")
	r.add(ours, "doubtful", "s", 1)
	r.discard()

	want := `| measure | unit | Troupe          | Kafka         | ÷ Kafka | target                    | met         |
| ---     | ---  | ---             | ---           | ---     | ---                       | ---         |
| produce | MB/s | 1200 (900–1500) | 700 (600–800) | 1.71    | ≥ 1.5× Kafka, ≥ 0.9× pipe | yes, ?      |
| p99     | ms   | 0.123           | 0.200         | 0.617   | ≤ 0.5× Kafka, ≤ 1         | **no**, yes |

Median (least–greatest). A machine.
`
	if got := r.markdown(); got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
}

func TestAlternateReversesEachRound(t *testing.T) {
	var order string
	alternate(3, []string{"a", "b"}, func(s string) { order += s })
	if order != "abbaab" {
		t.Errorf("order %s", order)
	}
}

func TestRatesAndLatenciesMustStayNearTheBaseline(t *testing.T) {
	ours, earlier := knownSystems()[0], &system{name: baseline, family: baseline}
	r := &report{Families: []string{troupe, baseline}}
	r.begin("rate")
	for range 2 {
		for unit, values := range map[string][2]float64{"MB/s": {94, 100}, "ms": {1.04, 1}, "MB": {30, 20}} {
			r.add(earlier, unit, unit, values[1])
			r.add(ours, unit, unit, values[0])
		}
	}
	table := strings.Join(strings.Fields(r.markdown()), " ")
	for _, want := range []string{"| 0.940 | ≥ 0.95× baseline | **no** |", "| 1.04 | ≤ 1.05× baseline | yes |", "| 1.50 | | |"} {
		if !strings.Contains(table, want) {
			t.Errorf("no %q in:\n%s", want, r.markdown())
		}
	}
}

func TestP99(t *testing.T) {
	var latencies []time.Duration
	for d := time.Duration(200); d > 0; d-- {
		latencies = append(latencies, d)
	}
	if many, one := p99(latencies), p99(latencies[:1]); many != 198 || one != 200 {
		t.Errorf("got %d and %d, want 198 and 200", many, one)
	}
}

func TestBadOptions(t *testing.T) {
	for args, want := range map[string]string{
		"-lines rate,speed": `no line is called "speed"`,
		"-systems pulsar":   `no system is called "pulsar"`,
		"-rounds 0":         "must be positive",
		"-baseline ./none":  "the earlier binary",
		"rate":              "unexpected argument",
	} {
		if err := run(strings.Fields(args)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", args, err, want)
		}
	}
}
