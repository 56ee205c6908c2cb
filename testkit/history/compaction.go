package history

// keyState is what the whole run shows of one key of a compacted partition.
type keyState struct {
	// last is the highest offset of a write that is, or may be, visible to readers.
	last int64
	// deletedAt is the highest offset of a tombstone that certainly committed.
	deletedAt int64
	// hidden says that a write which nobody saw may have superseded any record of the key. That can be a
	// tombstone that expired, or any write to a topic that was deleted.
	hidden bool
}

func (p *Partition) noteKey(v Value) {
	w := &p.h.writes[v]
	k := p.keys[w.key]
	if k == nil {
		k = &keyState{last: -1, deletedAt: -1}
		p.keys[w.key] = k
	}
	committed := p.h.committed(w)
	if w.is(refused) || !committed && p.h.txns[w.txn].outcome != unknown {
		return
	}
	mayVanish := w.is(tombstone) || p.end == nil
	if committed || mayVanish {
		k.last = max(k.last, w.offset)
	}
	// A retry without sequence numbers may have left a later copy that nobody saw.
	if mayVanish && (w.offset < 0 || p.h.producers[w.producer].delivery != Idempotent) {
		k.hidden = true
	}
	if w.is(tombstone) && committed && !p.excuses(v) {
		k.deletedAt = max(k.deletedAt, w.offset)
	}
}

// superseded reports whether compaction may remove the copy of v at offset.
func (p *Partition) superseded(v Value, offset int64) bool {
	w := &p.h.writes[v]
	k := p.keys[w.key]
	return w.is(tombstone) || k.last > offset || k.hidden
}

// checkDeleted finds a record that outlived the tombstone which deleted it.
func (p *Partition) checkDeleted(v Value) {
	if !p.Compacted {
		return
	}
	w := &p.h.writes[v]
	k := p.keys[w.key]
	if w.is(tombstone) || k.deletedAt <= w.offset || k.last > k.deletedAt {
		return
	}
	if !p.h.writes[*p.values.slot(k.deletedAt)].is(kept) {
		p.h.flag(p.excuses(v), DeletedKeyBack, p.name, "key %d was deleted at offset %d, but the tombstone is gone and offset %d is not", w.key, k.deletedAt, w.offset)
	}
}
