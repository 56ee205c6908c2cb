package kafkaapi

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/cluster/auth"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/rights"
)

var _ = register(API{
	Key: kmsg.DescribeACLs, Min: 1, Max: 3, MaxFrame: smallFrame,
	layout: layout{i8, str, i8, str, str, i8, i8},
	access: onCluster(opDescribe),
	refuse: refusal(func(_ *kmsg.DescribeACLsRequest, r *kmsg.DescribeACLsResponse, code messages.Code) {
		r.ErrorCode, r.ErrorMessage = code, explainACLRefusal(code)
	}),
	handle: ifACLsEnforced(handler((*exchange).describeACLs)),
})

func (x *exchange) describeACLs(request *kmsg.DescribeACLsRequest) {
	filter := rights.ACLFilter{
		Resource: request.ResourceType, Pattern: request.ResourcePatternType, Name: request.ResourceName,
		Principal: request.Principal, Host: request.Host, Operation: request.Operation, Permission: request.PermissionType,
	}
	response := request.ResponseKind().(*kmsg.DescribeACLsResponse)
	if !filter.Valid() {
		response.ErrorCode = kerr.InvalidRequest.Code
		response.ErrorMessage = new("The filter has an unknown resource type, pattern type, operation or permission.")
		x.respond(response)
		return
	}
	var last *kmsg.DescribeACLsResponseResource
	for acl := range x.view().Access.SelectACLs(filter) {
		if last == nil || last.ResourceType != acl.Resource || last.ResourcePatternType != acl.Pattern || last.ResourceName != acl.Name {
			response.Resources = append(response.Resources, kmsg.DescribeACLsResponseResource{
				ResourceType: acl.Resource, ResourcePatternType: acl.Pattern, ResourceName: acl.Name,
			})
			last = &response.Resources[len(response.Resources)-1]
		}
		last.ACLs = append(last.ACLs, kmsg.DescribeACLsResponseResourceACL{
			Principal: acl.Principal, Host: acl.Host, Operation: acl.Operation, PermissionType: acl.Permission,
		})
	}
	x.respond(response)
}

var _ = register(API{
	Key: kmsg.CreateACLs, Min: 1, Max: 3, MaxFrame: largeFrame,
	layout: layout{structs(i8, str, i8, str, str, i8, i8)},
	access: onCluster(opAlter),
	refuse: refusal(func(q *kmsg.CreateACLsRequest, r *kmsg.CreateACLsResponse, code messages.Code) {
		r.Results = each(q.Creations, func(_ kmsg.CreateACLsRequestCreation, out *kmsg.CreateACLsResponseResult) {
			out.ErrorCode, out.ErrorMessage = code, explainACLRefusal(code)
		})
	}),
	handle: ifACLsEnforced(toController),
})

var _ = register(API{
	Key: kmsg.DeleteACLs, Min: 1, Max: 3, MaxFrame: smallFrame,
	layout: layout{structs(i8, str, i8, str, str, i8, i8)},
	access: onCluster(opAlter),
	refuse: refusal(func(q *kmsg.DeleteACLsRequest, r *kmsg.DeleteACLsResponse, code messages.Code) {
		r.Results = each(q.Filters, func(_ kmsg.DeleteACLsRequestFilter, out *kmsg.DeleteACLsResponseResult) {
			out.ErrorCode, out.ErrorMessage = code, explainACLRefusal(code)
		})
	}),
	handle: ifACLsEnforced(toController),
})

// ifACLsEnforced refuses to manage ACLs that would bind nobody.
func ifACLsEnforced(handle handleFunc) handleFunc {
	return func(x *exchange, request kmsg.Request, carrier *stage.Carrier) {
		if auth.Enforced(x.view()) {
			handle(x, request, carrier)
		} else {
			x.refuse(request, kerr.SecurityDisabled.Code)
		}
	}
}

// explainACLRefusal gives the message that goes with a code, or nil.
func explainACLRefusal(code messages.Code) *string {
	if code != kerr.SecurityDisabled.Code {
		return nil
	}
	return new("ACLs are not in force: no listener authenticates, and authorizer.class.name is not set.")
}
