package auth

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/rights"
	"github.com/troupe-mq/troupe/messages/table"
)

const (
	everyone = userType + rights.Wildcard

	literal  = kmsg.ACLResourcePatternTypeLiteral
	prefixed = kmsg.ACLResourcePatternTypePrefixed
)

// Enforced reports whether ACLs are in force on this broker.
func Enforced(view *metadata.View) bool { return view.Settings.Access.Enforced }

// Rights is what one client may do under one view, by the rules of Kafka's standard
// authorizer. The zero value may do nothing. No method allocates.
type Rights struct {
	acls            table.Table[rights.ACL]
	principal, host string
	unlimited       bool
	allowIfNoACL    bool
}

// All returns the rights of the broker itself.
func All() Rights { return Rights{unlimited: true} }

// For returns the rights of a principal, which is [Anonymous] if empty, that connects
// from an IP address. The address may begin with a slash, as Kafka shows it.
func For(view *metadata.View, principal, host string) Rights {
	s := &view.Settings.Access
	if !s.Enforced {
		return All()
	}
	principal = cmp.Or(principal, Anonymous)
	if slices.Contains(s.SuperUsers, principal) {
		return All()
	}
	if name, isUser := strings.CutPrefix(principal, userType); isUser {
		if user, _ := view.Access.Users.Get(rights.User{Name: name}); user.Super {
			return All()
		}
	}
	return Rights{acls: view.Access.ACLs, principal: principal, host: strings.TrimPrefix(host, "/"), allowIfNoACL: s.AllowIfNoACL}
}

// Unlimited reports that everything is allowed, so there is no need to ask.
func (r Rights) Unlimited() bool { return r.unlimited }

// Allows reports whether the client may do that to a resource: an ACL allows it,
// and none denies it.
func (r Rights) Allows(op kmsg.ACLOperation, resource kmsg.ACLResourceType, name string) bool {
	if r.unlimited {
		return true
	}
	e := r.evaluate(op, resource, literal, name) | r.evaluate(op, resource, literal, rights.Wildcard) | r.evaluatePrefixes(op, resource, name)
	return e&denied == 0 && (e&allowed != 0 || e&covered == 0 && r.allowIfNoACL)
}

// AllowsCluster is Allows for the cluster.
func (r Rights) AllowsCluster(op kmsg.ACLOperation) bool {
	return r.Allows(op, kmsg.ACLResourceTypeCluster, rights.ClusterResource)
}

// AllowsSome reports whether the client may do that to some resource of a type,
// which need not exist. Like Kafka, it counts no implied operation, so op must be
// one that no other implies.
func (r Rights) AllowsSome(op kmsg.ACLOperation, resource kmsg.ACLResourceType) bool {
	// No resource has an empty name, so this asks about one that only wildcards cover.
	if r.Allows(op, resource, "") {
		return true
	}
	if r.evaluate(op, resource, literal, rights.Wildcard)&denied != 0 {
		return false
	}
	for acl := range r.acls.From(rights.ACL{Resource: resource}) {
		if acl.Resource != resource {
			break
		}
		if acl.Principal != r.principal && acl.Principal != everyone || r.effectOf(&acl, op) != allowed {
			continue
		}
		if (r.evaluate(op, resource, acl.Pattern, acl.Name)|r.evaluatePrefixes(op, resource, acl.Name))&denied == 0 {
			return true
		}
	}
	return false
}

// Operations returns a bit for each operation that the client may do to a resource,
// as the authorized-operations fields of Kafka's responses have them.
func (r Rights) Operations(resource kmsg.ACLResourceType, name string) (bits int32) {
	for _, op := range operations[resource] {
		if r.Allows(op, resource, name) {
			bits |= 1 << op
		}
	}
	return bits
}

