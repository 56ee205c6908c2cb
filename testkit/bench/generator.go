package main

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"maps"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

// inFlight is the Java producer's limit of unanswered requests on a connection.
const inFlight = 5

// batchShape is the form of the batches in a load.
type batchShape struct {
	name string
	// batchBytes bounds a batch of several records, before compression.
	recordBytes, batchBytes int
	codec                   batch.Codec
	// onePartition gives each producer one partition instead of all.
	onePartition bool
}

// build gives a batch of as many records as fit.
func (s batchShape) build(producerID int64) batch.Batch {
	const recordOverhead = 12
	builder := batch.Builder{Codec: s.codec, Producer: &batch.Producer{ID: producerID}}
	now := time.Now().UnixMilli()
	for builder.Count() == 0 || builder.Size()+s.recordBytes+recordOverhead <= s.batchBytes {
		builder.Add(now, nil, s.value())
	}
	return builder.Build()
}

// value gives random bytes or, for a codec to work on, JSON with random numbers.
func (s batchShape) value() (value []byte) {
	for len(value) < s.recordBytes {
		if s.codec == batch.None {
			value = binary.LittleEndian.AppendUint64(value, rand.Uint64())
		} else {
			value = fmt.Appendf(value, `{"user":%d,"action":"view","page":"/items/%d","status":200,"millis":%d},`, rand.IntN(1e6), rand.IntN(1e4), rand.IntN(500))
		}
	}
	return value[:s.recordBytes]
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// setSequence sets the first sequence number of a batch in place, and copies its new header to the copies
// of the batch that go to other partitions.
func setSequence(sequence int32, first []byte, copies [][]byte) {
	const crcAt, attributesAt, sequenceAt = 17, 21, 53
	binary.BigEndian.PutUint32(first[sequenceAt:], uint32(sequence))
	binary.BigEndian.PutUint32(first[crcAt:], crc32.Checksum(first[attributesAt:], castagnoli))
	for _, other := range copies {
		copy(other, first[:batch.HeaderSize])
	}
}

// stream is one idempotent producer's connection to one broker. Like a saturated
// Java producer, it puts a batch for each partition led there into every request.
type stream struct {
	conn       *conn
	producerID int64
	partitions []int32
	batch      batch.Batch
	frame      []byte
	copies     [][]byte // the batches within frame
	answered   int64    // requests
}

// generator is the streams that load one topic.
type generator []*stream

func newGenerator(g *target, topic string, s batchShape, producers int) (gen generator, err error) {
	leaders, err := g.leaders(topic)
	if err != nil {
		return nil, err
	}
	for i := range producers {
		id := g.newProducerID()
		records := s.build(id)
		first, step := 0, 1
		if s.onePartition {
			first, step = i%len(leaders), len(leaders)
		}
		for addr, partitions := range byLeader(leaders, first, step) {
			c, err := dial(addr, loadTimeout)
			if err != nil {
				gen.close()
				return nil, err
			}
			st := &stream{conn: c, producerID: id, partitions: partitions, batch: records}
			st.frame = encode(c.produceRequest(topic, records, partitions...))
			for _, piece := range bytes.SplitAfter(st.frame, records)[:len(partitions)] {
				st.copies = append(st.copies, piece[len(piece)-len(records):])
			}
			gen = append(gen, st)
		}
	}
	return gen, nil
}

// byLeader groups every step-th partition, from first on, by its leader's address.
func byLeader(leaders []string, first, step int) map[string][]int32 {
	groups := map[string][]int32{}
	for p := first; p < len(leaders); p += step {
		groups[leaders[p]] = append(groups[leaders[p]], int32(p))
	}
	return groups
}

func (g *target) newProducerID() (id int64) {
	request := kmsg.NewPtrInitProducerIDRequest()
	request.Version = 2
	rig.Eventually(g.t, "a producer ID", func() error {
		response, err := rig.Request(g.Brokers[0].Addr, request)
		if err != nil {
			return err
		}
		answer := response.(*kmsg.InitProducerIDResponse)
		id = answer.ProducerID
		return kerr.ErrorForCode(answer.ErrorCode)
	})
	return id
}

func (gen generator) close() {
	for _, s := range gen {
		s.conn.close()
	}
}

// run produces until the time is up or maxBytes have been sent, waits for the
// answers, and closes the connections.
func (gen generator) run(length time.Duration, maxBytes int64) (flow, error) {
	defer gen.close()
	var sentBytes atomic.Int64
	start := time.Now()
	maySend := func(bytes int) bool { return time.Since(start) < length && sentBytes.Add(int64(bytes)) <= maxBytes }
	var group errgroup.Group
	for _, s := range gen {
		group.Go(func() error { return s.run(maySend) })
	}
	err := group.Wait()
	total := flow{elapsed: time.Since(start)}
	for _, s := range gen {
		batches := s.answered * int64(len(s.partitions))
		total.bytes += batches * int64(len(s.batch))
		total.records += batches * int64(s.batch.Count())
	}
	return total, err
}

func (s *stream) run(maySend func(bytes int) bool) error {
	response := &kmsg.ProduceResponse{Version: 9}
	var sent int64
	for {
		// Each stream sends at least once, so that no rate is of nothing.
		for sent-s.answered < inFlight && (maySend(len(s.frame)) || sent == 0) {
			if err := s.send(sent); err != nil {
				return err
			}
			sent++
		}
		if s.answered == sent {
			return nil
		}
		if err := s.await(response); err != nil {
			return err
		}
	}
}

// send sends the stream's nth request.
func (s *stream) send(n int64) error {
	setSequence(int32(n*int64(s.batch.Count())), s.copies[0], s.copies[1:])
	return s.conn.send(s.frame)
}

// await takes the next answer.
func (s *stream) await(response *kmsg.ProduceResponse) error {
	if err := s.conn.receive(response); err != nil {
		return err
	}
	if err := checkProduced(response, len(s.partitions)); err != nil {
		return err
	}
	s.answered++
	return nil
}

// acknowledged gives what the brokers said they had stored.
func (gen generator) acknowledged() recordCounts {
	l := recordCounts{}
	for _, s := range gen {
		for _, p := range s.partitions {
			l[source{p, s.producerID}] = s.answered * int64(s.batch.Count())
		}
	}
	return l
}

// flow is an amount of records moved. Bytes are those of whole batches.
type flow struct {
	bytes, records int64
	elapsed        time.Duration
}

func (f *flow) add(g flow) {
	f.bytes += g.bytes
	f.records += g.records
	f.elapsed += g.elapsed
}

func (f flow) megabytesPerSecond() float64 { return float64(f.bytes) / 1e6 / f.elapsed.Seconds() }

// perGigabyte gives the seconds of CPU that each GB of the flow took.
func (f flow) perGigabyte(cpu time.Duration) float64 { return cpu.Seconds() / (float64(f.bytes) / 1e9) }

// source is one producer's writes to one partition.
type source struct {
	partition  int32
	producerID int64
}

// recordCounts counts records by their source.
type recordCounts map[source]int64

// add counts a batch, which must be intact and have the next sequence number of its source.
func (l recordCounts) add(partition int32, b batch.Batch) error {
	if err := b.Verify(); err != nil {
		return fmt.Errorf("partition %d, offset %d: %w", partition, b.BaseOffset(), err)
	}
	if b.ProducerID() < 0 {
		return nil // written before the load
	}
	from := source{partition, b.ProducerID()}
	if got := int64(b.BaseSequence()); got != l[from] {
		return fmt.Errorf("partition %d, offset %d: producer %d has sequence %d, want %d", partition, b.BaseOffset(), from.producerID, got, l[from])
	}
	l[from] += int64(b.Count())
	return nil
}

func (l recordCounts) check(acknowledged recordCounts) error {
	if !maps.Equal(l, acknowledged) {
		return fmt.Errorf("records by partition and producer: read %v, but %v were acknowledged", l, acknowledged)
	}
	return nil
}
