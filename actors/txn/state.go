package txn

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// lastEpoch is the highest epoch that a producer is given. The one above it is kept for the marker that
// fences the producer.
const lastEpoch = math.MaxInt16 - 1

const noProducerID = -1

// producer is what a client presents to show that it holds a transactional ID.
type producer struct {
	id    int64
	epoch int16
}

var noProducer = producer{noProducerID, -1}

type partition struct {
	topic string
	index int32
}

func (p partition) compare(q partition) int {
	return cmp.Or(cmp.Compare(p.topic, q.topic), cmp.Compare(p.index, q.index))
}

// state is the value of a transactional ID's record.
type state struct {
	status kmsg.TransactionState
	// holder is the current producer. In a prepared state it is the ID and epoch that the markers carry.
	holder producer
	// previous is what the same client held before its epoch was raised. It is kept while the client may
	// not know the new epoch, and tells that client's retry from a fenced producer's request.
	previous producer
	// nextID takes the place of an exhausted producer ID when the markers are written.
	nextID int64
	// partitions is in order, and empty unless a transaction is ongoing or prepared.
	partitions    []partition
	timeoutMillis int32
	// implicit is true if the latest transaction uses version 2 of the protocol.
	implicit bool
	// started and updated are Unix milliseconds. started is -1 before any transaction.
	started, updated int64
}

func (s *state) ongoing() bool { return s.status == kmsg.TransactionStateOngoing }

func (s *state) prepared() bool {
	return s.status == kmsg.TransactionStatePrepareCommit || s.status == kmsg.TransactionStatePrepareAbort
}

func (s *state) includes(p partition) bool {
	_, found := slices.BinarySearchFunc(s.partitions, p, partition.compare)
	return found
}

// completed gives the state as it will be when all markers are written. Requests are checked against it,
// since clients learn the outcome of a transaction before that.
func (s *state) completed() state {
	next := *s
	if !s.prepared() {
		return next
	}
	next.status, next.partitions = outcome(s.status == kmsg.TransactionStatePrepareCommit), nil
	if s.nextID != noProducerID {
		next.holder, next.nextID = producer{s.nextID, 0}, noProducerID
	}
	return next
}

func outcome(commit bool) kmsg.TransactionState {
	if commit {
		return kmsg.TransactionStateCompleteCommit
	}
	return kmsg.TransactionStateCompleteAbort
}

// Records are Kafka's TransactionLogKey version 0 and TransactionLogValue version 1,
// so its tools read them. The value has one more tagged field, which they skip:
//
//	tag 10000: int16, the epoch that goes with PreviousProducerId
//
// Kafka keeps that in memory, and so fences a client whose retry meets a new coordinator.
const (
	keyVersion       = 0
	valueVersion     = 1
	previousEpochTag = 10000
	implicitVersion  = 2
)

func encodeKey(id string) []byte {
	return (&kmsg.TxnMetadataKey{Version: keyVersion, TransactionalID: id}).AppendTo(nil)
}

func decodeKey(data []byte) (string, error) {
	var key kmsg.TxnMetadataKey
	if err := key.ReadFrom(data); err != nil {
		return "", fmt.Errorf("a transaction's key: %w", err)
	}
	if key.Version != keyVersion {
		return "", fmt.Errorf("a transaction's key has version %d, which needs a newer troupe", key.Version)
	}
	return key.TransactionalID, nil
}

func (s *state) encode() []byte {
	value := kmsg.NewTxnMetadataValue()
	value.Version, value.State, value.TimeoutMillis = valueVersion, s.status, s.timeoutMillis
	value.ProducerID, value.ProducerEpoch, value.NextProducerID = s.holder.id, s.holder.epoch, s.nextID
	value.StartTimestamp, value.LastUpdateTimestamp = s.started, s.updated
	if s.implicit {
		value.ClientTransactionVersion = implicitVersion
	}
	if s.previous != noProducer {
		value.PreviousProducerID = s.previous.id
		value.UnknownTags.Set(previousEpochTag, binary.BigEndian.AppendUint16(nil, uint16(s.previous.epoch)))
	}
	byTopic(s.partitions, func(topic string, indexes []int32) {
		value.Topics = append(value.Topics, kmsg.TxnMetadataValueTopic{Topic: topic, Partitions: indexes})
	})
	return value.AppendTo(nil)
}

func decodeState(data []byte) (*state, error) {
	value := kmsg.NewTxnMetadataValue()
	switch err := value.ReadFrom(data); {
	case value.Version > valueVersion:
		return nil, fmt.Errorf("its state has version %d, which needs a newer troupe", value.Version)
	case err != nil:
		return nil, fmt.Errorf("its state: %w", err)
	case value.State < kmsg.TransactionStateEmpty || value.State > kmsg.TransactionStateCompleteAbort:
		return nil, fmt.Errorf("it has the unknown status %d", value.State)
	}
	s := &state{
		status: value.State, holder: producer{value.ProducerID, value.ProducerEpoch}, previous: noProducer, nextID: value.NextProducerID,
		timeoutMillis: value.TimeoutMillis, implicit: value.ClientTransactionVersion >= implicitVersion,
		started: value.StartTimestamp, updated: value.LastUpdateTimestamp,
	}
	value.UnknownTags.Each(func(tag uint32, field []byte) {
		if tag == previousEpochTag && len(field) == 2 {
			s.previous = producer{value.PreviousProducerID, int16(binary.BigEndian.Uint16(field))}
		}
	})
	for _, topic := range value.Topics {
		for _, index := range topic.Partitions {
			s.partitions = append(s.partitions, partition{topic.Topic, index})
		}
	}
	slices.SortFunc(s.partitions, partition.compare)
	return s, nil
}

// byTopic visits each topic of partitions that are in order.
func byTopic(partitions []partition, visit func(topic string, indexes []int32)) {
	var indexes []int32
	for i, p := range partitions {
		indexes = append(indexes, p.index)
		if i+1 == len(partitions) || partitions[i+1].topic != p.topic {
			visit(p.topic, indexes)
			indexes = nil
		}
	}
}
