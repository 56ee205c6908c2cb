package history

import "fmt"

type outcome uint8

const (
	unasked outcome = iota // no commit was sent, so it can only abort
	unknown
	succeeded
	failed
)

// Transaction is the writes and offsets between a producer's Begin and its end.
type Transaction struct {
	h       *History
	name    string
	outcome outcome
	values  []Value
	commits []*Commit
}

// Begin opens a transaction, which takes all the producer's writes until the next.
func (p *Producer) Begin() *Transaction {
	h := p.h
	h.mu.Lock()
	defer h.mu.Unlock()
	p.txn = uint32(len(h.txns))
	t := &Transaction{h: h, name: fmt.Sprintf("transaction %d of %s", p.txn, p.name)}
	h.txns = append(h.txns, t)
	return t
}

// Committing records that a commit is about to be asked for. Without it the
// transaction counts as aborted.
func (t *Transaction) Committing() {
	t.h.mu.Lock()
	defer t.h.mu.Unlock()
	t.outcome = unknown
}

// Committed records that the commit was acknowledged.
func (t *Transaction) Committed() { t.end(succeeded) }

// Aborted records that an abort was acknowledged.
func (t *Transaction) Aborted() { t.end(failed) }

func (t *Transaction) end(result outcome) {
	t.h.mu.Lock()
	defer t.h.mu.Unlock()
	t.setOutcome(result)
}

func (t *Transaction) setOutcome(result outcome) {
	t.outcome = result
	for _, c := range t.commits {
		c.setOutcome(result)
	}
}

// committed reports whether read_committed readers must see the write.
func (h *History) committed(w *write) bool { return w.txn == 0 || h.txns[w.txn].outcome == succeeded }

// expose notes that a read_committed reader saw a write. If its transaction's outcome
// was unknown, it has committed, and stable fetches from now on must show its offsets.
func (h *History) expose(w *write) {
	w.flags |= exposed
	if t := h.txns[w.txn]; t != nil && t.outcome == unknown {
		t.setOutcome(succeeded)
	}
}

// checkTransactions finds reads of aborted data, and resolves each unknown outcome: a transaction of which
// any part was seen has committed.
func (h *History) checkTransactions() {
	for _, t := range h.txns[1:] {
		aborted := t.outcome == unasked || t.outcome == failed
		for _, v := range t.values {
			w := &h.writes[v]
			switch p := h.partitions[w.partition]; {
			case !w.is(exposed):
			case aborted:
				h.flag(p.excuses(v), AbortedRead, t.name, "it did not commit, yet value %d was read at offset %d of %s", v, w.offset, p.name)
			default:
				t.outcome = succeeded
			}
		}
		for _, c := range t.commits {
			if c.proven && aborted {
				h.flag(c.group.excusesAt(c.began), AbortedRead, t.name, "it did not commit, yet %s was given its offset %d", c.group.name, c.offset)
			} else if c.proven {
				t.outcome = succeeded
			}
		}
	}
}
