package kafkaapi

import (
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/rights"
)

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
	for acl := range filter.Select(x.view().Access.ACLs) {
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

// addressQuotas is the type of entity of Kafka's limits on new connections. There are
// never any, but Kafka's tools ask.
const addressQuotas = "ip"

func (x *exchange) describeQuotas(request *kmsg.DescribeClientQuotasRequest) {
	response := request.ResponseKind().(*kmsg.DescribeClientQuotasResponse)
	filter, code, problem := quotaFilter(request.Components)
	response.ErrorCode, response.ErrorMessage = code, nullable(problem)
	if code != 0 {
		x.respond(response)
		return
	}
	response.Entries = []kmsg.DescribeClientQuotasResponseEntry{}
	for quota := range x.view().Access.Quotas.All() {
		if filter[addressQuotas] == nil && selects(filter[rights.QuotaUser], quota.Entity.User, request.Strict) &&
			selects(filter[rights.QuotaClientID], quota.Entity.ClientID, request.Strict) {
			response.Entries = append(response.Entries, describeQuota(quota))
		}
	}
	x.respond(response)
}

type quotaComponent = kmsg.DescribeClientQuotasRequestComponent

func quotaFilter(components []quotaComponent) (byType map[string]*quotaComponent, code messages.Code, problem string) {
	byType = make(map[string]*quotaComponent)
	for _, c := range components {
		switch {
		case c.EntityType == "" || byType[c.EntityType] != nil:
			return nil, kerr.InvalidRequest.Code, "Each component of the filter needs an entity type of its own."
		case !slices.Contains([]string{rights.QuotaUser, rights.QuotaClientID, addressQuotas}, c.EntityType):
			return nil, kerr.UnsupportedVersion.Code, fmt.Sprintf("There are no quotas for entities of type '%.100s'.", c.EntityType)
		case c.MatchType < kmsg.QuotasMatchTypeExact || c.MatchType > kmsg.QuotasMatchTypeAny || (c.MatchType == kmsg.QuotasMatchTypeExact) != (c.Match != nil):
			return nil, kerr.InvalidRequest.Code, "A component must match a name exactly, or give no name and match the default or any."
		}
		byType[c.EntityType] = &c
	}
	if byType[addressQuotas] != nil && len(byType) > 1 {
		return nil, kerr.InvalidRequest.Code, "The entity type ip goes with no other."
	}
	return byType, 0, ""
}

// selects reports whether a component, which may be nil, matches a part of an entity.
func selects(c *quotaComponent, part rights.QuotaPart, strict bool) bool {
	switch {
	case c == nil:
		return !strict || part.Scope == rights.QuotaShared
	case c.MatchType == kmsg.QuotasMatchTypeExact:
		return part == rights.QuotaPart{Scope: rights.QuotaNamed, Name: *c.Match}
	case c.MatchType == kmsg.QuotasMatchTypeDefault:
		return part.Scope == rights.QuotaDefault
	default:
		return part.Scope != rights.QuotaShared
	}
}

func describeQuota(quota rights.Quota) (entry kmsg.DescribeClientQuotasResponseEntry) {
	part := func(kind string, part rights.QuotaPart) {
		if part.Scope != rights.QuotaShared {
			entry.Entity = append(entry.Entity, kmsg.DescribeClientQuotasResponseEntryEntity{Type: kind, Name: nullable(part.Name)})
		}
	}
	value := func(key string, rate int64) {
		if rate > 0 {
			entry.Values = append(entry.Values, kmsg.DescribeClientQuotasResponseEntryValue{Key: key, Value: float64(rate)})
		}
	}
	part(rights.QuotaUser, quota.Entity.User)
	part(rights.QuotaClientID, quota.Entity.ClientID)
	value(rights.ProduceQuotaKey, quota.Produce)
	value(rights.FetchQuotaKey, quota.Fetch)
	return entry
}
