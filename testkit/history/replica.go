package history

import (
	"cmp"
	"slices"
)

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
