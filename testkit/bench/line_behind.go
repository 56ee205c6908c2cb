package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

const (
	// readerVariable turns this program into the reader. It has a process of its own,
	// so that Go's scheduler cannot make the timed writes wait for it.
	readerVariable = "BENCH_READER"
	// gigabitLink is the pace of the slower reader, in MB/s.
	gigabitLink = 125
)

// measureBehind times writes to a log, alone and while a consumer reads its start from disk.
func measureBehind(b *bench) {
	const prefix = "a reader far behind"
	const alone = prefix + ": produce p99 without it"
	readers := []struct {
		name string
		pace int64
	}{{fmt.Sprint(prefix, " at ", gigabitLink, " MB/s: "), gigabitLink}, {prefix + " at full speed: ", 0}}

	// A p99 takes thousands of writes. The reader at full speed would run out of log in that time.
	long := 5 * b.Round
	var logs []*sizedLog
	for _, s := range b.stockSystems() {
		l := b.newSizedLog(s, b.LogBytes*3/2)
		b.warm(l.target, b.WarmUp/2, func() { l.probe(func() { l.readBehind(b.Round, 0) }) })
		logs = append(logs, l)
	}
	alternate(b.Rounds, logs, func(l *sizedLog) {
		b.report.add(l.system, alone, "ms", milliseconds(p99(l.probe(func() { time.Sleep(long) }))))
		for _, r := range readers {
			l.eachSegment(evict)
			var rate float64
			var stalls []time.Duration
			before := l.diskBytes()
			latencies := l.probe(func() {
				if r.pace > 0 {
					rate = l.readBehind(long, r.pace)
				} else {
					stalls = lateness(b.t, func() { rate = l.readBehind(b.Round, 0) })
				}
			})
			b.report.add(l.system, r.name+"produce p50", "ms", milliseconds(percentile(latencies, 50)))
			b.report.add(l.system, r.name+"produce p99", "ms", milliseconds(p99(latencies)))
			if r.pace == 0 {
				b.report.add(l.system, r.name+"p99 lateness of an idle timer", "ms", milliseconds(p99(stalls)))
				b.report.add(l.system, r.name+"its rate", "MB/s", rate)
				b.report.add(l.system, r.name+"the broker's reading from disk", "MB/s", flow{bytes: l.diskBytes() - before, elapsed: b.Round}.megabytesPerSecond())
			}
		}
	})
	for _, l := range logs {
		for _, r := range readers {
			ratio := b.report.best(r.name+"produce p99", l.family).Median / b.report.best(alone, l.family).Median
			b.report.add(l.system, r.name+"p99 with ÷ without", "ratio", ratio, atMost(2, absolute))
		}
	}
}

func (l *sizedLog) probe(during func()) []time.Duration {
	c, err := dial(l.Brokers[0].Addr, loadTimeout)
	rig.Check(l.t, err)
	defer c.close()
	return probe(l.t, c, l.topic, during)
}

// diskBytes gives what the broker has had fetched from the disk, which shows that the cache was cold.
func (l *sizedLog) diskBytes() (n int64) {
	counts, err := os.ReadFile(fmt.Sprintf("/proc/%d/io", l.Brokers[0].PID()))
	rig.Check(l.t, err)
	_, rest, _ := strings.Cut(string(counts), "\nread_bytes:")
	_, err = fmt.Sscan(rest, &n)
	rig.Check(l.t, err)
	return n
}

// lateness gives how late each tick of a timer came while during ran. The timer
// asks nothing of a broker, so it shows the stalls of the machine itself.
func lateness(t rig.T, during func()) (late []time.Duration) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	due := time.Now()
	clock, err := newMetronome(probePace)
	rig.Check(t, err)
	var group errgroup.Group
	group.Go(func() (err error) {
		for err == nil && (len(late) == 0 || ctx.Err() == nil) {
			err, due = clock.wait(), due.Add(probePace)
			late = append(late, time.Since(due))
		}
		return errors.Join(err, clock.close())
	})
	during()
	cancel()
	rig.Check(t, group.Wait())
	return late
}

// readBehind reads the log from its start for that long, at a pace in MB/s or else
// as fast as it can, and gives the rate.
func (l *sizedLog) readBehind(length time.Duration, pace int64) (rate float64) {
	self, err := os.Executable()
	rig.Check(l.t, err)
	reader := exec.Command(self)
	reader.Env = append(os.Environ(), fmt.Sprintf("%s=%s %s %d %d", readerVariable, l.Brokers[0].Addr, l.topic, length, pace))
	reader.Stderr = os.Stderr
	out, err := reader.Output()
	rig.Check(l.t, err)
	_, err = fmt.Sscan(string(out), &rate)
	rig.Check(l.t, err)
	return rate
}

var errEnough = errors.New("read enough")

// readIfAsked returns only in a process that is not the reader.
func readIfAsked() {
	var (
		addr, topic string
		length      time.Duration
		pace        int64
		read        flow
	)
	if _, err := fmt.Sscan(os.Getenv(readerVariable), &addr, &topic, &length, &pace); err != nil {
		return
	}
	start := time.Now()
	err := readToEnd(addr, topic, []int32{0}, func(_ int32, got batch.Batch) error {
		read.bytes += int64(len(got))
		if pace > 0 {
			time.Sleep(time.Duration(read.bytes/pace)*time.Microsecond - time.Since(start))
		}
		read.elapsed = time.Since(start)
		if read.elapsed >= length {
			return errEnough
		}
		return got.Verify()
	})
	if err != nil && !errors.Is(err, errEnough) {
		fmt.Fprintln(os.Stderr, "reader:", err)
		os.Exit(1)
	}
	fmt.Println(read.megabytesPerSecond())
	os.Exit(0)
}
