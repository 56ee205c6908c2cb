package history

import (
	"cmp"
	"slices"
)

// Record is a value where a client saw it.
type Record struct {
	Offset int64
	Value  Value
}

// Partition is one partition of a topic. A topic that is created again has new ones.
type Partition struct {
	guarantee
	h    *History
	id   uint32
	name string

	values     offsetTable
	gaps       []gap
	keys       map[Key]*keyState // filled by Check, if Compacted
	trimmedTo  int64
	progressed bool
	deleted    bool
	end        *End
}

// Partition declares a partition.
func (h *History) Partition(name string, settings Settings) *Partition {
	h.mu.Lock()
	defer h.mu.Unlock()
	p := &Partition{h: h, id: uint32(len(h.partitions)), name: name, values: offsetTable{}, keys: map[Key]*keyState{}}
	h.addGuarantee(&p.guarantee, settings)
	h.partitions = append(h.partitions, p)
	return p
}

// Trim records that the records before offset are about to be deleted on request.
func (p *Partition) Trim(offset int64) {
	p.h.mu.Lock()
	defer p.h.mu.Unlock()
	p.trimmedTo = max(p.trimmedTo, offset)
}

// Deleted records that the topic is about to be deleted. What was seen of the
// partition must still agree, but nothing has to last.
func (p *Partition) Deleted() {
	p.h.mu.Lock()
	defer p.h.mu.Unlock()
	p.deleted = true
}

// End is the state of a partition when the run is over and the cluster has recovered.
type End struct {
	LogStart, LastStable, HighWatermark int64
	// Replicas and InSync count the assigned replicas and the ISR.
	Replicas, InSync int
}

// Final records the partition's last state, and all that a read_committed
// consumer finds in it from end.LogStart on.
func (p *Partition) Final(records []Record, end End) {
	p.h.mu.Lock()
	defer p.h.mu.Unlock()
	p.end = &end
	for _, r := range records {
		if w := p.observe(r); w != nil {
			w.flags |= kept
			p.h.expose(w)
		}
	}
}

// observe records the offset at which a value was seen. It returns nil for a value that was never sent here.
func (p *Partition) observe(r Record) *write {
	h := p.h
	if r.Value == 0 || int(r.Value) >= len(h.writes) || h.writes[r.Value].partition != p.id || r.Offset < 0 {
		h.flag(false, UnwrittenRead, p.name, "offset %d holds value %d, which was not sent there", r.Offset, r.Value)
		return nil
	}
	w, slot := &h.writes[r.Value], p.values.slot(r.Offset)
	if *slot == r.Value {
		return w
	}
	if *slot != 0 {
		h.flag(p.excuses(min(*slot, r.Value)), OffsetConflict, p.name, "offset %d held value %d, and then %d", r.Offset, *slot, r.Value)
	}
	*slot = r.Value
	if producer := h.producers[w.producer]; w.offset >= 0 && w.offset != r.Offset && producer.delivery == Idempotent {
		h.flag(p.excuses(r.Value) || p.mayForget(min(w.offset, r.Offset)), RepeatedWrite, p.name, "value %d of %s lies at offsets %d and %d", r.Value, producer.name, w.offset, r.Offset)
	}
	// Of a value that may repeat, the last copy outlives the others.
	w.offset = max(w.offset, r.Offset)
	return w
}

// mayForget reports whether a leader may lack the producer state for the write at an offset. A replica that
// starts copying at the log start has no state for the records before it.
func (p *Partition) mayForget(offset int64) bool { return p.Retention || offset < p.trimmedTo }

// mayDrop reports whether retention, deletion or compaction can have removed v.
func (p *Partition) mayDrop(v Value) bool {
	offset := p.h.writes[v].offset
	if offset < p.end.LogStart && (p.Retention || offset < p.trimmedTo) {
		return true
	}
	if p.end.LastStable < p.end.HighWatermark && offset >= p.end.LastStable {
		return true // It could not be read, which is a finding of its own.
	}
	return p.Compacted && p.superseded(v, offset)
}

func (p *Partition) checkEnd() {
	h, end := p.h, p.end
	if end == nil {
		if !p.deleted {
			h.flag(false, NoProgress, p.name, "it could not be read to its end")
		}
		return
	}
	if h.healedAt != 0 && !p.progressed {
		h.flag(false, NoProgress, p.name, "it acknowledged no new write")
	}
	if end.InSync < end.Replicas {
		h.flag(false, ShortISR, p.name, "%d of %d replicas are in sync", end.InSync, end.Replicas)
	}
	if end.LastStable < end.HighWatermark {
		h.flag(p.excuses(1), StuckLastStable, p.name, "it stands at %d, with the high watermark at %d", end.LastStable, end.HighWatermark)
	}
}

// offsetTable maps offsets to values in pages, so that a dense log costs four
// bytes a record and a wild offset costs one page.
type offsetTable map[int64]*[pageSize]Value

const pageSize = 256

func (t offsetTable) slot(offset int64) *Value {
	page := t[offset/pageSize]
	if page == nil {
		page = new([pageSize]Value)
		t[offset/pageSize] = page
	}
	return &page[offset%pageSize]
}

// Entry is a digest of what one replica stores at an offset. It may stand for a
// record or a batch, as long as every replica is described alike.
type Entry struct {
	Offset int64
	Sum    uint64
	// Key is a digest of the record's key.
	Key uint64
	// Lasting says that compaction can remove the record only for a later one with its
	// key: it is no tombstone, and not part of a transaction.
	Lasting bool
}

// Replica is one broker's copy of a partition.
type Replica struct {
	Node                    int32
	LogStart, HighWatermark int64
	// Entries is in order of offset.
	Entries []Entry
}

// Compare checks that replicas agree on all offsets that both hold as committed. Brokers compact at their own
// pace, so in a compacted partition one may lack an offset, unless it is the other's last record for that
// key.
func (p *Partition) Compare(replicas ...Replica) {
	p.h.mu.Lock()
	defer p.h.mu.Unlock()
	for i, a := range replicas {
		for j, b := range replicas {
			if i != j {
				p.compare(a, b, i < j)
			}
		}
	}
}

// compare looks for a's entries in b, and reports the first that is not there.
func (p *Partition) compare(a, b Replica, sums bool) {
	from, to := max(a.LogStart, b.LogStart), min(a.HighWatermark, b.HighWatermark)
	last := map[uint64]int64{}
	if p.Compacted {
		for _, e := range a.Entries {
			last[e.Key] = e.Offset
		}
	}
	for _, e := range a.Entries {
		if e.Offset < from || e.Offset >= to {
			continue
		}
		i, found := slices.BinarySearchFunc(b.Entries, e.Offset, func(e Entry, offset int64) int { return cmp.Compare(e.Offset, offset) })
		switch {
		case !found && !p.Compacted:
			p.h.flag(false, ReplicasDiffer, p.name, "broker %d has offset %d and broker %d does not", a.Node, e.Offset, b.Node)
			return
		case !found && e.Lasting && last[e.Key] == e.Offset:
			// Committed records that were lost may have superseded it on one broker alone.
			lossy := slices.ContainsFunc(p.h.guarantees, func(q *guarantee) bool { return q.excusesAt(0) })
			p.h.flag(lossy, ReplicasDiffer, p.name, "offset %d is its key's last on broker %d, and broker %d lacks it", e.Offset, a.Node, b.Node)
			return
		case found && sums && b.Entries[i].Sum != e.Sum:
			p.h.flag(false, ReplicasDiffer, p.name, "brokers %d and %d differ at offset %d", a.Node, b.Node, e.Offset)
			return
		}
	}
}
