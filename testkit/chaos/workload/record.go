package workload

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/testkit/history"
)

// A compacted partition has hot keys, which are soon replaced, and cold ones, which
// must outlive many passes of the cleaner. Key 0 is left for the audit.
const hotKeys, coldKeys = 100, 20000

// nextRecord declares a producer's next write to a partition in the history, and returns its record.
func (l *Load) nextRecord(random *rand.Rand, producer *history.Producer, to *partition) (history.Value, Record) {
	key := history.Key(1 + random.IntN(hotKeys))
	if random.IntN(4) == 0 {
		key += history.Key(random.IntN(coldKeys))
	}
	if to.Topic == stock && random.IntN(10) == 0 {
		value := producer.SendTombstone(to.history, key)
		record := newRecord(to, key, value)
		record.Value = nil
		return value, record
	}
	value := producer.Send(to.history, key)
	l.newest.Store(uint32(value))
	return value, newRecord(to, key, value)
}

func newRecord(to *partition, key history.Key, value history.Value) Record {
	r := Record{TopicPartition: to.TopicPartition, Key: binary.BigEndian.AppendUint32(nil, uint32(key)), Tag: binary.BigEndian.AppendUint32(nil, uint32(value))}
	r.Value = payload(r)
	return r
}

// payload is about 100 bytes that follow from the tag and the key, so that a reader can check them.
func payload(r Record) []byte { return bytes.Repeat(append(bytes.Clone(r.Tag), r.Key...), 12) }

// seen returns a polled record in the history's terms.
func (l *Load) seen(r Record) history.Record {
	if len(r.Tag) != 4 || !bytes.Equal(r.Value, payload(r)) && (r.Value != nil || r.Topic != stock) {
		l.fail("a consumer", fmt.Errorf("offset %d of %s-%d is garbled: tag %x, key %x, value %x", r.Offset, r.Topic, r.Partition, r.Tag, r.Key, r.Value))
		return history.Record{Offset: r.Offset}
	}
	return history.Record{Offset: r.Offset, Value: history.Value(binary.BigEndian.Uint32(r.Tag))}
}

func (l *Load) acknowledge(p *partition, value history.Value, offset int64) {
	l.History.Acknowledge(value, offset)
	p.acknowledged.Store(uint32(value))
}

// nextOffsets returns what to commit after a poll.
func nextOffsets(records []Record) map[client.TopicPartition]int64 {
	next := map[client.TopicPartition]int64{}
	for _, r := range records {
		next[r.TopicPartition] = r.Offset + 1
	}
	return next
}
