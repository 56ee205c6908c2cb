package history

// Value names one write. The producer puts it in the record, and readers report
// it back. Zero is no write's value.
type Value uint32

// Key is a record's key, for compacted partitions.
type Key uint32

type writeFlags uint8

const (
	acked     writeFlags = 1 << iota // under acks=all
	refused                          // certainly in no log
	polled                           // a consumer saw it
	exposed                          // a read_committed reader saw it
	kept                             // in the final log
	tombstone                        // deletes its key
)

type write struct {
	offset    int64 // where it was first acknowledged or seen, or -1
	partition uint32
	producer  uint32
	txn       uint32
	key       Key
	flags     writeFlags
}

func (w *write) is(flags writeFlags) bool { return w.flags&flags != 0 }

// Delivery is what a producer's settings promise.
type Delivery uint8

const (
	// Idempotent is acks=all with sequence numbers: once, and in order.
	Idempotent Delivery = iota
	// AtLeastOnce is acks=all without them: retries may repeat and reorder.
	AtLeastOnce
	// BestEffort is acks=1 or 0: a record is safe only once a consumer has seen it.
	BestEffort
)

// Producer is one producer ID and epoch. A client that gives up on a write whose
// outcome it does not know carries on as a new Producer.
type Producer struct {
	h        *History
	id       uint32
	name     string
	delivery Delivery
	txn      uint32 // the open transaction, or 0
}

// Producer declares a producer.
func (h *History) Producer(name string, delivery Delivery) *Producer {
	h.mu.Lock()
	defer h.mu.Unlock()
	p := &Producer{h: h, id: uint32(len(h.producers)), name: name, delivery: delivery}
	h.producers = append(h.producers, p)
	return p
}

// Send records a write that is about to be made, in the open transaction if
// there is one. Calls must come in the order in which the records are produced.
func (p *Producer) Send(to *Partition, key Key) Value { return p.send(to, key, 0) }

// SendTombstone is Send for a record that deletes its key.
func (p *Producer) SendTombstone(to *Partition, key Key) Value { return p.send(to, key, tombstone) }

func (p *Producer) send(to *Partition, key Key, flags writeFlags) Value {
	h := p.h
	h.mu.Lock()
	defer h.mu.Unlock()
	v := Value(len(h.writes))
	h.writes = append(h.writes, write{offset: -1, partition: to.id, producer: p.id, txn: p.txn, key: key, flags: flags})
	if p.txn != 0 {
		h.txns[p.txn].values = append(h.txns[p.txn].values, v)
	}
	return v
}

// Acknowledge records that a broker accepted a write at an offset.
func (h *History) Acknowledge(v Value, offset int64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	w := &h.writes[v]
	p := h.partitions[w.partition]
	h.report.Acknowledged++
	if h.healedAt != 0 && v >= h.healedAt {
		p.progressed = true
	}
	if h.producers[w.producer].delivery != BestEffort {
		w.flags |= acked
		p.observe(Record{offset, v})
	}
}

// Refuse records that every attempt at a write got an error which says that it
// was not appended. A timeout or a lost leader says no such thing.
func (h *History) Refuse(v Value) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.writes[v].flags |= refused
}

// OutOfSequence records that a broker called v out of order, although all before
// it from its producer, up to last, were acknowledged. last is 0 if there were none.
func (h *History) OutOfSequence(v, last Value) {
	h.mu.Lock()
	defer h.mu.Unlock()
	w := &h.writes[v]
	p := h.partitions[w.partition]
	h.flag(p.excuses(last) || last != 0 && p.mayForget(h.writes[last].offset), ForgottenProducer, p.name, "value %d of %s was refused as out of order", v, h.producers[w.producer].name)
}

// checkOrder finds idempotent writes that lie before ones sent earlier.
func (h *History) checkOrder() {
	type stream struct{ producer, partition uint32 }
	latest := map[stream]Value{}
	for i := range h.writes[1:] {
		v := Value(i + 1)
		w := &h.writes[v]
		producer, p := h.producers[w.producer], h.partitions[w.partition]
		if w.offset < 0 || producer.delivery != Idempotent {
			continue
		}
		s := stream{w.producer, w.partition}
		if before := latest[s]; before != 0 && h.writes[before].offset > w.offset {
			h.flag(p.excuses(before) || p.mayForget(w.offset), ReorderedWrite, p.name, "%s sent value %d before %d, but they lie at offsets %d and %d",
				producer.name, before, v, h.writes[before].offset, w.offset)
		}
		latest[s] = v
	}
}

// checkWrites compares each write with the final log.
func (h *History) checkWrites() {
	for i := range h.writes[1:] {
		v := Value(i + 1)
		if w := &h.writes[v]; h.partitions[w.partition].Compacted {
			h.partitions[w.partition].noteKey(v)
		}
	}
	for i := range h.writes[1:] {
		v := Value(i + 1)
		w := &h.writes[v]
		p := h.partitions[w.partition]
		switch {
		case w.is(refused) && w.is(polled|kept):
			h.flag(false, UncommittedRead, p.name, "value %d was refused, yet read at offset %d", v, w.offset)
		case w.is(kept):
			p.checkDeleted(v)
		case p.end == nil || !w.is(acked|polled) || !h.committed(w) || p.mayDrop(v):
		case p.Compacted:
			h.flag(p.excuses(v), LiveKeyLost, p.name, "value %d at offset %d was the last for key %d, and is gone", v, w.offset, w.key)
		case w.txn != 0:
			h.flag(p.excuses(v), TornTransaction, h.txns[w.txn].name, "it committed, but value %d is missing from offset %d of %s", v, w.offset, p.name)
		case w.is(acked):
			h.flag(p.excuses(v), LostWrite, p.name, "value %d was acknowledged at offset %d, and is gone", v, w.offset)
		default:
			h.flag(p.excuses(v), UncommittedRead, p.name, "value %d was read at offset %d, and is gone", v, w.offset)
		}
	}
}
