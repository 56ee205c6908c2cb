package group

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages/coordination"
)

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
