package group

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages"
)

// respond makes the empty response to a request, at its version.
func respond[R kmsg.Response](request kmsg.Request) R {
	response := request.ResponseKind()
	response.SetVersion(request.GetVersion())
	return response.(R)
}

func refuse(call *messages.Call, code messages.Code) {
	if call != nil && call.Reply != nil {
		call.Reply.Send(Refusal(call.Request, code))
	}
}

func refuser(call *messages.Call) func(messages.Code) {
	return func(code messages.Code) { refuse(call, code) }
}

// Refusal gives the response that fails all of a request with a code. It is nil
// for a request that a group coordinator does not serve.
func Refusal(request kmsg.Request, code messages.Code) kmsg.Response {
	switch r := request.(type) {
	case *kmsg.JoinGroupRequest:
		return joinRefusal(r, r.MemberID, code)
	case *kmsg.SyncGroupRequest:
		response := respond[*kmsg.SyncGroupResponse](r)
		response.ErrorCode = code
		return response
	case *kmsg.HeartbeatRequest:
		response := respond[*kmsg.HeartbeatResponse](r)
		response.ErrorCode = code
		return response
	case *kmsg.LeaveGroupRequest:
		response := respond[*kmsg.LeaveGroupResponse](r)
		response.ErrorCode = code
		return response
	case *kmsg.ConsumerGroupHeartbeatRequest:
		response := respond[*kmsg.ConsumerGroupHeartbeatResponse](r)
		response.ErrorCode = code
		return response
	case *kmsg.OffsetCommitRequest:
		return commitResponse(r, func(int) messages.Code { return code })
	case *kmsg.TxnOffsetCommitRequest:
		return txnCommitResponse(r, func(int) messages.Code { return code })
	case *kmsg.WriteTxnMarkersRequest:
		return markersResponse(r, func(int) messages.Code { return code })
	case *kmsg.OffsetFetchRequest:
		return fetchResponse(r, func(asked kmsg.OffsetFetchRequestGroup) kmsg.OffsetFetchResponseGroup {
			return kmsg.OffsetFetchResponseGroup{Group: asked.Group, ErrorCode: code}
		})
	case *kmsg.OffsetDeleteRequest:
		response := respond[*kmsg.OffsetDeleteResponse](r)
		response.ErrorCode = code
		return response
	}
	return adminRefusal(request, code)
}

func adminRefusal(request kmsg.Request, code messages.Code) kmsg.Response {
	switch r := request.(type) {
	case *kmsg.ListGroupsRequest:
		response := respond[*kmsg.ListGroupsResponse](r)
		response.ErrorCode = code
		return response
	case *kmsg.DescribeGroupsRequest:
		response := respond[*kmsg.DescribeGroupsResponse](r)
		for _, id := range r.Groups {
			entry := kmsg.NewDescribeGroupsResponseGroup()
			entry.Group, entry.ErrorCode = id, code
			response.Groups = append(response.Groups, entry)
		}
		return response
	case *kmsg.ConsumerGroupDescribeRequest:
		response := respond[*kmsg.ConsumerGroupDescribeResponse](r)
		for _, id := range r.Groups {
			entry := kmsg.NewConsumerGroupDescribeResponseGroup()
			entry.Group, entry.ErrorCode = id, code
			response.Groups = append(response.Groups, entry)
		}
		return response
	case *kmsg.DeleteGroupsRequest:
		response := respond[*kmsg.DeleteGroupsResponse](r)
		for _, id := range r.Groups {
			response.Groups = append(response.Groups, kmsg.DeleteGroupsResponseGroup{Group: id, ErrorCode: code})
		}
		return response
	}
	return nil
}

func joinRefusal(request *kmsg.JoinGroupRequest, memberID string, code messages.Code) *kmsg.JoinGroupResponse {
	response := respond[*kmsg.JoinGroupResponse](request)
	response.ErrorCode, response.MemberID = code, memberID
	if request.Version < 7 {
		response.Protocol = new(string) // It cannot be null yet.
	}
	return response
}
