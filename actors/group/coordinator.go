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
	"cmp"
	"maps"
	"slices"
	"time"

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

// coordinator is the [journal.Machine] of one partition of __consumer_offsets.
type coordinator struct {
	config Config
	env    journal.Env

	groups map[string]*group
	// transactions lists, by producer ID, the groups that may have offsets pending.
	transactions map[int64][]string
	// offsetsByTopic counts the committed and pending offsets by topic name and group ID, so
	// that the deletion of a topic visits only the groups that have read it.
	offsetsByTopic map[string]map[string]int
	timers         journal.Timers[*group]
	topics         topicCache
	// counted is the sum of the groups' counted memory.
	counted usage

	// These are valid only while a message is handled.
	now    journal.Now
	view   *metadata.View
	writes []*journal.Write
	// callBytes is the size of the request, until a task has taken it over.
	callBytes int
}

func (c *coordinator) Handle(now journal.Now, message any) journal.Effects {
	c.now, c.view, c.writes, c.callBytes = now, c.config.View(), nil, 0
	c.catchUpTopics()
	switch m := message.(type) {
	case journal.Loaded:
		// Every member gets a whole session timeout in which to find its new coordinator.
		for _, g := range sortedValues(c.groups) {
			c.restoreClassic(g)
			c.restartSessions(g)
			c.forgetIfUnused(g)
		}
		c.sweep(sortedKeys(c.groups), false)
	case journal.Tick:
		c.tick()
	case journal.Overdue:
		c.overdue(m.Write.Purpose.(*write))
	case journal.Finished:
		c.finished(m.Write.Purpose.(*write), m.Code)
	case *coordination.Call:
		c.serve(m)
	case coordination.TopicsDeleted:
		for _, name := range m.Names {
			c.sweep(sortedKeys(c.offsetsByTopic[name]), false)
		}
	case *coordination.ListCommittedOffsets:
		m.Reply.Send(c.committedOffsets())
	case messages.Aborter:
		m.Abort()
	}
	deadline := c.timers.Next(now.Clock, len(c.groups) > 0, c.view.Settings.OffsetsRetentionCheckInterval)
	// Old metadata must not stay in memory for an idle coordinator. One with a timer soon
	// handles another message, and moves on to the current image then.
	c.view = nil
	if c.timers.Empty() {
		c.topics = topicCache{version: c.topics.version}
	}
	return journal.Effects{Writes: c.writes, Deadline: deadline}
}

func (c *coordinator) serve(call *coordination.Call) {
	if c.config.Deposed(c.view) {
		call.Abort()
		return
	}
	c.callBytes = call.Bytes
	switch request := call.Request.(type) {
	case *kmsg.JoinGroupRequest:
		c.joinGroup(call, request)
	case *kmsg.SyncGroupRequest:
		c.syncGroup(call, request)
	case *kmsg.HeartbeatRequest:
		c.heartbeat(call, request)
	case *kmsg.LeaveGroupRequest:
		c.leaveGroup(call, request)
	case *kmsg.ConsumerGroupHeartbeatRequest:
		c.consumerHeartbeat(call, request)
	case *kmsg.OffsetCommitRequest:
		c.offsetCommit(call, request)
	case *kmsg.TxnOffsetCommitRequest:
		c.txnOffsetCommit(call, request)
	case *kmsg.WriteTxnMarkersRequest:
		c.writeMarker(call, request.Markers[0])
	case *kmsg.OffsetFetchRequest:
		call.Reply.Send(c.offsetFetch(request))
	case *kmsg.OffsetDeleteRequest:
		c.offsetDelete(call, request)
	case *kmsg.ListGroupsRequest:
		call.Reply.Send(c.listGroups(request))
	case *kmsg.DescribeGroupsRequest:
		call.Reply.Send(c.describeGroups(request))
	case *kmsg.ConsumerGroupDescribeRequest:
		call.Reply.Send(c.describeConsumerGroups(request))
	case *kmsg.DeleteGroupsRequest:
		c.deleteGroups(call, request)
	default:
		call.Abort()
	}
}

// submitCall checks the group ID, and queues the call as one of the group's tasks.
func (c *coordinator) submitCall(groupID string, call *coordination.Call, run func(*group)) {
	if !validID(groupID) {
		call.Answer(kerr.InvalidGroupID.Code)
		return
	}
	c.submit(groupID, task{run: run, refuse: call.Answer})
}

func sortedKeys[K cmp.Ordered, V any](m map[K]V) []K { return slices.Sorted(maps.Keys(m)) }

// sortedValues gives a map's values in the order of their keys.
func sortedValues[K cmp.Ordered, V any](m map[K]V) []V {
	values := make([]V, 0, len(m))
	for _, key := range sortedKeys(m) {
		values = append(values, m[key])
	}
	return values
}

// addCount changes a count, and deletes it when it reaches zero.
func addCount[K comparable](counts map[K]int, key K, delta int) {
	counts[key] += delta
	if counts[key] == 0 {
		delete(counts, key)
	}
}

// respond makes the empty response to a request, at its version.
func respond[R kmsg.Response](request kmsg.Request) R { return request.ResponseKind().(R) }

func millis(n int32) time.Duration { return time.Duration(n) * time.Millisecond }

// orEmpty gives a nullable string's value, or "".
func orEmpty(s *string) string {
	if s == nil {
		return ""
	}
	return *s
}

// nullable gives null for "".
func nullable(s string) *string {
	if s == "" {
		return nil
	}
	return &s
}
