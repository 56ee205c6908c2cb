package group

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/group/record"
	"github.com/troupe-mq/troupe/actors/journal"
	"github.com/troupe-mq/troupe/messages"
)

// joinStatic gives a static member a new ID. If the log knows the instance, the ID
// is stored first, even during a rebalance: otherwise the next coordinator would
// fence the running process in favour of the one that is gone.
func (c *coordinator) joinStatic(g *group, j *joinCall) {
	joins := []*joinCall{j}
	var records []journal.Record
	if g.stored != nil && slices.ContainsFunc(g.stored.Members, func(m kmsg.GroupMetadataValueMember) bool {
		return m.InstanceID != nil && *m.InstanceID == *j.InstanceID
	}) {
		joins = append(joins, c.takeRestarts(g, j)...)
		records = []journal.Record{put(g.key(record.ClassicKind), withNewIDs(*g.stored, joins))}
	}
	w := &write{group: g}
	for _, j := range joins {
		w.reserved.members += 2 * j.bytes
	}
	w.refuse = func(code messages.Code) {
		for _, j := range joins {
			j.call.Answer(code)
		}
	}
	w.then = func() {
		for _, j := range joins {
			if g.classic.byInstance[*j.InstanceID] == nil {
				c.addMember(g, j, j.newID)
			} else {
				c.replaceStatic(g, j)
			}
		}
	}
	c.write(records, w)
}

// takeRestarts removes from the queue the joins of other restarted static members, so that one write
// serves them all. It takes only joins whose outcome does not depend on their order. Each write holds the
// whole group, so with a write for each member a large group could not restart within its sessions.
func (c *coordinator) takeRestarts(g *group, first *joinCall) (taken []*joinCall) {
	cg := &g.classic
	restarts := func(j *joinCall) bool {
		return j.MemberID == "" && cg.joining(j) != nil && j.ProtocolType == cg.protocolType &&
			slices.ContainsFunc(j.protocols, func(p protocol) bool { return p.Name == cg.protocol && cg.common(p) })
	}
	if !restarts(first) || len(cg.members) > int(c.view.Settings.GroupMaxSize) {
		return nil
	}
	seen, grown := map[string]bool{*first.InstanceID: true}, first.bytes
	g.queue = slices.DeleteFunc(g.queue, func(t task) bool {
		j := t.joinCall
		if j == nil || j.InstanceID == nil || seen[*j.InstanceID] {
			return false
		}
		seen[*j.InstanceID] = true
		if !restarts(j) {
			return false
		}
		bytes, p := c.checkJoin(g, j, grown)
		if p != nil {
			return false
		}
		j.bytes, j.newID = bytes, c.newMemberID(j)
		taken, grown = append(taken, j), grown+bytes
		g.reserved.members -= t.bytes
		return true
	})
	return taken
}

// withNewIDs gives a stored record with the joiners in the places of their instances.
func withNewIDs(value kmsg.GroupMetadataValue, joins []*joinCall) *kmsg.GroupMetadataValue {
	byInstance := make(map[string]*joinCall, len(joins))
	for _, j := range joins {
		byInstance[*j.InstanceID] = j
	}
	value.Members = slices.Clone(value.Members)
	for i := range value.Members {
		m := &value.Members[i]
		if m.InstanceID == nil || byInstance[*m.InstanceID] == nil {
			continue
		}
		j := byInstance[*m.InstanceID]
		if orEmpty(value.Leader) == m.MemberID {
			value.Leader = &j.newID
		}
		m.MemberID, m.ClientID, m.ClientHost = j.newID, j.call.Client.ID, j.call.Client.Host
		m.SessionTimeoutMillis, m.RebalanceTimeoutMillis = j.SessionTimeoutMillis, j.rebalanceMillis
		if at := slices.IndexFunc(j.protocols, func(p protocol) bool { return p.Name == orEmpty(value.Protocol) }); at >= 0 {
			m.Subscription = j.protocols[at].Metadata
		}
	}
	return &value
}

// replaceStatic gives a restarted static member its new ID, and fences the old one.
func (c *coordinator) replaceStatic(g *group, j *joinCall) {
	cg, id := &g.classic, j.newID
	m, oldLeader := cg.byInstance[*j.InstanceID], cg.leader
	sameNames := slices.EqualFunc(m.protocols, j.protocols, func(p, q protocol) bool { return p.Name == q.Name })
	cg.remove(m, kerr.FencedInstanceID.Code)
	if m.id == cg.leader {
		cg.leader = id
	}
	m.id = id
	cg.add(m)
	cg.park(m, j)
	c.renewSession(g, m)
	if cg.state != stable || !sameNames && cg.selectProtocol() != cg.protocol {
		c.rebalance(g, withClientReason("instance "+*j.InstanceID+" came back as member "+id, j.Reason))
		return
	}
	response := cg.joinResponse(cg.takeJoin(m), m)
	if j.Version >= 9 {
		response.SkipAssignment = id == cg.leader
	} else {
		// An older client that is told that it leads would compute an assignment, which a stable group
		// ignores.
		response.LeaderID, response.Members = oldLeader, nil
	}
	j.call.Reply.Send(response)
}
