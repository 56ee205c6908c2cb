package main

import (
	"errors"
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
