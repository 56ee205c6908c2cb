package group

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/group/record"
	"github.com/troupe-mq/troupe/actors/journal"
	"github.com/troupe-mq/troupe/messages/coordination"
)

// rebalance starts a rebalance unless one is being prepared, and ends its join
// phase if every member is there.
func (c *coordinator) rebalance(g *group, reason string) {
	cg := &g.classic
	if cg.state != preparing {
		c.noteRebalance(g, reason)
		for _, m := range sortedValues(cg.members) {
			m.needsSync = false
			if m.sync != nil {
				m.takeSync().Answer(kerr.RebalanceInProgress.Code)
				c.renewSession(g, m)
			}
		}
		timeout, delay := cg.rebalanceTimeout(), c.view.Settings.GroupInitialRebalanceDelay
		if cg.state == empty && delay > 0 {
			cg.initialDelayEnds, cg.newMemberAdded, timeout = c.now.Clock.Add(timeout), false, delay
		}
		cg.phaseEnds = c.after(g, timeout)
		c.enter(g, preparing)
	}
	if cg.initialDelayEnds.IsZero() && cg.joined == len(cg.members) && len(cg.pendingMembers) == 0 {
		c.endJoinPhase(g)
	}
}

func (cg *classicGroup) rebalanceTimeout() time.Duration {
	var longest int32
	for _, m := range cg.members {
		longest = max(longest, m.rebalanceMillis)
	}
	return millis(longest)
}

// endJoinPhase starts the next generation with the members that have joined.
// Static members that have not keep their place until their sessions end.
func (c *coordinator) endJoinPhase(g *group) {
	cg := &g.classic
	cg.initialDelayEnds, cg.phaseEnds = time.Time{}, time.Time{}
	for _, m := range sortedValues(cg.members) {
		if m.join == nil && m.instanceID == nil {
			c.evict(g, m, "it did not rejoin within the rebalance timeout")
		} else if leader := cg.members[cg.leader]; m.join != nil && (leader == nil || leader.join == nil) {
			cg.leader = m.id
		}
	}
	if len(cg.members) > 0 && cg.joined == 0 {
		cg.phaseEnds = c.after(g, max(cg.rebalanceTimeout(), retryWait))
		return
	}

	cg.generation++
	if len(cg.members) == 0 {
		cg.protocol, cg.leader = "", ""
		c.enter(g, empty)
		// Should this fail, the next coordinator waits out the old members' sessions.
		c.write([]journal.Record{put(g.key(record.ClassicKind), cg.snapshot(nil, cg.since))}, &write{group: g})
		return
	}
	cg.protocol = cg.selectProtocol()
	c.enter(g, completing)
	cg.phaseEnds = c.after(g, cg.rebalanceTimeout())
	for _, m := range sortedValues(cg.members) {
		m.isNew, m.needsSync = false, true
		if call := cg.takeJoin(m); call != nil {
			c.renewSession(g, m)
			call.Reply.Send(cg.joinResponse(call, m))
		}
	}
}

// evict removes a member, and gives the reason for the rebalance that follows.
func (c *coordinator) evict(g *group, m *classicMember, reason string) string {
	c.env.Logger.Info("member removed from its group", "group", g.id, "member", m.id, "reason", reason)
	g.classic.remove(m, kerr.UnknownMemberID.Code)
	return "member " + m.id + " was removed: " + reason
}

// expireClassic acts on the deadlines that have come.
func (c *coordinator) expireClassic(g *group) {
	cg := &g.classic
	for id, expires := range cg.pendingMembers {
		if c.due(g, expires) {
			cg.removePendingMember(id)
		}
	}
	evicted, phaseOver := "", c.due(g, cg.phaseEnds)
	for _, m := range sortedValues(cg.members) {
		// A member cannot send heartbeats while its request is parked.
		parked := !m.isNew && (m.join != nil || m.sync != nil)
		if !parked && c.due(g, m.expires) {
			evicted = c.evict(g, m, "its session timed out")
		} else if phaseOver && m.needsSync {
			evicted = c.evict(g, m, "it did not sync within the rebalance timeout")
		}
	}

	switch now := c.now.Clock; {
	case cg.state == preparing && phaseOver && cg.newMemberAdded && cg.initialDelayEnds.After(now):
		cg.newMemberAdded = false
		cg.phaseEnds = c.after(g, min(c.view.Settings.GroupInitialRebalanceDelay, cg.initialDelayEnds.Sub(now)))
	case cg.state == preparing && phaseOver:
		c.endJoinPhase(g)
	case cg.state == preparing || evicted != "":
		c.rebalance(g, evicted)
	case phaseOver:
		cg.phaseEnds = time.Time{}
	}
}

func (c *coordinator) leaveGroup(call *coordination.Call, request *kmsg.LeaveGroupRequest) {
	leavers := request.Members
	if request.Version < 3 {
		leavers = []kmsg.LeaveGroupRequestMember{{MemberID: request.MemberID}}
	}
	c.submitCall(request.Group, call, func(g *group) {
		response := respond[*kmsg.LeaveGroupResponse](request)
		for _, leaver := range leavers {
			response.Members = append(response.Members, kmsg.LeaveGroupResponseMember{MemberID: leaver.MemberID, InstanceID: leaver.InstanceID})
		}
		if g.consumer != nil {
			c.leaveConsumerGroup(g, response.Members, call.Answer)
		} else {
			c.leaveClassic(g, response.Members, leavers)
		}
		if request.Version < 3 {
			response.ErrorCode, response.Members = response.Members[0].ErrorCode, nil
		}
		g.next(task{run: func(*group) { call.Reply.Send(response) }, refuse: call.Answer})
	})
}

// leaveClassic removes the leavers, and sets the code of each.
func (c *coordinator) leaveClassic(g *group, leavers []kmsg.LeaveGroupResponseMember, asked []kmsg.LeaveGroupRequestMember) {
	cg := &g.classic
	var reason string
	for i := range leavers {
		leaver := &leavers[i]
		id := leaver.MemberID
		if cg.removePendingMember(id) {
			continue
		}
		// An operator names a static member by its instance alone.
		if id == "" && leaver.InstanceID != nil && cg.byInstance[*leaver.InstanceID] != nil {
			id = cg.byInstance[*leaver.InstanceID].id
		}
		var m *classicMember
		m, leaver.ErrorCode = cg.member(id, leaver.InstanceID)
		if m != nil {
			cg.remove(m, kerr.UnknownMemberID.Code)
			reason = withClientReason("member "+m.id+" left", asked[i].Reason)
		}
	}
	if reason != "" || cg.state == preparing {
		c.rebalance(g, reason)
	}
}
