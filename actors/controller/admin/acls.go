package admin

import (
	"cmp"
	"log/slog"
	"net/netip"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/controller/policy"
	"github.com/troupe-mq/troupe/messages/rights"
	"github.com/troupe-mq/troupe/messages/settings"
)

// maxACLComparisons bounds the time for which one DeleteAcls holds the controller.
const maxACLComparisons = 250 * maxAccessEntries

func (d handler) createACLs(request *kmsg.CreateACLsRequest) kmsg.Response {
	response := kmsg.NewPtrCreateACLsResponse()
	var created []rights.ACL
	for _, c := range request.Creations {
		acl := rights.ACL{
			Resource: c.ResourceType, Pattern: c.ResourcePatternType, Name: c.ResourceName,
			Principal: c.Principal, Host: c.Host, Operation: c.Operation, Permission: c.PermissionType,
		}
		r := checkACL(acl)
		if _, exists := d.Access.ACLs.Get(acl); r == nil && !exists {
			r = checkAccessLimits("ACLs", d.Access.ACLs.Len(), len(created))
			if r == nil {
				created = append(created, acl)
				d.noteACL("created an ACL", acl)
			}
		}
		var result kmsg.CreateACLsResponseResult
		result.ErrorCode, result.ErrorMessage = r.Fields()
		response.Results = append(response.Results, result)
	}
	d.Access.ACLs = d.Access.ACLs.With(created...)
	return response
}

func checkACL(acl rights.ACL) *policy.Refusal {
	known := rights.ACLFilter{Resource: acl.Resource, Pattern: acl.Pattern, Operation: acl.Operation, Permission: acl.Permission}.Valid()
	switch {
	case !known || acl.Resource == kmsg.ACLResourceTypeAny || acl.Pattern < kmsg.ACLResourcePatternTypeLiteral ||
		acl.Operation == kmsg.ACLOperationAny || acl.Permission == kmsg.ACLPermissionTypeAny:
		return policy.Refuse(kerr.InvalidRequest, "An ACL needs one resource type, one operation, the pattern type LITERAL or PREFIXED, and ALLOW or DENY.")
	case max(len(acl.Name), len(acl.Principal), len(acl.Host)) > settings.MaxNameBytes:
		return policy.Refuse(kerr.InvalidRequest, "An ACL's name, principal and host may each have %d bytes at most.", settings.MaxNameBytes)
	case acl.Resource == kmsg.ACLResourceTypeCluster && acl.Name != rights.ClusterResource:
		return policy.Refuse(kerr.InvalidRequest, "The cluster's resource name is %s.", rights.ClusterResource)
	case acl.Name == "":
		return policy.Refuse(kerr.InvalidRequest, "An ACL needs a resource name; the literal name * matches any.")
	case !strings.Contains(acl.Principal, ":"):
		return policy.Refuse(kerr.InvalidRequest, "Principal '%s' has no type: write User:%[1]s.", acl.Principal)
	case acl.Host == "":
		return policy.Refuse(kerr.InvalidRequest, "An ACL needs a host; * matches any.")
	}
	if strings.Contains(acl.Host, "/") {
		if network, err := netip.ParsePrefix(acl.Host); err != nil || network.Addr().Is4In6() {
			return policy.Refuse(kerr.InvalidRequest, "Host '%s' is not a network such as 10.0.0.0/8.", acl.Host)
		}
	}
	return nil
}

// deleteACLs matches every filter against the ACLs as they were, so two filters
// may both report one.
func (d handler) deleteACLs(request *kmsg.DeleteACLsRequest) kmsg.Response {
	response := kmsg.NewPtrDeleteACLsResponse()
	var deleted []rights.ACL
	var tooMuch *policy.Refusal
	for i, f := range request.Filters {
		filter := rights.ACLFilter{
			Resource: f.ResourceType, Pattern: f.ResourcePatternType, Name: f.ResourceName,
			Principal: f.Principal, Host: f.Host, Operation: f.Operation, Permission: f.PermissionType,
		}
		if (i+1)*d.Access.ACLs.Len() > maxACLComparisons {
			tooMuch = policy.Refuse(kerr.InvalidRequest, "The request has too many filters for so many ACLs: send the rest in another.")
		}
		var invalid *policy.Refusal
		if !filter.Valid() {
			invalid = policy.Refuse(kerr.InvalidRequest, "The filter has an unknown resource type, pattern type, operation or permission.")
		}
		var result kmsg.DeleteACLsResponseResult
		var matched []rights.ACL
		for acl := range d.Access.SelectACLs(filter) {
			if invalid != nil || tooMuch != nil {
				break
			}
			matched = append(matched, acl)
			if len(deleted)+len(matched) > maxAccessChanges {
				matched, tooMuch = nil, policy.Refuse(kerr.InvalidRequest, "One request may delete %d ACLs at most: narrow the filter.", maxAccessChanges)
			}
		}
		for _, acl := range matched {
			d.noteACL("deleted an ACL", acl)
			result.MatchingACLs = append(result.MatchingACLs, kmsg.DeleteACLsResponseResultMatchingACL{
				ResourceType: acl.Resource, ResourcePatternType: acl.Pattern, ResourceName: acl.Name,
				Principal: acl.Principal, Host: acl.Host, Operation: acl.Operation, PermissionType: acl.Permission,
			})
		}
		deleted = append(deleted, matched...)
		result.ErrorCode, result.ErrorMessage = cmp.Or(invalid, tooMuch).Fields()
		response.Results = append(response.Results, result)
	}
	d.Access.ACLs = d.Access.ACLs.Without(deleted...)
	return response
}

func (d handler) noteACL(message string, acl rights.ACL) {
	d.Note(slog.LevelInfo, message, "permission", acl.Permission.String(), "principal", acl.Principal, "host", acl.Host,
		"operation", acl.Operation.String(), "resource", acl.Resource.String(), "pattern", acl.Pattern.String(), "name", acl.Name)
}
