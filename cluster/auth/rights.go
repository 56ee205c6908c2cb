package auth

import (
	"cmp"
	"net/netip"
	"slices"
	"sort"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/rights"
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
	acls            []rights.ACL
	principal, host string
	unlimited       bool
	allowIfNoACL    bool
}

// All gives the rights of the broker itself.
func All() Rights { return Rights{unlimited: true} }

// For gives the rights of a principal, which is [Anonymous] if empty, that connects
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
		if user := view.Access.User(name); user != nil && user.Super {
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
	v := r.weigh(op, r.withPattern(resource, literal, name)) | r.weigh(op, r.withPattern(resource, literal, rights.Wildcard)) |
		r.weighPrefixes(op, resource, name)
	return v&denied == 0 && (v&allowed != 0 || v&covered == 0 && r.allowIfNoACL)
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
	if r.weigh(op, r.withPattern(resource, literal, rights.Wildcard))&denied != 0 {
		return false
	}
	for i := range r.acls {
		acl := &r.acls[i]
		if acl.Resource != resource || r.weigh(op, r.acls[i:i+1])&allowed == 0 {
			continue
		}
		v := r.weighPrefixes(op, resource, acl.Name)
		if acl.Pattern == literal {
			v |= r.weigh(op, r.withPattern(resource, literal, acl.Name))
		}
		if v&denied == 0 {
			return true
		}
	}
	return false
}

// Operations gives a bit for each operation that the client may do to a resource,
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

// verdict is what some ACLs say about a request.
type verdict uint8

const (
	// covered says that there is an ACL for the resource, whoever it names.
	covered verdict = 1 << iota
	allowed
	denied
)

// withPattern gives the ACLs of one pattern, which are in order of principal.
func (r Rights) withPattern(resource kmsg.ACLResourceType, pattern kmsg.ACLResourcePatternType, name string) []rights.ACL {
	acls := r.upTo(resource, pattern, name)
	return acls[sort.Search(len(acls), func(i int) bool { return comparePattern(&acls[i], resource, pattern, name) == 0 }):]
}

// upTo gives the ACLs whose patterns do not sort after the given one.
func (r Rights) upTo(resource kmsg.ACLResourceType, pattern kmsg.ACLResourcePatternType, name string) []rights.ACL {
	return r.acls[:sort.Search(len(r.acls), func(i int) bool { return comparePattern(&r.acls[i], resource, pattern, name) > 0 })]
}

func comparePattern(acl *rights.ACL, resource kmsg.ACLResourceType, pattern kmsg.ACLResourcePatternType, name string) int {
	if order := cmp.Or(cmp.Compare(acl.Resource, resource), cmp.Compare(acl.Pattern, pattern)); order != 0 {
		return order
	}
	return strings.Compare(acl.Name, name)
}

// weighPrefixes weighs the prefixed ACLs that cover a name. The last pattern that
// does not sort after the name is either its longest prefix, or shares with it all
// that any of its prefixes has. So each search shortens the name.
func (r Rights) weighPrefixes(op kmsg.ACLOperation, resource kmsg.ACLResourceType, name string) (v verdict) {
	for name != "" {
		acls := r.upTo(resource, prefixed, name)
		if len(acls) == 0 {
			break
		}
		last := &acls[len(acls)-1]
		if last.Resource != resource || last.Pattern != prefixed {
			break
		}
		shared := 0
		for shared < min(len(name), len(last.Name)) && name[shared] == last.Name[shared] {
			shared++
		}
		if shared == len(last.Name) && shared > 0 {
			v |= r.weigh(op, r.withPattern(resource, prefixed, last.Name))
			shared--
		}
		name = name[:shared]
	}
	return v
}

// weigh weighs the ACLs of one pattern.
func (r Rights) weigh(op kmsg.ACLOperation, acls []rights.ACL) verdict {
	if len(acls) == 0 {
		return 0
	}
	v := covered
	for _, principal := range [...]string{r.principal, everyone} {
		i := sort.Search(len(acls), func(i int) bool { return acls[i].Principal >= principal })
		for ; i < len(acls) && acls[i].Principal == principal; i++ {
			acl := &acls[i]
			allows := acl.Permission == kmsg.ACLPermissionTypeAllow
			names := acl.Operation == op || acl.Operation == kmsg.ACLOperationAll || allows && implies(acl.Operation, op)
			switch {
			case !names || !r.comesFrom(acl.Host):
			case allows:
				v |= allowed
			default:
				v |= denied
			}
		}
	}
	return v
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
