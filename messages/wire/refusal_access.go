package wire

import "github.com/twmb/franz-go/pkg/kmsg"

func refuseAccess(request kmsg.Request, response kmsg.Response, code int16) bool {
	switch r := response.(type) {
	case *kmsg.DescribeACLsResponse:
		r.ErrorCode = code
	case *kmsg.CreateACLsResponse:
		r.Results = each(request.(*kmsg.CreateACLsRequest).Creations, func(_ kmsg.CreateACLsRequestCreation, out *kmsg.CreateACLsResponseResult) {
			out.ErrorCode = code
		})
	case *kmsg.DeleteACLsResponse:
		r.Results = each(request.(*kmsg.DeleteACLsRequest).Filters, func(_ kmsg.DeleteACLsRequestFilter, out *kmsg.DeleteACLsResponseResult) {
			out.ErrorCode = code
		})
	case *kmsg.DescribeClientQuotasResponse:
		r.ErrorCode = code
	case *kmsg.AlterClientQuotasResponse:
		r.Entries = each(request.(*kmsg.AlterClientQuotasRequest).Entries, func(in kmsg.AlterClientQuotasRequestEntry, out *kmsg.AlterClientQuotasResponseEntry) {
			out.ErrorCode = code
			out.Entity = each(in.Entity, func(in kmsg.AlterClientQuotasRequestEntryEntity, out *kmsg.AlterClientQuotasResponseEntryEntity) {
				out.Type, out.Name = in.Type, in.Name
			})
		})
	case *kmsg.DescribeUserSCRAMCredentialsResponse:
		r.ErrorCode = code
		r.Results = each(request.(*kmsg.DescribeUserSCRAMCredentialsRequest).Users, func(_ kmsg.DescribeUserSCRAMCredentialsRequestUser, out *kmsg.DescribeUserSCRAMCredentialsResponseResult) {
			out.ErrorCode = code
		})
	case *kmsg.AlterUserSCRAMCredentialsResponse:
		seen := make(map[string]bool)
		add := func(user string) {
			if !seen[user] {
				seen[user], r.Results = true, append(r.Results, kmsg.AlterUserSCRAMCredentialsResponseResult{User: user, ErrorCode: code})
			}
		}
		q := request.(*kmsg.AlterUserSCRAMCredentialsRequest)
		for _, deletion := range q.Deletions {
			add(deletion.Name)
		}
		for _, upsertion := range q.Upsertions {
			add(upsertion.Name)
		}
	default:
		return false
	}
	return true
}
