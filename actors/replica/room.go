package replica

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/actors/disk"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/coordination"
)

// roomRefusal says why the disk has no room for an append, if it has none.
func (r *replica) roomRefusal(a *messages.Append) (messages.Code, string) {
	const message = "The broker's disk has less than disk.reserve.bytes free. Writes resume when there is room."
	switch {
	case a.Origin == messages.FromClient && !r.room.Allows(disk.Records):
		return kerr.KafkaStorageError.Code, message
	case a.Origin != messages.FromClient && !r.room.Allows(disk.CoordinatorState):
		// This code tells a coordinator that nothing was written. After a storage error
		// it would have to load its log again, and could serve no reader meanwhile.
		return kerr.NotEnoughReplicas.Code, message
	}
	return 0, ""
}

// mayCopy reports whether a follower has room for its leader's batches. Commits wait
// for one that is in the ISR, so that may go on into the reserve.
func (r *replica) mayCopy() bool {
	switch {
	case coordination.IsInternalTopic(r.topic):
		return r.room.Allows(disk.CoordinatorState)
	case slices.Contains(r.partition.ISR, r.view.Self):
		return r.room.Allows(disk.InSyncCopies)
	case slices.Contains(r.partition.Adding, r.view.Self):
		// A move that filled the disk would take every other replica here out of its ISR.
		return r.room.Allows(disk.Moves)
	default:
		return r.room.Allows(disk.Records)
	}
}
