package txn

import (
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/actors/journal"
	"github.com/troupe-mq/troupe/messages/coordination"
)

const (
	// patience is how long a request waits for its turn, which is mostly for the
	// markers of the transaction before. Told CONCURRENT_TRANSACTIONS at once, the
	// client would sleep far longer than they take.
	patience = time.Second
	// commitTimeout is how long a request waits for a write of its own.
	commitTimeout = 5 * time.Second
	// retryWait is the pause after a failure, for the coordinator's own writes.
	retryWait = 250 * time.Millisecond
	// maxQueue leaves room for a Produce that enlists each of many partitions.
	maxQueue = 1 << 14
)

// transaction is one transactional ID.
type transaction struct {
	id string
	// state is the ID's last committed record, at offset, or nil if it has none.
	state  *state
	offset int64

	// busy is true while a write or a request for a producer ID is under way. Nothing
	// is decided meanwhile, so each decision starts from the state that it replaces.
	busy  bool
	queue []*task
	// spareID is a producer ID that was drawn for this transactional ID, or noProducerID.
	spareID int64
	// abortAt is set while a transaction is ongoing, and marking while one is prepared.
	abortAt time.Time
	marking *marking
	retryAt time.Time
}

// task is a request that waits for its turn.
type task struct {
	call  *coordination.Call
	until time.Time
	// try answers the call and reports true, or else is tried again when the state
	// has changed. It may start the write that changes it.
	try func(*transaction) bool
	// adding is set if the task adds partitions, so that one write can serve many.
	adding *addition
}

func (c *coordinator) entry(id string) *transaction {
	t := c.transactions[id]
	if t == nil {
		t = &transaction{id: id, spareID: noProducerID}
		c.transactions[id] = t
	}
	return t
}

func (c *coordinator) forgetIfUnused(t *transaction) {
	if t.state == nil && !t.busy && len(t.queue) == 0 {
		c.timers.Remove(t)
		delete(c.transactions, t.id)
	}
}

func (c *coordinator) submit(id string, k *task) {
	if id == "" || len(id) > math.MaxInt16 {
		refuse(k.call, kerr.InvalidRequest.Code)
		return
	}
	t := c.entry(id)
	if len(t.queue) >= maxQueue {
		refuse(k.call, kerr.ConcurrentTransactions.Code)
		return
	}
	k.until = c.now.Clock.Add(patience)
	t.queue = append(t.queue, k)
	c.advance(t)
	if k.call.Reply != nil {
		c.timers.WakeBy(t, k.until)
	}
}

// advance does all that can be done for an ID now, and asks to be woken for the rest.
func (c *coordinator) advance(t *transaction) {
	c.watchTimeout(t)
	c.sendMarkers(t)
	for !t.busy && len(t.queue) > 0 {
		first := t.queue[0]
		if first.try(t) {
			t.queue[0], t.queue = nil, t.queue[1:]
			continue
		}
		if t.busy {
			first.until = c.now.Clock.Add(commitTimeout)
			c.timers.WakeBy(t, first.until)
		}
		break
	}
	if t.marking != nil && len(t.marking.owed) == 0 && c.mayAct(t) {
		c.write(t, new(t.state.settled()))
	}
	c.forgetIfUnused(t)
}

// mayAct reports whether the coordinator may start a write that no request asks for.
func (c *coordinator) mayAct(t *transaction) bool { return !t.busy && c.due(t, t.retryAt) }

// write stores the ID's next state, or with nil forgets the ID.
func (c *coordinator) write(t *transaction, next *state) {
	record := journal.Record{Key: encodeKey(t.id)}
	if next != nil {
		next.updated = c.now.UnixMilli
		record.Value = next.encode()
	}
	t.busy = true
	c.writes = append(c.writes, &journal.Write{Records: []journal.Record{record}, Purpose: t})
}

// resume carries on after what kept an ID busy.
func (c *coordinator) resume(t *transaction, succeeded bool) {
	t.busy = false
	if !succeeded {
		t.retryAt = c.now.Clock.Add(retryWait)
		for _, k := range t.queue {
			refuse(k.call, kerr.CoordinatorNotAvailable.Code)
		}
		t.queue = nil
	}
	c.advance(t)
}

// dismissOverdue sends away the requests that have waited long enough. A write that
// one of them started may still commit, as after any lost answer.
func (c *coordinator) dismissOverdue(t *transaction) {
	t.queue = slices.DeleteFunc(t.queue, func(k *task) bool {
		overdue := c.due(t, k.until)
		if overdue {
			refuse(k.call, kerr.ConcurrentTransactions.Code)
		}
		return overdue
	})
}

// drawnID answers a request for a producer ID.
type drawnID struct {
	transaction *transaction
	id          int64
	ok          bool
}

// takeProducerID gives an unused producer ID. If there is none at hand, it asks for
// one and leaves t busy.
func (c *coordinator) takeProducerID(t *transaction) (id int64, ok bool) {
	id, t.spareID = t.spareID, noProducerID
	if id != noProducerID {
		return id, true
	}
	t.busy = true
	c.config.NewProducerID(func(id int64, ok bool) { c.env.Send(drawnID{t, id, ok}) })
	return noProducerID, false
}

func (c *coordinator) drawn(m drawnID) {
	if m.ok {
		m.transaction.spareID = m.id
	}
	c.resume(m.transaction, m.ok)
}
