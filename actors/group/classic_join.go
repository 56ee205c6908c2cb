package group

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/group/record"
	"github.com/troupe-mq/troupe/actors/journal"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/coordination"
)

const (
	// newMemberTimeout bounds a new member's first wait. A client that times out and retries gets another
	// member ID, so nothing else would ever remove the first.
	newMemberTimeout = 5 * time.Minute
	// maxPendingMembers bounds a group's member IDs that have been given out and not used.
	maxPendingMembers = 1 << 14
	// maxIDPrefix leaves room for the rest of a member ID.
	maxIDPrefix = record.MaxString - 37
)

// joinCall is a JoinGroup request and its call.
type joinCall struct {
	*kmsg.JoinGroupRequest
	call *coordination.Call
	// protocols is the request's, each name once.
	protocols       []protocol
	rebalanceMillis int32
	// bytes is what it adds to its group.
	bytes int
	// newID is for a static member.
	newID string
}

func (j *joinCall) refuse(memberID string, code messages.Code) {
	response := j.call.Refusal(j.JoinGroupRequest, code).(*kmsg.JoinGroupResponse)
	response.MemberID = memberID
	j.call.Reply.Send(response)
}

// needsMemberID reports whether the client is first given an ID with MEMBER_ID_REQUIRED, and must then
// join again.
func (j *joinCall) needsMemberID() bool {
	return j.Version >= 4 && j.MemberID == "" && j.InstanceID == nil
}

func (c *coordinator) joinGroup(call *coordination.Call, request *kmsg.JoinGroupRequest) {
	j := &joinCall{JoinGroupRequest: request, call: call, rebalanceMillis: request.RebalanceTimeoutMillis}
	if request.Version == 0 {
		j.rebalanceMillis = request.SessionTimeoutMillis
	}
	fits := storable(request.ProtocolType, request.MemberID, orEmpty(request.InstanceID), call.Client.ID)
	seen := map[string]bool{}
	for _, p := range request.Protocols {
		fits = fits && storable(p.Name)
		if !seen[p.Name] {
			seen[p.Name] = true
			j.protocols = append(j.protocols, protocol{Name: p.Name, Metadata: bytes.Clone(p.Metadata)})
		}
	}
	// The request may be parked for minutes, and must not keep bytes that are not counted.
	request.Protocols, request.UnknownTags = nil, kmsg.Tags{}
	request.Reason = nullable(strings.Clone(truncate(orEmpty(request.Reason))))
	session, settings := millis(request.SessionTimeoutMillis), c.view.Settings
	switch {
	case !validID(request.Group):
		call.Answer(kerr.InvalidGroupID.Code)
	case !fits:
		call.Answer(kerr.InvalidRequest.Code)
	case session < settings.GroupMinSessionTimeout || session > settings.GroupMaxSessionTimeout:
		call.Answer(kerr.InvalidSessionTimeout.Code)
	default:
		c.submit(request.Group, task{joinCall: j, refuse: call.Answer, run: func(g *group) { c.join(g, j) }})
	}
}

func (c *coordinator) join(g *group, j *joinCall) {
	cg := &g.classic
	if j.MemberID == "" && c.atGroupLimit(g) {
		j.refuse("", kerr.PolicyViolation.Code)
		return
	}
	// An unknown member passes the limits in bytes, so that it is answered with UNKNOWN_MEMBER_ID.
	unknown := j.MemberID != "" && cg.members[j.MemberID] == nil && cg.pendingMembers[j.MemberID].IsZero()
	var overLimit *requestError
	if !unknown && (g.consumer == nil || g.empty()) {
		j.bytes, overLimit = c.checkJoin(g, j, 0)
	}
	if overLimit != nil {
		j.refuse("", kerr.GroupMaxSizeReached.Code)
		if cg.removePendingMember(j.MemberID) && cg.state == preparing {
			c.rebalance(g, "")
		}
		return
	}
	g.exists = g.exists || j.MemberID == ""
	switch {
	case g.consumer != nil && !g.empty():
		c.joinConsumerGroup(g, j)
	case j.MemberID != "" && (!g.exists || g.consumer != nil):
		j.refuse(j.MemberID, kerr.UnknownMemberID.Code)
	case g.consumer != nil:
		c.write(g.consumerTombstones(), &write{group: g, refuse: j.call.Answer, then: func() { c.join(g, j) }})
	case !c.hasRoomFor(cg, j):
		c.logLimit("group.max.size", g)
		j.refuse("", kerr.GroupMaxSizeReached.Code)
		if m := cg.members[j.MemberID]; m != nil {
			cg.remove(m, kerr.GroupMaxSizeReached.Code)
			c.rebalance(g, "member "+m.id+" was removed: the group is above group.max.size")
		}
	case !cg.supports(j.ProtocolType, j.protocols):
		j.refuse(j.MemberID, kerr.InconsistentGroupProtocol.Code)
	case j.MemberID == "":
		c.joinAsNew(g, j)
	case !cg.pendingMembers[j.MemberID].IsZero() && j.InstanceID == nil:
		cg.removePendingMember(j.MemberID)
		c.addMember(g, j, j.MemberID)
	default:
		c.rejoin(g, j)
	}
}

