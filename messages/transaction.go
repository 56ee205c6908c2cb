package messages

import (
	"cmp"

	"github.com/twmb/franz-go/pkg/kerr"
)

// Transaction names the transaction that a write is part of.
type Transaction struct {
	ID string `msgpack:"id"`
	// Implicit is version 2 of the protocol (KIP-890), in which a write adds its
	// partition to the transaction. Otherwise the producer must have done so.
	Implicit bool `msgpack:"implicit,omitempty"`
}

// CoordinatorPosition orders the verifications and markers of one transactional ID,
// so that a partition's leader can tell which of two came first.
type CoordinatorPosition struct {
	CoordinatorEpoch int32 `msgpack:"epoch"`
	// Offset is that of the record in __transaction_state that the verification or the marker rests on.
	Offset int64 `msgpack:"offset"`
}

// Before reports whether p is older than q.
func (p CoordinatorPosition) Before(q CoordinatorPosition) bool {
	return cmp.Or(cmp.Compare(p.CoordinatorEpoch, q.CoordinatorEpoch), cmp.Compare(p.Offset, q.Offset)) < 0
}

// VerifyTransaction asks a leader to verify a producer's transaction for its partition, ahead of
// a batch that a coordinator will write for it. That [Append] cannot wait, and is
// refused with INVALID_TXN_STATE unless the verification still holds.
type VerifyTransaction struct {
	Transaction   *Transaction
	ProducerID    int64
	ProducerEpoch int16
	// Reply gets NOT_ENOUGH_REPLICAS if the coordinator cannot answer yet.
	Reply Reply[Code]
}

func (v *VerifyTransaction) Abort() { v.Reply.Send(kerr.NotLeaderForPartition.Code) }

// DescribeProducers asks a leader what it knows of the producers that have written to it.
type DescribeProducers struct {
	Reply Reply[Producers]
}

// Producers answers [DescribeProducers], in order of ID.
type Producers struct {
	Code   Code
	States []ProducerState
}

func (d *DescribeProducers) Abort() { d.Reply.Send(Producers{Code: kerr.NotLeaderForPartition.Code}) }

// ProducerState is what a log knows of one producer. Unknown values are -1.
type ProducerState struct {
	ID                             int64
	Epoch                          int16
	LastSequence, CoordinatorEpoch int32
	LastTimestamp                  int64
	// TransactionStart is the first offset of the open transaction.
	TransactionStart int64
}
