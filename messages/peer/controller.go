package peer

import (
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
)

// Controller reaches the active controller, wherever it is. No method blocks.
// Each calls reply exactly once, on any goroutine, and with a success only after
// this broker's [metadata.View] shows what the controller did. Code is REQUEST_TIMED_OUT
// when no controller answered in time; the request may still take effect.
type Controller interface {
	// Admin carries out a Kafka request that changes metadata. The response is
	// nil unless code is 0.
	Admin(request kmsg.Request, timeout time.Duration, reply func(response kmsg.Response, code messages.Code))
	// Report tells the controller about one of this broker's replicas.
	Report(report ReplicaReport, reply func(code messages.Code))
	// AllocateProducerIDs reserves the producer IDs from first to first+count-1.
	AllocateProducerIDs(reply func(first int64, count int32, code messages.Code))
	// ConfirmRemovals says that the folders are gone for good.
	ConfirmRemovals(removals []metadata.Removal, reply func(code messages.Code))
}

// ReplicaReport is a replica's request to change its partition's ISR.
type ReplicaReport struct {
	Partition messages.PartitionID `msgpack:"p"`
	// From is the reporting broker. A report from an older registration is refused.
	From messages.Follower `msgpack:"from"`

	// ISR is a leader's proposal, itself included, made at PartitionEpoch. If that
	// is still the partition's epoch, the controller raises it, whether or not it
	// accepts the proposal. A higher epoch is therefore proof that no copy of the
	// proposal can commit later, and it is the only answer that a leader trusts.
	// A member is checked against its BrokerEpoch only if it is new to the ISR.
	ISR            []messages.Follower `msgpack:"isr,omitempty"`
	PartitionEpoch int32               `msgpack:"pe"`

	// Withdraw says instead that the replica may lack committed records. It leaves
	// the ISR and the eligible set, and the leader epoch rises, so that no fetch
	// that it made earlier can bring it back.
	Withdraw bool `msgpack:"withdraw,omitempty"`
	// Lost adds to Withdraw that the log is known to lack records that it had. LostEnd is
	// where it ended, or zero if that is not known exactly.
	Lost    bool              `msgpack:"lost,omitempty"`
	LostEnd messages.EpochEnd `msgpack:"lostend"`
}