// operations lists what can be done to each type of resource that a response describes.
var operations = map[kmsg.ACLResourceType][]kmsg.ACLOperation{
	kmsg.ACLResourceTypeTopic: {
		kmsg.ACLOperationRead, kmsg.ACLOperationWrite, kmsg.ACLOperationCreate, kmsg.ACLOperationDelete, kmsg.ACLOperationAlter,
		kmsg.ACLOperationDescribe, kmsg.ACLOperationDescribeConfigs, kmsg.ACLOperationAlterConfigs,
	},
	kmsg.ACLResourceTypeGroup: {
		kmsg.ACLOperationRead, kmsg.ACLOperationDelete, kmsg.ACLOperationDescribe,
		kmsg.ACLOperationDescribeConfigs, kmsg.ACLOperationAlterConfigs,
	},
	kmsg.ACLResourceTypeCluster: {
		kmsg.ACLOperationCreate, kmsg.ACLOperationAlter, kmsg.ACLOperationDescribe, kmsg.ACLOperationClusterAction,
		kmsg.ACLOperationDescribeConfigs, kmsg.ACLOperationAlterConfigs, kmsg.ACLOperationIdempotentWrite,
	},
}

// effect is the set of things that some ACLs say about a request.
type effect uint8

const (
	// covered says that there is an ACL for the resource, whichever principal it names.
	covered effect = 1 << iota
	allowed
	denied
)

// evaluatePrefixes evaluates the prefixed ACLs that cover a name. Any shorter prefix that has
// an ACL is also a prefix of the last pattern that sorts before the name. So each search
// shortens the name to what the two have in common.
func (r Rights) evaluatePrefixes(op kmsg.ACLOperation, resource kmsg.ACLResourceType, name string) (e effect) {
	for name != "" {
		e |= r.evaluate(op, resource, prefixed, name)
		last, _ := r.acls.Floor(rights.ACL{Resource: resource, Pattern: prefixed, Name: name})
		if last.Resource != resource || last.Pattern != prefixed {
			break
		}
		shared := 0
		for shared < min(len(name)-1, len(last.Name)) && name[shared] == last.Name[shared] {
			shared++
		}
		name = name[:shared]
	}
	return e
}

// evaluate evaluates the ACLs of one resource pattern. They are in order of principal, so it
// searches for those of everyone and those of the client, and skips the rest.
func (r Rights) evaluate(op kmsg.ACLOperation, resource kmsg.ACLResourceType, pattern kmsg.ACLResourcePatternType, name string) (e effect) {
	key := rights.ACL{Resource: resource, Pattern: pattern, Name: name}
	wanted := []string{min(r.principal, everyone), max(r.principal, everyone)}
	for search := true; search; {
		search = false
		for acl := range r.acls.From(key) {
			if !acl.SamePattern(key) {
				break
			}
			e |= covered
			for len(wanted) > 0 && wanted[0] < acl.Principal {
				wanted = wanted[1:]
			}
			if len(wanted) == 0 {
				break
			}
			if acl.Principal != wanted[0] {
				key.Principal, search = wanted[0], true
				break
			}
			e |= r.effectOf(&acl, op)
		}
	}
	return e
}

// effectOf says whether an ACL that names the client allows an operation, denies it, or does neither.
func (r Rights) effectOf(acl *rights.ACL, op kmsg.ACLOperation) effect {
	allows := acl.Permission == kmsg.ACLPermissionTypeAllow
	applies := acl.Operation == op || acl.Operation == kmsg.ACLOperationAll || allows && implies(acl.Operation, op)
	switch {
	case !applies || !r.comesFrom(acl.Host):
		return 0
	case allows:
		return allowed
	default:
		return denied
	}
}

// implies reports whether being allowed one operation allows another. A denial implies nothing.
func implies(granted, asked kmsg.ACLOperation) bool {
	switch granted {
	case kmsg.ACLOperationRead, kmsg.ACLOperationWrite, kmsg.ACLOperationDelete, kmsg.ACLOperationAlter:
		return asked == kmsg.ACLOperationDescribe
	case kmsg.ACLOperationAlterConfigs:
		return asked == kmsg.ACLOperationDescribeConfigs
	default:
		return false
	}
}

// comesFrom reports whether an ACL's host is the client's. Addresses are compared
// by value, because Java and Go spell IPv6 differently.
func (r Rights) comesFrom(host string) bool {
	if host == rights.Wildcard || host == r.host {
		return true
	}
	if !strings.ContainsAny(host, ":/") {
		return false
	}
	client, err := netip.ParseAddr(strings.Trim(r.host, "[]"))
	if err != nil {
		return false
	}
	client = client.Unmap().WithZone("")
	if strings.Contains(host, "/") {
		network, err := netip.ParsePrefix(host)
		return err == nil && network.Contains(client)
	}
	address, err := netip.ParseAddr(host)
	return err == nil && address.Unmap().WithZone("") == client
}
