package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"time"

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

// measureSize compares a log with one ten times its size, and then reads the large
// one from disk.
func measureSize(b *bench) {
	var logs []*sizedLog
	for _, size := range []int64{b.LogBytes, 10 * b.LogBytes} {
		l := &sizedLog{target: b.systems[0].target(b.t, 1), name: figure(float64(size)/(1<<30)) + " GiB of log: "}
		l.Start()
		l.topic = l.newTopic(1)
		l.awaitWritable(l.topic)
		l.append(size + b.LogBytes/50) // so that both have just rolled
		l.eachSegment((*os.File).Sync)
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
		small, large := b.report.best(logs[0].name+what, s.family).Median, b.report.best(logs[1].name+what, s.family).Median
		b.report.add(s, "the two logs, greater ÷ lesser: "+what, "ratio", max(small, large)/min(small, large), atMost(1.2, absolute))
	}
	logs[0].kill()
	b.measureFarBehind(logs[1])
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
	c, err := dial(l.Brokers[0].Addr, loadTimeout)
	rig.Check(l.t, err)
	defer c.close()
	request := kmsg.NewPtrFetchRequest()
	request.Version, request.ReplicaID = 12, -1
	request.Topics = []kmsg.FetchRequestTopic{{Topic: l.topic, Partitions: []kmsg.FetchRequestTopicPartition{kmsg.NewFetchRequestTopicPartition()}}}
	wanted := &request.Topics[0].Partitions[0]
	wanted.PartitionMaxBytes = 1
	var times []time.Duration
	for start := time.Now(); len(times) == 0 || time.Since(start) < length; {
		wanted.FetchOffset = rand.Int64N(l.records)
		from := time.Now()
		response, err := c.call(request)
		rig.Check(l.t, err)
		times = append(times, time.Since(from))
		got, _, err := batch.Split(response.(*kmsg.FetchResponse).Topics[0].Partitions[0].RecordBatches)
		if err != nil || got.BaseOffset() > wanted.FetchOffset || got.LastOffset() < wanted.FetchOffset {
			l.t.Fatalf("a fetch of offset %d did not give its batch: %v", wanted.FetchOffset, err)
		}
	}
	return percentile(times, 50)
}

// crash gives the time from the next launch until the log ends where it did.
func (l *sizedLog) crash() time.Duration {
	broker := l.Brokers[0]
	broker.Kill()
	start := time.Now()
	broker.Launch()
	broker.Await("the whole log", func() error {
		end, err := rig.EndOffset(broker.Addr, l.topic, 0)
		if err == nil && end != l.records {
			err = fmt.Errorf("it ends at %d, but %d records were acknowledged", end, l.records)
		}
		return err
	})
	return time.Since(start)
}

var errEnough = errors.New("read enough")

// measureFarBehind times writes to a log, alone and while a consumer reads its start from disk.
func (b *bench) measureFarBehind(l *sizedLog) {
	const prefix = "a reader far behind: "
	const alone, beside = prefix + "produce p99 without it", prefix + "produce p99 with it"
	addr := l.Brokers[0].Addr
	c, err := dial(addr, loadTimeout)
	rig.Check(b.t, err)
	defer c.close()
	for range b.Rounds {
		l.eachSegment(evict)
		b.report.add(l.system, alone, "ms", milliseconds(p99(probe(b.t, c, l.topic, func() { time.Sleep(b.Round) }))))
		var read flow
		latencies := probe(b.t, c, l.topic, func() {
			start := time.Now()
			err = readToEnd(addr, l.topic, []int32{0}, func(_ int32, got batch.Batch) error {
				read.bytes += int64(len(got))
				if read.elapsed = time.Since(start); read.elapsed >= b.Round {
					return errEnough
				}
				return got.Verify()
			})
		})
		if !errors.Is(err, errEnough) {
			rig.Check(b.t, err)
		}
		b.report.add(l.system, beside, "ms", milliseconds(p99(latencies)))
		b.report.add(l.system, prefix+"its rate from disk", "MB/s", read.megabytesPerSecond())
	}
	b.report.add(l.system, prefix+"p99 with ÷ without", "ratio", b.report.best(beside, l.family).Median/b.report.best(alone, l.family).Median, atMost(2, absolute))
}
