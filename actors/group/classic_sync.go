package group

import (
	"bytes"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/group/record"
	"github.com/troupe-mq/troupe/actors/journal"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/coordination"
)

func (c *coordinator) syncGroup(call *coordination.Call, request *kmsg.SyncGroupRequest) {
	if request.Version >= 5 && (request.ProtocolType == nil || request.Protocol == nil) {
		call.Answer(kerr.InconsistentGroupProtocol.Code)
		return
	}
	c.submitCall(request.Group, call, func(g *group) {
		if g.consumer != nil {
			c.syncConsumerGroup(g, call, request)
			return
		}
		cg := &g.classic
		m, code := cg.memberOf(request.Generation, request.MemberID, request.InstanceID)
		switch {
		case code != 0:
			call.Answer(code)
		case !namesProtocol(request, cg.protocolType, cg.protocol):
			call.Answer(kerr.InconsistentGroupProtocol.Code)
		case cg.state == preparing:
			call.Answer(kerr.RebalanceInProgress.Code)
		default:
			m.takeSync().Answer(kerr.RebalanceInProgress.Code)
			m.sync, m.needsSync = call, false
			// The request may be parked for minutes, and must not keep bytes that are not counted.
			fromLeader := request.GroupAssignment
			request.GroupAssignment, request.UnknownTags = nil, kmsg.Tags{}
			if cg.state == stable {
				c.answerSync(g, m)
			} else if m.id == cg.leader {
				c.storeAssignments(g, fromLeader)
			}
		}
	})
}

// namesProtocol reports whether the request names this protocol, or is too old to name one.
func namesProtocol(request *kmsg.SyncGroupRequest, protocolType, name string) bool {
	return request.Version < 5 || *request.ProtocolType == protocolType && *request.Protocol == name
}

// storeAssignments commits the leader's assignments and then hands them out. So
// a generation has one set of assignments, whichever coordinator is asked.
func (c *coordinator) storeAssignments(g *group, fromLeader []kmsg.SyncGroupRequestGroupAssignment) {
	cg := &g.classic
	assignments := make(map[string][]byte, len(fromLeader))
	for _, a := range fromLeader {
		assignments[a.MemberID] = a.MemberAssignment
	}
	value := cg.snapshot(assignments, c.now.UnixMilli)
	reserved, p := c.checkAssignments(g, value)
	w := &write{
		group: g, reserved: reserved,
		then: func() {
			c.enter(g, stable)
			for _, stored := range g.stored.Members {
				m := cg.members[stored.MemberID]
				m.assignment = bytes.Clone(stored.Assignment)
				c.answerSync(g, m)
			}
			c.env.Logger.Info("group rebalanced", "group", g.id, "generation", cg.generation, "members", len(cg.members))
		},
		refuse: func(code messages.Code) {
			for _, m := range sortedValues(cg.members) {
				c.renewSession(g, m)
				m.takeSync().Answer(code)
			}
		},
		failed: func() { c.rebalance(g, "the assignment could not be stored") },
	}
	if p != nil {
		w.refuse(p.code)
		w.failed()
		return
	}
	c.write([]journal.Record{put(g.key(record.ClassicKind), value)}, w)
}

// answerSync answers a member's parked SyncGroup with its assignment, if it has one parked.
func (c *coordinator) answerSync(g *group, m *classicMember) {
	if call := m.takeSync(); call != nil {
		c.renewSession(g, m)
		call.Reply.Send(syncResponse(call, g.classic.protocolType, g.classic.protocol, m.assignment))
	}
}

func syncResponse(call *coordination.Call, protocolType, name string, assignment []byte) *kmsg.SyncGroupResponse {
	response := respond[*kmsg.SyncGroupResponse](call.Request)
	response.ProtocolType, response.Protocol, response.MemberAssignment = &protocolType, &name, assignment
	return response
}

func (c *coordinator) heartbeat(call *coordination.Call, request *kmsg.HeartbeatRequest) {
	c.submitCall(request.Group, call, func(g *group) {
		if g.consumer != nil {
			c.heartbeatConsumerGroup(g, call, request)
			return
		}
		m, code := g.classic.memberOf(request.Generation, request.MemberID, request.InstanceID)
		if code == 0 {
			c.renewSession(g, m)
			if g.classic.state == preparing {
				code = kerr.RebalanceInProgress.Code
			}
		}
		call.Answer(code)
	})
}
