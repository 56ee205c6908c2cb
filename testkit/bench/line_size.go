package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/procfs"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

// sizedLog is a broker with one partition.
type sizedLog struct {
	*target
	name, topic string
	records     int64
}

// newSizedLog starts a broker, and writes and syncs a log of that size.
func (b *bench) newSizedLog(s *system, size int64) *sizedLog {
	l := &sizedLog{target: s.start(b.t, 1)}
	l.topic = l.newTopic(1)
	l.awaitWritable(l.topic)
	l.append(size)
	l.eachSegment((*os.File).Sync)
	return l
}

// measureSize compares a log with one ten times its size.
func measureSize(b *bench) {
	var logs []*sizedLog
	for _, size := range []int64{b.LogBytes, 10 * b.LogBytes} {
		l := b.newSizedLog(b.systems[0], size+b.LogBytes/50) // so that both have just rolled
		l.name = figure(float64(size)/(1<<30)) + " GiB of log: "
		logs = append(logs, l)
	}
	const appending, lookup, restart = "append", "random lookup", "restart after kill -9"
	alternate(b.Rounds, logs, func(l *sizedLog) {
		b.report.add(l.system, l.name+appending, "MB/s", l.append(b.LogBytes/8).megabytesPerSecond())
		b.report.add(l.system, l.name+lookup, "µs", 1000*milliseconds(l.lookUp(b.Round/4)))
		b.report.add(l.system, l.name+restart, "ms", milliseconds(l.crash()))
		l.eachSegment((*os.File).Sync)
	})
	s := logs[0].system
	for _, what := range []string{appending, lookup, restart} {
		ratio := b.report.ratio(s, logs[0].name+what, logs[1].name+what)
		b.report.add(s, "the two logs, greater ÷ lesser: "+what, "ratio", max(ratio, 1/ratio), atMost(1.2, absolute))
	}
}

func (l *sizedLog) append(bytes int64) flow {
	gen, err := newGenerator(l.target, l.topic, largeRecords, 1)
	rig.Check(l.t, err)
	written, err := gen.run(time.Hour, bytes)
	rig.Check(l.t, err)
	l.records += written.records
	return written
}

func (l *sizedLog) eachSegment(do func(*os.File) error) {
	for _, path := range l.segments(l.topic) {
		file, err := os.Open(path)
		rig.Check(l.t, err)
		rig.Check(l.t, errors.Join(do(file), file.Close()))
	}
}

// lookUp fetches the batches of random offsets for that long, and gives the median time.
func (l *sizedLog) lookUp(length time.Duration) time.Duration {
	c := l.dial()
	request := kmsg.NewPtrFetchRequest()
	request.Version, request.ReplicaID = 12, -1
	request.Topics = []kmsg.FetchRequestTopic{{Topic: l.topic, Partitions: []kmsg.FetchRequestTopicPartition{kmsg.NewFetchRequestTopicPartition()}}}
	wanted := &request.Topics[0].Partitions[0]
	wanted.PartitionMaxBytes = 1
	var times []time.Duration
	for start := time.Now(); len(times) == 0 || time.Since(start) < length; {
		wanted.FetchOffset = rand.Int64N(l.records)
		from := time.Now()
		response := mustCall[*kmsg.FetchResponse](l.t, c, request)
		times = append(times, time.Since(from))
		got, _, err := batch.Split(response.Topics[0].Partitions[0].RecordBatches)
		if err != nil || got.BaseOffset() > wanted.FetchOffset || got.LastOffset() < wanted.FetchOffset {
			l.t.Fatalf("a fetch of offset %d did not give its batch: %v", wanted.FetchOffset, err)
		}
	}
	return percentile(times, 50)
}

// crash gives the time from the next launch until the log ends where it did.
func (l *sizedLog) crash() time.Duration {
	l.Brokers[0].Kill()
	start := time.Now()
	l.Brokers[0].Launch()
	l.awaitRecords(l.topic, l.records)
	return time.Since(start)
}

// gigabitLink is the pace of the slower reader, in MB/s.
const gigabitLink = 125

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
	for _, s := range b.defaultSystems() {
		l := b.newSizedLog(s, b.LogBytes*3/2)
		b.warm(l.target, b.WarmUp/2, func() { l.probe(l.topic, func() { l.readBehind(b.Round, 0) }) })
		logs = append(logs, l)
	}
	alternate(b.Rounds, logs, func(l *sizedLog) {
		b.report.add(l.system, alone, "ms", milliseconds(p99(l.probe(l.topic, func() { time.Sleep(long) }))))
		for _, r := range readers {
			l.eachSegment(evict)
			var rate float64
			var stalls []time.Duration
			before := l.diskBytes()
			latencies := l.probe(l.topic, func() {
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
			ratio := b.report.ratio(l.system, r.name+"produce p99", alone)
			b.report.add(l.system, r.name+"p99 with ÷ without", "ratio", ratio, atMost(2, absolute))
		}
	}
}

// diskBytes gives what the broker has had fetched from the disk, which shows that the cache was cold.
func (l *sizedLog) diskBytes() int64 {
	process, err := procfs.NewProc(l.Brokers[0].PID())
	rig.Check(l.t, err)
	counts, err := process.IO()
	rig.Check(l.t, err)
	return int64(counts.ReadBytes)
}

// lateness gives how late each tick of a timer came while during ran. The timer
// asks nothing of a broker, so it shows the stalls of the machine itself.
func lateness(t rig.T, during func()) (late []time.Duration) {
	due := time.Now()
	clock, err := newFineTicker(probePace)
	rig.Check(t, err)
	repeatDuring(t, during, func() error {
		due = due.Add(probePace)
		err := clock.wait()
		late = append(late, time.Since(due))
		return err
	})
	rig.Check(t, clock.close())
	return late
}

// readBehind reads the log from its start for that long, at a pace in MB/s or else as fast
// as it can, and gives the rate. The reader has a process of its own, so that Go's scheduler
// cannot make the timed writes wait for it.
func (l *sizedLog) readBehind(length time.Duration, pace int64) float64 {
	output := rig.Output(l.t, "", childCommand(l.t, "child-reader", l.Brokers[0].Addr, l.topic, fmt.Sprintf("%d %d", length, pace))...)
	rate, err := strconv.ParseFloat(strings.TrimSpace(output), 64)
	rig.Check(l.t, err)
	return rate
}

var errEnough = errors.New("read enough")

// readLog is the process of readBehind.
func readLog(args []string) error {
	var (
		length time.Duration
		pace   int64
		read   flow
	)
	if _, err := fmt.Sscan(args[2], &length, &pace); err != nil {
		return err
	}
	start := time.Now()
	err := readToEnd(args[0], args[1], []int32{0}, func(_ int32, got batch.Batch) error {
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
		return err
	}
	fmt.Println(read.megabytesPerSecond())
	return nil
}
