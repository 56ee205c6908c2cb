package kafkaapi

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages"
)

var _ = register(API{
	Key: kmsg.DescribeUserSCRAMCredentials, Max: 0, MaxFrame: smallFrame,
	layout: layout{structs(str)},
	access: onCluster(opDescribe),
	refuse: refusal(func(q *kmsg.DescribeUserSCRAMCredentialsRequest, r *kmsg.DescribeUserSCRAMCredentialsResponse, code messages.Code) {
		r.ErrorCode = code
		r.Results = each(q.Users, func(_ kmsg.DescribeUserSCRAMCredentialsRequestUser, out *kmsg.DescribeUserSCRAMCredentialsResponseResult) {
			out.ErrorCode = code
		})
	}),
	handle: handler((*exchange).describeUsers),
})

// describeUsers tells which credentials users have, and nothing of what is in them.
func (x *exchange) describeUsers(request *kmsg.DescribeUserSCRAMCredentialsRequest) {
	access, response := &x.view().Access, request.ResponseKind().(*kmsg.DescribeUserSCRAMCredentialsResponse)
	var names []string
	asked := make(map[string]int)
	for _, user := range request.Users {
		asked[user.Name]++
		if asked[user.Name] == 1 {
			names = append(names, user.Name)
		}
	}
	if len(names) == 0 {
		for user := range access.Users.All() {
			names = append(names, user.Name)
		}
	}
	for _, name := range names {
		result := kmsg.DescribeUserSCRAMCredentialsResponseResult{User: name}
		switch user := access.User(name); {
		case asked[name] > 1:
			result.ErrorCode, result.ErrorMessage = kerr.DuplicateResource.Code, new("The request names the user twice.")
		case user == nil:
			result.ErrorCode, result.ErrorMessage = kerr.ResourceNotFound.Code, new("There is no such user.")
		default:
			for _, c := range user.Credentials {
				result.CredentialInfos = append(result.CredentialInfos, kmsg.DescribeUserSCRAMCredentialsResponseResultCredentialInfo{
					Mechanism: int8(c.Mechanism), Iterations: c.Iterations,
				})
			}
		}
		response.Results = append(response.Results, result)
	}
	x.respond(response)
}

var _ = register(API{
	Key: kmsg.AlterUserSCRAMCredentials, Max: 0, MaxFrame: smallFrame,
	layout: layout{structs(str, i8), structs(str, i8, i32, blob, blob)},
	access: onCluster(opAlter),
	refuse: refusal(func(q *kmsg.AlterUserSCRAMCredentialsRequest, r *kmsg.AlterUserSCRAMCredentialsResponse, code messages.Code) {
		seen := make(map[string]bool)
		add := func(user string) {
			if !seen[user] {
				seen[user], r.Results = true, append(r.Results, kmsg.AlterUserSCRAMCredentialsResponseResult{User: user, ErrorCode: code})
			}
		}
		for _, deletion := range q.Deletions {
			add(deletion.Name)
		}
		for _, upsertion := range q.Upsertions {
			add(upsertion.Name)
		}
	}),
	handle: toController,
})