// joining gives the member that a join comes from or takes the place of, or nil.
func (cg *classicGroup) joining(j *joinCall) *classicMember {
	if j.MemberID == "" && j.InstanceID != nil {
		return cg.byInstance[*j.InstanceID]
	}
	return cg.members[j.MemberID]
}

// hasRoomFor applies group.max.size. During a rebalance the first to join get
// the places, so that a group above a lowered limit shrinks.
func (c *coordinator) hasRoomFor(cg *classicGroup, j *joinCall) bool {
	m := cg.joining(j)
	if cg.state == preparing {
		return m != nil && m.join != nil || cg.joined < int(c.view.Settings.GroupMaxSize)
	}
	return m != nil || len(cg.members) < int(c.view.Settings.GroupMaxSize)
}

func (c *coordinator) newMemberID(j *joinCall) string {
	prefix := j.call.Client.ID
	if j.InstanceID != nil {
		prefix = *j.InstanceID
	}
	u := messages.NewUUID(c.env.Random)
	return fmt.Sprintf("%s-%x-%x-%x-%x-%x", prefix[:min(len(prefix), maxIDPrefix)], u[:4], u[4:6], u[6:8], u[8:10], u[10:])
}

func (c *coordinator) joinAsNew(g *group, j *joinCall) {
	cg, id := &g.classic, c.newMemberID(j)
	switch {
	case j.InstanceID != nil:
		j.newID = id
		c.joinStatic(g, j)
	case !j.needsMemberID():
		c.addMember(g, j, id)
	case len(cg.pendingMembers) >= maxPendingMembers:
		j.refuse("", kerr.CoordinatorNotAvailable.Code)
	default:
		if cg.pendingMembers == nil {
			cg.pendingMembers = map[string]time.Time{}
		}
		cg.pendingMembers[id] = c.after(g, millis(j.SessionTimeoutMillis))
		cg.pendingMemberBytes += entryBytes + len(id)
		j.refuse(id, kerr.MemberIDRequired.Code)
	}
}

func (c *coordinator) addMember(g *group, j *joinCall, id string) {
	cg := &g.classic
	m := &classicMember{id: id, instanceID: j.InstanceID, isNew: true, expires: c.after(g, newMemberTimeout)}
	if len(cg.members) == 0 {
		cg.protocolType, cg.leader = j.ProtocolType, id
	}
	cg.add(m)
	cg.newMemberAdded = true
	cg.park(m, j)
	c.rebalance(g, withClientReason("member "+id+" joined", j.Reason))
}

// park stores a member's timeouts and protocols, and holds its request until the join phase ends.
func (cg *classicGroup) park(m *classicMember, j *joinCall) {
	cg.takeJoin(m).Answer(kerr.RebalanceInProgress.Code)
	m.client, m.sessionMillis, m.rebalanceMillis = j.call.Client, j.SessionTimeoutMillis, j.rebalanceMillis
	cg.setProtocols(m, j.protocols)
	m.join = j.call
	cg.joined++
}

func (c *coordinator) rejoin(g *group, j *joinCall) {
	cg := &g.classic
	m, code := cg.member(j.MemberID, j.InstanceID)
	if code != 0 {
		j.refuse(j.MemberID, code)
		return
	}
	// The leader of a stable group rejoins in order to assign again, for instance when partitions are
	// added. Any other member that rejoins with the same metadata has only lost the last response.
	if sameProtocols(m.protocols, j.protocols) && (cg.state == completing || cg.state == stable && m.id != cg.leader) {
		j.call.Reply.Send(cg.joinResponse(j.call, m))
		return
	}
	reason := "member " + m.id + " changed its subscription or what it owns"
	if sameProtocols(m.protocols, j.protocols) {
		reason = "the leader, " + m.id + ", asked for it"
	}
	cg.park(m, j)
	c.rebalance(g, withClientReason(reason, j.Reason))
}

func (cg *classicGroup) joinResponse(call *coordination.Call, m *classicMember) *kmsg.JoinGroupResponse {
	response := respond[*kmsg.JoinGroupResponse](call.Request)
	response.Generation, response.LeaderID, response.MemberID = cg.generation, cg.leader, m.id
	response.ProtocolType, response.Protocol = new(cg.protocolType), new(cg.protocol)
	if m.id == cg.leader {
		for _, other := range sortedValues(cg.members) {
			response.Members = append(response.Members, kmsg.JoinGroupResponseMember{
				MemberID: other.id, InstanceID: other.instanceID, ProtocolMetadata: metadataFor(other.protocols, cg.protocol),
			})
		}
	}
	return response
}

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
