package peer

import "github.com/troupe-mq/troupe/messages"

// VerifyPartition asks a coordinator whether a partition is in a producer's open
// transaction, and to add it first if the transaction is implicit.
type VerifyPartition struct {
	Transaction   messages.Transaction `msgpack:"txn"`
	ProducerID    int64                `msgpack:"producer"`
	ProducerEpoch int16                `msgpack:"epoch"`
	Partition     messages.PartitionID `msgpack:"partition"`
}

// PartitionVerified answers [VerifyPartition]. Without an error, the partition will get a marker
// whose position is after this one.
type PartitionVerified struct {
	Code     messages.Code                `msgpack:"code"`
	Position messages.CoordinatorPosition `msgpack:"stamp"`
}

// WriteMarkers asks a broker to end a transaction in partitions that it leads.
type WriteMarkers struct {
	ProducerID    int64 `msgpack:"producer"`
	ProducerEpoch int16 `msgpack:"epoch"`
	Commit        bool  `msgpack:"commit"`
	// Position is that of the decision. Its offset is 0 in an operator's abort.
	Position messages.CoordinatorPosition `msgpack:"stamp"`
	Targets  []MarkerTarget               `msgpack:"targets"`
}

// MarkerTarget is a partition, and the only leader epoch in which it may take the
// marker. A leader knows the positions of the transactions that it has verified in its
// epoch, so it recognises a late duplicate of a marker. The next leader could not.
type MarkerTarget struct {
	Partition   messages.PartitionID `msgpack:"p"`
	LeaderEpoch int32                `msgpack:"le"`
}

// MarkersWritten answers [WriteMarkers] with a code for each target, in order.
// 0 means that the marker has committed.
type MarkersWritten struct {
	Codes []messages.Code `msgpack:"codes"`
}
