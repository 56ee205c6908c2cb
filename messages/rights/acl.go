package rights

import (
	"cmp"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/vmihailenco/msgpack/v5"
)

const (
	// ClusterResource is the name of the one resource of type Cluster.
	ClusterResource = "kafka-cluster"
	// Wildcard, as an ACL's literal name or its host, matches any.
	Wildcard = "*"
)

// ACL allows or denies a principal one operation on the resources that a pattern matches.
type ACL struct {
	Resource   kmsg.ACLResourceType
	Pattern    kmsg.ACLResourcePatternType
	Name       string
	Principal  string
	Host       string
	Operation  kmsg.ACLOperation
	Permission kmsg.ACLPermissionType
}

// storedACL has Kafka's numbers. msgpack would write kmsg's types by name, and then
// fail to read back a number for which kmsg has none.
type storedACL struct {
	Resource   int8   `msgpack:"r"`
	Pattern    int8   `msgpack:"p"`
	Name       string `msgpack:"n"`
	Principal  string `msgpack:"u"`
	Host       string `msgpack:"h"`
	Operation  int8   `msgpack:"o"`
	Permission int8   `msgpack:"a"`
}

// EncodeMsgpack implements [msgpack.CustomEncoder].
func (a ACL) EncodeMsgpack(e *msgpack.Encoder) error {
	return e.Encode(storedACL{int8(a.Resource), int8(a.Pattern), a.Name, a.Principal, a.Host, int8(a.Operation), int8(a.Permission)})
}

// DecodeMsgpack implements [msgpack.CustomDecoder].
func (a *ACL) DecodeMsgpack(d *msgpack.Decoder) error {
	var s storedACL
	err := d.Decode(&s)
	*a = ACL{
		kmsg.ACLResourceType(s.Resource), kmsg.ACLResourcePatternType(s.Pattern), s.Name, s.Principal, s.Host,
		kmsg.ACLOperation(s.Operation), kmsg.ACLPermissionType(s.Permission),
	}
	return err
}

// Compare orders ACLs by their fields, from the first to the last.
func (a ACL) Compare(b ACL) int {
	// Every authorized request searches with this, so it stops at the first difference.
	switch {
	case a.Resource != b.Resource || a.Pattern != b.Pattern:
		return cmp.Or(cmp.Compare(a.Resource, b.Resource), cmp.Compare(a.Pattern, b.Pattern))
	case a.Name != b.Name:
		return strings.Compare(a.Name, b.Name)
	case a.Principal != b.Principal:
		return strings.Compare(a.Principal, b.Principal)
	}
	return cmp.Or(strings.Compare(a.Host, b.Host), cmp.Compare(a.Operation, b.Operation), cmp.Compare(a.Permission, b.Permission))
}

// SamePattern reports whether two ACLs have the same resource type, pattern type and name.
func (a ACL) SamePattern(b ACL) bool {
	return a.Resource == b.Resource && a.Pattern == b.Pattern && a.Name == b.Name
}

// Covers reports whether the ACL's pattern matches a resource's name.
func (a ACL) Covers(name string) bool {
	if a.Pattern == kmsg.ACLResourcePatternTypePrefixed {
		return strings.HasPrefix(name, a.Name)
	}
	return a.Name == name || a.Name == Wildcard
}

// ACLFilter selects ACLs to describe or delete. A nil string matches any, as does
// each enumeration's Any.
type ACLFilter struct {
	Resource              kmsg.ACLResourceType
	Pattern               kmsg.ACLResourcePatternType
	Name, Principal, Host *string
	Operation             kmsg.ACLOperation
	Permission            kmsg.ACLPermissionType
}

// Valid reports whether every enumeration holds a value that has a meaning.
func (f ACLFilter) Valid() bool {
	return f.Resource >= kmsg.ACLResourceTypeAny && f.Resource <= kmsg.ACLResourceTypeUser &&
		f.Pattern >= kmsg.ACLResourcePatternTypeAny && f.Pattern <= kmsg.ACLResourcePatternTypePrefixed &&
		f.Operation >= kmsg.ACLOperationAny && f.Operation <= lastOperation &&
		f.Permission >= kmsg.ACLPermissionTypeAny && f.Permission <= kmsg.ACLPermissionTypeAllow
}

// lastOperation is TwoPhaseCommit, for which kmsg has no name.
const lastOperation kmsg.ACLOperation = 15

// Matches reports whether the filter selects the ACL. Under the pattern type Match,
// the filter's name is a resource's, and selects every ACL that covers it.
func (f ACLFilter) Matches(a ACL) bool {
	is := func(want *string, have string) bool { return want == nil || *want == have }
	named := is(f.Name, a.Name) && (f.Pattern == kmsg.ACLResourcePatternTypeAny || f.Pattern == a.Pattern)
	if f.Pattern == kmsg.ACLResourcePatternTypeMatch {
		named = f.Name == nil || a.Covers(*f.Name)
	}
	return named && is(f.Principal, a.Principal) && is(f.Host, a.Host) &&
		(f.Resource == kmsg.ACLResourceTypeAny || f.Resource == a.Resource) &&
		(f.Operation == kmsg.ACLOperationAny || f.Operation == a.Operation) &&
		(f.Permission == kmsg.ACLPermissionTypeAny || f.Permission == a.Permission)
}
