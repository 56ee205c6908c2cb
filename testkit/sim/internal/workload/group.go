package workload

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/testkit/history"
	"github.com/troupe-mq/troupe/testkit/internal/sched"
)

// offsetsByName is the last version of OffsetCommit and OffsetFetch with topic names.
const offsetsByName = 9

type group struct {
	*history.Group
	name string
}

func (w *Workload) newGroup(name string) *group {
	g := &group{w.history.Group("group "+name, w.plan.Promise), name}
	w.groups = append(w.groups, g)
	return g
}

// membershipErrors tell a member that the group has moved on without it.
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

// take makes partitions the member's assignment, and resumes new ones from the
// group's offsets. It gives their histories.
func (m *member) take(partitions []*partition) (recorded []*history.Partition) {
	before := m.cursors
	m.cursors = nil
	for _, p := range partitions {
		k := &cursor{in: p, isolation: history.ReadCommitted, offset: -1}
		if i := slices.IndexFunc(before, func(k *cursor) bool { return k.in == p }); i >= 0 {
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
		if offsets := m.fetchOffsets(m.group, k.in); offsets != nil {
			k.offset = offsets[0]
		}
	}
	if records, _ := m.poll(k, 0); len(records) > 0 {
		m.commit(k.in, k.offset)
	}
}

// commit makes one attempt, and reports whether it succeeded.
func (m *member) commit(p *partition, offset int64) bool {
	g := m.group
	request := kmsg.NewPtrOffsetCommitRequest()
	request.Version = m.version(kmsg.OffsetCommit, offsetsByName)
	request.Group, request.Generation, request.MemberID, request.InstanceID = g.name, m.generation, m.id, m.instance
	at := kmsg.NewOffsetCommitRequestTopicPartition()
	at.Partition, at.Offset = p.index, offset
	request.Topics = []kmsg.OffsetCommitRequestTopic{{Topic: p.topic.Name, TopicID: p.topic.id, Partitions: []kmsg.OffsetCommitRequestTopicPartition{at}}}

	asked, attempt := m.history.Now(), g.Commit(p.Partition, offset, nil)
	response := coordinate[*kmsg.OffsetCommitResponse](m.client, groupCoordinator, g.name, request, 0)
	if response == nil {
		return false
	}
	code := response.Topics[0].Partitions[0].ErrorCode
	if !m.coordinated(kmsg.OffsetCommit, g.name, code, membershipErrors...) {
		if slices.Contains(membershipErrors, kerr.TypedErrorForCode(code)) {
			attempt.Refuse()
		}
		return false
	}
	m.Note(m.name, "committed offset %d of %s", offset, p.name)
	attempt.Acknowledge()
	g.Confirmed(m.id, asked)
	// A deposed coordinator may give stale offsets. This one has just written, so
	// it was current after the moment asked.
	if m.Loop.OneIn(2) {
		m.checkOffsets(g, asked)
	}
	return true
}

// checkOffsets shows the history what the coordinator has for every partition.
func (c *client) checkOffsets(g *group, asked history.Moment) bool {
	partitions := c.lasting()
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
	request.RequireStable = !c.plan.Reckless
	request.Version, request.Groups = offsetsByName, []kmsg.OffsetFetchRequestGroup{asked}
	response := coordinate[*kmsg.OffsetFetchResponse](c, groupCoordinator, g.name, request, 0)
	if response == nil || !c.coordinated(kmsg.OffsetFetch, g.name, response.Groups[0].ErrorCode) {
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
		c.Fail("%s asked for %d offsets, and got %s", c.name, len(partitions), Describe(response))
		return nil
	}
	c.Note(c.name, "fetched the offsets of group %s: %v", g.name, offsets)
	return offsets
}

// known gives the partition with that ID, or nil if the admin has not yet seen it.
func (w *Workload) known(id messages.PartitionID) *partition {
	for _, t := range w.topics {
		if t.id == id.Topic && int(id.Index) < len(t.partitions) {
			return t.partitions[id.Index]
		}
	}
	return nil
}
