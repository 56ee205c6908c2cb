//go:build integration

package differential

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages/rights"
	config "github.com/troupe-mq/troupe/messages/settings"
)

// sortACLs puts an answer in an order of ours, since Kafka's has none.
func sortACLs(response kmsg.Response) kmsg.Response {
	switch r := response.(type) {
	case *kmsg.DescribeACLsResponse:
		for _, resource := range r.Resources {
			slices.SortFunc(resource.ACLs, byText)
		}
		slices.SortFunc(r.Resources, byText)
	case *kmsg.DeleteACLsResponse:
		for _, result := range r.Results {
			for i := range result.MatchingACLs {
				result.MatchingACLs[i].ErrorMessage = nil
			}
			slices.SortFunc(result.MatchingACLs, byText)
		}
	}
	return response
}

func byText[T any](a, b T) int { return strings.Compare(fmt.Sprint(a), fmt.Sprint(b)) }

func aclAdmin(s *session) {
	edited := func(edit func(*acl)) acl {
		a := allow(kmsg.ACLOperationRead, onTopic, "orders")
		edit(&a)
		return a
	}
	literal := func(name string) acl {
		return edited(func(a *acl) { a.ResourceName, a.ResourcePatternType = name, kmsg.ACLResourcePatternTypeLiteral })
	}
	for version := range versions(kmsg.CreateACLs) {
		s.setACLs(literal("*"), literal("orders"), literal("orders.eu"), allow(kmsg.ACLOperationAll, onTopic, "orders"),
			allow(kmsg.ACLOperationRead, onGroup, "orders"), edited(func(a *acl) { a.Host, a.PermissionType = "10.0.0.1", kmsg.ACLPermissionTypeDeny }))
		s.ask("known or bad", &kmsg.CreateACLsRequest{Version: version, Creations: []acl{
			literal("orders"), literal(""),
			edited(func(a *acl) { a.Principal = "untyped" }),
			edited(func(a *acl) { a.Host = "" }),
			edited(func(a *acl) { a.Host = "10.0.0.0/33" }),
			edited(func(a *acl) { a.ResourceType = onCluster }),
		}})
		for label, edit := range sortedEdits(map[string]func(*kmsg.DescribeACLsRequest){
			"topics": func(r *kmsg.DescribeACLsRequest) { r.ResourceType = onTopic },
			"a name": func(r *kmsg.DescribeACLsRequest) { r.ResourceName = new("orders") },
			"a match": func(r *kmsg.DescribeACLsRequest) {
				r.ResourceName, r.ResourcePatternType = new("orders.eu"), kmsg.ACLResourcePatternTypeMatch
			},
			"a wildcard": func(r *kmsg.DescribeACLsRequest) {
				r.ResourceName, r.ResourcePatternType = new("*"), kmsg.ACLResourcePatternTypeLiteral
			},
			"a host": func(r *kmsg.DescribeACLsRequest) { r.Host = new("10.0.0.1") },
			"reading": func(r *kmsg.DescribeACLsRequest) {
				r.Operation, r.PermissionType = kmsg.ACLOperationRead, kmsg.ACLPermissionTypeAllow
			},
			"everybody": func(r *kmsg.DescribeACLsRequest) { r.Principal = new("User:*") },
		}) {
			request := anyACL(version)
			edit(request)
			s.note(label, request, sortACLs(s.post(request)()))
		}
		filter := kmsg.DeleteACLsRequestFilter{
			ResourceType: onTopic, ResourceName: new("orders"), ResourcePatternType: kmsg.ACLResourcePatternTypeMatch,
			Operation: kmsg.ACLOperationAny, PermissionType: kmsg.ACLPermissionTypeAny,
		}
		narrow, none := filter, filter
		narrow.ResourcePatternType, none.Principal = kmsg.ACLResourcePatternTypeLiteral, new("User:nobody")
		request := &kmsg.DeleteACLsRequest{Version: version, Filters: []kmsg.DeleteACLsRequestFilter{filter, narrow, none}}
		s.note("filters that overlap", request, sortACLs(s.post(request)()))
	}
}

func sortedEdits[V any](m map[string]V) func(func(string, V) bool) {
	return func(yield func(string, V) bool) {
		for _, key := range slices.Sorted(maps.Keys(m)) {
			if !yield(key, m[key]) {
				return
			}
		}
	}
}

