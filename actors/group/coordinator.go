package group

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/journal"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/coordination"
	"github.com/troupe-mq/troupe/messages/metadata"
)

// coordinator implements [journal.Machine].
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

// Handle implements [journal.Machine].
func (c *coordinator) Handle(now journal.Now, message any) journal.Effects {
	c.now, c.view, c.writes, c.callBytes = now, c.config.View(), nil, 0
	c.catchUpTopics()
	switch m := message.(type) {
	case journal.Loaded:
		c.resumeLoaded()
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

// resumeLoaded resumes the loaded groups. Every member gets a whole session timeout in which to find its new
// coordinator.
func (c *coordinator) resumeLoaded() {
	for _, g := range sortedValues(c.groups) {
		c.restoreClassic(g)
		c.restartSessions(g)
		c.forgetIfUnused(g)
	}
	c.sweep(sortedKeys(c.groups), false)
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
