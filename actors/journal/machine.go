// Package journal runs a state machine whose durable state is one partition of an
// internal topic. The group and transaction coordinators are such machines.
//
// The journal gives a [Machine] these guarantees:
//   - Every record reaches [Machine.Apply] once, in log order, whether it is being
//     loaded or was just written. A record that cannot be read stops the coordinator.
//   - The machine gets no message until all that it has loaded is committed.
//   - A write is applied only when it has committed, and then always, however late.
//   - When the fate of a write is unknown, the machine is thrown away and a new one
//     is loaded. The calls that it had not answered are aborted.
//
// This package is the broker's own and may change in any release.
package journal

import (
	"time"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/batch"
)

// Machine is a coordinator's logic. It does no I/O and reads no clock.
type Machine interface {
	// Apply is the only way in which durable state changes. Under compaction any
	// record but the last for its key may be missing. The entry's bytes are valid
	// only during the call.
	Apply(entry Entry) error
	// Handle takes [Loaded] first, then [Tick], [Overdue], [Finished] and whatever
	// is sent to the actor. It must see to it that each [coordination.Call] is answered.
	Handle(now Now, message any) Effects
	// Close is the last call. It gives back what the machine has taken from the broker's limits.
	Close()
}

// Now is the time at which a message is handled.
type Now struct {
	// Clock is monotonic, and is for deadlines.
	Clock time.Time
	// UnixMilli is the wall clock, for what is stored.
	UnixMilli int64
}

// Effects is what the journal is to do after the machine has handled a message.
type Effects struct {
	// Writes reach the log in this order, but one may fail while a later one commits.
	Writes []*Write
	// Deadline, unless it is zero, is when the machine next needs a [Tick].
	Deadline time.Time
}

// Record is a key and its new value. A nil value is a tombstone.
type Record struct {
	Key, Value []byte
}

// Producer names the transaction that records belong to.
type Producer struct {
	ID    int64
	Epoch int16
}

// Entry is a record or a marker at its place in the log.
type Entry struct {
	Offset int64
	// Record is empty for a marker.
	Record
	// Producer is set for a record that counts only if a later marker commits it.
	Producer *Producer
	Marker   *batch.Marker
}

// Write is one batch: at least one record, or a marker. It commits whole or not at all.
type Write struct {
	Records  []Record
	Producer *Producer
	Marker   *batch.Marker
	// DecisionOffset is [messages.Append.DecisionOffset].
	DecisionOffset int64
	// Purpose is for the machine, which finds it again in [Overdue] and [Finished].
	Purpose any
}

// Loaded tells a machine that it has applied the whole log and may now serve requests.
type Loaded struct{}

// Tick tells a machine that its deadline may have come.
type Tick struct{}

// Overdue says that a write has not committed within the commit timeout, so that
// whoever waits for it should get an error. [Finished] is still to come.
type Overdue struct{ Write *Write }

// Finished gives the outcome of a write. If Code is 0, the write has committed and been applied. Otherwise
// it is not in the log and never will be.
type Finished struct {
	Write *Write
	Code  messages.Code
}
