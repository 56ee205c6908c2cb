package workload

import (
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/testkit/history"
	"github.com/troupe-mq/troupe/testkit/internal/sched"
	"github.com/troupe-mq/troupe/testkit/sim/internal/trace"
)

// offsetsByName is the last version of OffsetCommit and OffsetFetch with topic names.
const offsetsByName = 9

type group struct {
	*history.Group
	name string
}

// spawnGroup starts size clients that share a new group.
func (w *Workload) spawnGroup(name, clientPrefix string, size int, run func(c *client, g *group, index int)) (clients []*client) {
	if size == 0 {
		return nil
	}
	g := &group{w.history.Group("group "+name, w.plan.Guarantees), name}
	w.groups = append(w.groups, g)
	for i := range size {
		clients = append(clients, w.spawn(fmt.Sprint(clientPrefix, " ", i), func(c *client) { run(c, g, i) }))
	}
	return clients
}

// membershipErrors tell a member that its membership or generation is out of date.
var membershipErrors = []*kerr.Error{
	kerr.RebalanceInProgress, kerr.IllegalGeneration, kerr.UnknownMemberID, kerr.FencedInstanceID,
	kerr.StaleMemberEpoch, kerr.FencedMemberEpoch, kerr.GroupIDNotFound,
}

// member is what the two group protocols share: reading and committing.
type member struct {
	*client
	group      *group
	id         string
	instance   *string
	generation int32
	cursors    []*cursor
}

// subscription lists the topics that groups read.
func (w *Workload) subscription() (names []string) {
	for _, t := range w.plan.Topics {
		if !t.Transient {
			names = append(names, t.Name)
		}
	}
	return names
}

// assign replaces the member's assignment, keeps its position in the partitions that it already had, and gives the
// histories of all.
func (m *member) assign(partitions []*partition) (recorded []*history.Partition) {
	before := m.cursors
	m.cursors = nil
	for _, p := range partitions {
		k := &cursor{partition: p, isolation: history.ReadCommitted, offset: -1}
		if i := slices.IndexFunc(before, func(k *cursor) bool { return k.partition == p }); i >= 0 {
			k = before[i]
		}
		m.cursors, recorded = append(m.cursors, k), append(recorded, p.Partition)
	}
	return recorded
}

// consume reads one of the member's partitions and commits its place there.
func (m *member) consume() {
	if len(m.cursors) == 0 {
		return
	}
	k := sched.Pick(m.Loop, m.cursors...)
	if k.reader == nil && k.offset < 0 {
		if offsets := m.fetchOffsets(m.group, k.partition); offsets != nil {
			k.offset = offsets[0]
		}
	}
	if records, _ := m.poll(k, 0); len(records) > 0 {
		m.commit(k.partition, k.offset)
	}
}

// commit makes one attempt, and reports whether it succeeded.
func (m *member) commit(p *partition, offset int64) bool {
	g := m.group
	request := versioned(m.client, offsetsByName, kmsg.NewPtrOffsetCommitRequest())
	request.Group, request.Generation, request.MemberID, request.InstanceID = g.name, m.generation, m.id, m.instance
	at := kmsg.NewOffsetCommitRequestTopicPartition()
	at.Partition, at.Offset = p.index, offset
	request.Topics = []kmsg.OffsetCommitRequestTopic{{Topic: p.topic.Name, TopicID: p.topic.id, Partitions: []kmsg.OffsetCommitRequestTopicPartition{at}}}

	asked, attempt := m.history.Now(), g.Commit(p.Partition, offset, nil)
	response := callCoordinator[*kmsg.OffsetCommitResponse](m.client, groupCoordinator, g.name, request, 0)
	if response == nil {
		return false
	}
	code := response.Topics[0].Partitions[0].ErrorCode
	if !m.expectFromCoordinator(kmsg.OffsetCommit, g.name, code, membershipErrors...) {
		if slices.Contains(membershipErrors, kerr.TypedErrorForCode(code)) {
			attempt.Refuse()
		}
		return false
	}
	m.Note(m.name, "committed offset %d of %s", offset, p.name)
	attempt.Acknowledge()
	g.Confirmed(m.id, asked)
	// A former coordinator may return stale offsets. This one has just committed, so it was still current at the
	// time asked.
	if m.Loop.OneIn(2) {
		m.checkOffsets(g, asked)
	}
	return true
}

// checkOffsets shows the history what the coordinator has for every partition.
func (c *client) checkOffsets(g *group, asked history.Moment) bool {
	partitions := c.permanent()
	offsets := c.fetchOffsets(g, partitions...)
	for i, offset := range offsets {
		g.Fetched(partitions[i].Partition, offset, asked)
	}
	return offsets != nil
}

// fetchOffsets gives the group's offset for each partition, or nil.
func (c *client) fetchOffsets(g *group, partitions ...*partition) []int64 {
	asked := kmsg.NewOffsetFetchRequestGroup()
	asked.Group = g.name
	for i, p := range partitions {
		if i == 0 || p.topic != partitions[i-1].topic {
			asked.Topics = append(asked.Topics, kmsg.OffsetFetchRequestGroupTopic{Topic: p.topic.Name})
		}
		t := &asked.Topics[len(asked.Topics)-1]
		t.Partitions = append(t.Partitions, p.index)
	}
	request := kmsg.NewPtrOffsetFetchRequest()
	// A transaction whose coordinator has lost its records never ends.
	request.RequireStable = !c.plan.AllowDataLoss
	request.Version, request.Groups = offsetsByName, []kmsg.OffsetFetchRequestGroup{asked}
	response := callCoordinator[*kmsg.OffsetFetchResponse](c, groupCoordinator, g.name, request, 0)
	if response == nil || !c.expectFromCoordinator(kmsg.OffsetFetch, g.name, response.Groups[0].ErrorCode) {
		return nil
	}
	var offsets []int64
	for _, t := range response.Groups[0].Topics {
		for _, p := range t.Partitions {
			if !c.expect(kmsg.OffsetFetch, g.name, p.ErrorCode) {
				return nil
			}
			offsets = append(offsets, p.Offset)
		}
	}
	if len(offsets) != len(partitions) {
		c.Fail("%s asked for %d offsets, and got %s", c.name, len(partitions), trace.Describe(response))
		return nil
	}
	c.Note(c.name, "fetched the offsets of group %s: %v", g.name, offsets)
	return offsets
}
