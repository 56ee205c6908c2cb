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
	// queueTimeout is how long a request waits in the queue, usually for the markers of the previous
	// transaction. If it were told CONCURRENT_TRANSACTIONS at once, the client would back off for far
	// longer than they take.
	queueTimeout = time.Second
	// commitTimeout is how long a request waits for a write of its own.
	commitTimeout = 5 * time.Second
	// retryWait is the pause after a failure, for the coordinator's own writes.
	retryWait = 250 * time.Millisecond
	// maxQueue is large enough for a Produce that adds each of many partitions with a request of its own.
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
	// spareID is a producer ID that was allocated for this transactional ID and not used yet, or
	// noProducerID.
	spareID int64
	// abortAt is set while a transaction is ongoing, and markerProgress while one is prepared.
	abortAt        time.Time
	markerProgress *markerProgress
	retryAt        time.Time
}

// task is a request that waits for its turn.
type task struct {
	call  *coordination.Call
	until time.Time
	// try reports true if it has answered the call. Otherwise it is called again when the state has
	// changed, and it may itself start the write that changes it.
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
	k.until = c.now.Clock.Add(queueTimeout)
	t.queue = append(t.queue, k)
	c.advance(t)
	if k.call.Reply != nil {
		c.timers.WakeBy(t, k.until)
	}
}

// advance does all that can be done for an ID now, and sets its timer for the rest.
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
	if t.markerProgress != nil && len(t.markerProgress.pending) == 0 && c.mayStartWrite(t) {
		c.write(t, new(t.state.completed()))
	}
	c.forgetIfUnused(t)
}

// mayStartWrite reports whether the coordinator may start a write of its own, such as the abort after a timeout.
func (c *coordinator) mayStartWrite(t *transaction) bool { return !t.busy && c.due(t, t.retryAt) }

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

// resume continues after a write or the allocation of a producer ID has finished.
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

// expireQueued refuses the requests that have waited too long. A write that one of them started may
// still commit, just as if its response had been lost.
func (c *coordinator) expireQueued(t *transaction) {
	t.queue = slices.DeleteFunc(t.queue, func(k *task) bool {
		overdue := c.due(t, k.until)
		if overdue {
			refuse(k.call, kerr.ConcurrentTransactions.Code)
		}
		return overdue
	})
}

// allocatedID answers a request for a producer ID.
type allocatedID struct {
	transaction *transaction
	id          int64
	ok          bool
}

// takeProducerID gives an unused producer ID. If none has been allocated, it asks for one, leaves t busy
// and reports false.
func (c *coordinator) takeProducerID(t *transaction) (id int64, ok bool) {
	id, t.spareID = t.spareID, noProducerID
	if id != noProducerID {
		return id, true
	}
	t.busy = true
	c.config.NewProducerID(func(id int64, ok bool) { c.env.Send(allocatedID{t, id, ok}) })
	return noProducerID, false
}
