package kafkaapi

import (
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/rights"
)

var _ = register(API{
	Key: kmsg.DescribeClientQuotas, Max: 1, MaxFrame: smallFrame,
	layout: layout{structs(str, i8, str), i8},
	access: onCluster(opDescribeConfigs),
	refuse: codeAt(func(r *kmsg.DescribeClientQuotasResponse) *int16 { return &r.ErrorCode }),
	handle: handler((*exchange).describeQuotas),
})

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

var _ = register(API{
	Key: kmsg.AlterClientQuotas, Max: 1, MaxFrame: smallFrame,
	layout: layout{structs(structs(str, str), structs(str, i64, i8)), i8},
	access: onCluster(opAlterConfigs),
	refuse: refusal(func(q *kmsg.AlterClientQuotasRequest, r *kmsg.AlterClientQuotasResponse, code messages.Code) {
		r.Entries = each(q.Entries, func(in kmsg.AlterClientQuotasRequestEntry, out *kmsg.AlterClientQuotasResponseEntry) {
			out.ErrorCode = code
			out.Entity = each(in.Entity, func(in kmsg.AlterClientQuotasRequestEntryEntity, out *kmsg.AlterClientQuotasResponseEntryEntity) {
				out.Type, out.Name = in.Type, in.Name
			})
		})
	}),
	handle: toController,
})
