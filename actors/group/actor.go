// Package group is the group coordinator: it keeps the committed offsets and runs
// the rebalances of the groups that hash to one partition of __consumer_offsets.
// It speaks the classic protocol and the consumer protocol (KIP-848), and moves a
// live group from either to the other.
//
// The coordinator is a plain state machine that package journal runs. Two rules
// make a failover safe:
//
//   - Nothing is handed out before it has committed: neither an assignment, nor a
//     member epoch, nor the new ID of a static member that the log knows.
//   - While a write that changes a group's membership is under way, all else that
//     could change the group waits. Each decision thus starts from the state that
//     its records will be applied to. Offset commits overlap with each other.
//
// This package is the broker's own and may change in any release.
package group

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/journal"
	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/coordination"
	"github.com/troupe-mq/troupe/messages/metadata"
)

// Config is what a group coordinator is made of.
type Config struct {
	coordination.Placement
	// Memory is shared by the broker's coordinators.
	Memory *Memory
}

// New makes a coordinator. It takes [*coordination.Call], and [coordination.TopicsDeleted].
// While it has no group it holds no timer.
func New(config Config) stage.Actor {
	return journal.New(journal.Config{
		Placement: config.Placement,
		New: func(env journal.Env) journal.Machine {
			return &coordinator{
				config: config, env: env,
				groups: map[string]*group{}, transactions: map[int64][]string{}, offsetsByTopic: map[string]map[string]int{},
			}
		},
		Limits:  func() journal.Limits { return writeLimits(config.View()) },
		Loading: whileLoading,
	})
}

// writeLimits allows a batch far above max.message.bytes, because a change to a group's members
// must commit whole. It has room for a group of group.max.bytes with the largest SyncGroup. The
// floor is for groups that were stored before the setting was lowered, and the ceiling keeps a
// batch well within what a follower fetches.
func writeLimits(view *metadata.View) journal.Limits {
	const assignmentBytes, floor, ceiling = 36 << 20, 100 << 20, 512 << 20
	members := min(max(int(view.Settings.Limits.GroupBytes)+assignmentBytes, floor), ceiling)
	return journal.Limits{CommitTimeout: view.Settings.OffsetsCommitTimeout, MaxBatchBytes: max(coordination.Groups.MaxMessageBytes(view), members)}
}

// whileLoading gives the codes that Kafka gives. Clients do not expect COORDINATOR_LOAD_IN_PROGRESS for a
// heartbeat or a sync. A heartbeat may succeed, since all sessions restart when the load ends.
func whileLoading(request kmsg.Request) messages.Code {
	switch request.(type) {
	case *kmsg.HeartbeatRequest:
		return 0
	case *kmsg.SyncGroupRequest:
		return kerr.RebalanceInProgress.Code
	}
	return kerr.CoordinatorLoadInProgress.Code
}