func userAdmin(s *session) {
	type deletion = kmsg.AlterUserSCRAMCredentialsRequestDeletion
	alter := func(label string, deletions []deletion, upsertions ...kmsg.AlterUserSCRAMCredentialsRequestUpsertion) {
		request := &kmsg.AlterUserSCRAMCredentialsRequest{Deletions: deletions, Upsertions: upsertions}
		s.ask(label, request)
	}
	describe := func(names ...string) *kmsg.DescribeUserSCRAMCredentialsRequest {
		request := kmsg.NewPtrDescribeUserSCRAMCredentialsRequest()
		for _, name := range names {
			request.Users = append(request.Users, kmsg.DescribeUserSCRAMCredentialsRequestUser{Name: name})
		}
		return request
	}
	good := upsertion("billing", "secret", rights.ScramSHA512, 5000)
	alter("good and bad", nil, good, upsertion("few", "x", 1, 4095), upsertion("many", "x", 1, 16385), upsertion("odd", "x", 3, 4096), upsertion("", "x", 1, 4096))
	until(s.connection, describe("billing"), func(r *kmsg.DescribeUserSCRAMCredentialsResponse) bool { return r.Results[0].ErrorCode == 0 })
	s.ask("some users", describe("billing", "few", "odd", "odd"))
	alter("twice", nil, good, good)
	alter("deleted and set", []deletion{{Name: "billing", Mechanism: 2}}, upsertion("billing", "x", 1, 4096))
	alter("what is not there", []deletion{{Name: "billing", Mechanism: 1}, {Name: "few", Mechanism: 1}})
	alter("deleted", []deletion{{Name: "billing", Mechanism: 2}})
	until(s.connection, describe("billing"), func(r *kmsg.DescribeUserSCRAMCredentialsResponse) bool {
		return r.Results[0].ErrorCode == kerr.ResourceNotFound.Code
	})
	alter("both mechanisms", nil, good, upsertion("billing", "secret", rights.ScramSHA256, 4096))
}

// quotaEntry takes the entity as "type=name,type", where a bare type is its default.
func quotaEntry(entity, key string, value float64) kmsg.AlterClientQuotasRequestEntry {
	entry := kmsg.AlterClientQuotasRequestEntry{Ops: []kmsg.AlterClientQuotasRequestEntryOp{{Key: key, Value: value}}}
	for _, part := range config.SplitList(entity) {
		kind, name, named := strings.Cut(part, "=")
		entry.Entity = append(entry.Entity, kmsg.AlterClientQuotasRequestEntryEntity{Type: kind})
		if named {
			entry.Entity[len(entry.Entity)-1].Name = &name
		}
	}
	return entry
}

func quotaAdmin(s *session) {
	const key = rights.ProduceQuotaKey
	alter := func(label string, version int16, entry kmsg.AlterClientQuotasRequestEntry) {
		request := &kmsg.AlterClientQuotasRequest{Version: version, Entries: []kmsg.AlterClientQuotasRequestEntry{entry}}
		response := s.post(request)().(*kmsg.AlterClientQuotasResponse)
		slices.SortFunc(response.Entries[0].Entity, byText)
		s.note(label, request, response)
	}
	type component = kmsg.DescribeClientQuotasRequestComponent
	entities := []string{"user=a", "user=a,client-id=b", "user=a,client-id", "user,client-id=b", "client-id=b"}
	for version := range versions(kmsg.AlterClientQuotas) {
		for i, entity := range entities {
			alter(entity, version, quotaEntry(entity, key, float64(1000+i)))
		}
		until(s.connection, kmsg.NewPtrDescribeClientQuotasRequest(), func(r *kmsg.DescribeClientQuotasResponse) bool { return len(r.Entries) == len(entities) })
		for _, entity := range []string{"", "user=", "group=g", "user=a,ip=127.0.0.1"} {
			alter("the entity "+entity, version, quotaEntry(entity, key, 1))
		}
		for _, value := range []float64{0, -1, 1.5, 1e30} {
			alter(fmt.Sprint("the value ", value), version, quotaEntry("user=c", key, value))
		}
		alter("an unknown key", version, quotaEntry("user=c", "unknown", 1))
		user, client := component{EntityType: "user", Match: new("a")}, component{EntityType: "client-id", MatchType: kmsg.QuotasMatchTypeAny}
		for i, components := range [][]component{
			nil, {user}, {client}, {user, client}, {user, user}, {{EntityType: "group", Match: new("g")}}, {{EntityType: "user"}},
			{{EntityType: "user", MatchType: kmsg.QuotasMatchTypeDefault}}, {{EntityType: "ip", MatchType: kmsg.QuotasMatchTypeAny}},
		} {
			for _, strict := range []bool{false, true} {
				request := &kmsg.DescribeClientQuotasRequest{Version: version, Components: components, Strict: strict}
				response := s.post(request)().(*kmsg.DescribeClientQuotasResponse)
				for _, entry := range response.Entries {
					slices.SortFunc(entry.Entity, byText)
				}
				slices.SortFunc(response.Entries, func(a, b kmsg.DescribeClientQuotasResponseEntry) int { return byText(a.Values, b.Values) })
				s.note(fmt.Sprint("filter ", i, " strict ", strict), request, response)
			}
		}
	}
	alter("a quota of time", 1, quotaEntry("user=c", "request_percentage", 50))
}
