package messages

import (
	"cmp"

	"github.com/twmb/franz-go/pkg/kerr"
)

// This file holds what passes between a partition's leader and a transaction
// coordinator. The leader lets a producer begin to write only on the coordinator's
// word that a marker will follow, and it uses the stamps on both to tell which came first.

// Transaction is what a write says of the transaction that it is part of.
type Transaction struct {
	ID string `msgpack:"id"`
	// Implicit is version 2 of the protocol (KIP-890), in which a write adds its
	// partition to the transaction. Otherwise the producer must have done so.
	Implicit bool `msgpack:"implicit,omitempty"`
}

// CoordinatorPosition orders all that coordinators say about one transactional ID.
type CoordinatorPosition struct {
	CoordinatorEpoch int32 `msgpack:"epoch"`
	// Offset is that of the record in __transaction_state that the word rests on.
	Offset int64 `msgpack:"offset"`
}

// Before reports whether s is older than t.
func (s CoordinatorPosition) Before(t CoordinatorPosition) bool {
	return cmp.Or(cmp.Compare(s.CoordinatorEpoch, t.CoordinatorEpoch), cmp.Compare(s.Offset, t.Offset)) < 0
}

// VerifyTransaction asks a leader to let a producer's transaction into its partition, ahead of
// a batch that a coordinator will write for it. That [Append] cannot wait, and is
// refused with INVALID_TXN_STATE unless the admission still stands.
type VerifyTransaction struct {
	Transaction   *Transaction
	ProducerID    int64
	ProducerEpoch int16
	// Reply gets NOT_ENOUGH_REPLICAS if the coordinator cannot say yet.
	Reply Reply[Code]
}

// Abort implements [Aborter].
func (a *VerifyTransaction) Abort() { a.Reply.Send(kerr.NotLeaderForPartition.Code) }

// DescribeProducers asks a leader what it knows of the producers that have written to it.
type DescribeProducers struct {
	Reply Reply[Producers]
}

// Producers answers [DescribeProducers], in order of ID.
type Producers struct {
	Code   Code
	States []ProducerState
}

// Abort implements [Aborter].
func (d *DescribeProducers) Abort() { d.Reply.Send(Producers{Code: kerr.NotLeaderForPartition.Code}) }

// ProducerState is what a log says of one producer. Unknown values are -1.
type ProducerState struct {
	ID                             int64
	Epoch                          int16
	LastSequence, CoordinatorEpoch int32
	LastTimestamp                  int64
	// TransactionStart is the first offset of the open transaction.
	TransactionStart int64
}
