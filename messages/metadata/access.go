package metadata

import (
	"cmp"
	"iter"
	"reflect"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/rights"
	"github.com/troupe-mq/troupe/messages/table"
)

// Access holds the users, the ACLs and the quotas.
type Access struct {
	Users  table.Table[rights.User]  `msgpack:"users,omitempty"`
	ACLs   table.Table[rights.ACL]   `msgpack:"acls,omitempty"`
	Quotas table.Table[rights.Quota] `msgpack:"quotas,omitempty"`
	// Bootstrapped lists every user that bootstrap.user has created. Each name is created only
	// once, so a restart brings back neither a deleted user nor an old password.
	Bootstrapped []string `msgpack:"bootstrapped,omitempty"`
	// Decoy is a secret that is drawn when the first user is created. From it, every broker
	// derives the same salt for a user who does not exist.
	Decoy messages.UUID `msgpack:"decoy"`
}

// AccessChange is the part of a [Delta] that changes [Access].
type AccessChange struct {
	// Users replace those with their names. One that has only a name is deleted.
	Users       []rights.User `msgpack:"users,omitempty"`
	DeletedACLs []rights.ACL  `msgpack:"deleted,omitempty"`
	ACLs        []rights.ACL  `msgpack:"acls,omitempty"`
	// Quotas replace those with their entities. One without rates is deleted.
	Quotas       []rights.Quota `msgpack:"quotas,omitempty"`
	Bootstrapped []string       `msgpack:"bootstrapped,omitempty"`
	Decoy        messages.UUID  `msgpack:"decoy"`
}

// IsZero reports whether nothing changes, for msgpack's omitempty.
func (c AccessChange) IsZero() bool { return reflect.ValueOf(c).IsZero() }

// User returns a copy of the user with that name, or nil.
func (a *Access) User(name string) *rights.User {
	if user, found := a.Users.Get(rights.User{Name: name}); found {
		return &user
	}
	return nil
}

// Quota returns an entity's own quota, which has no rates if there is none.
func (a *Access) Quota(entity rights.QuotaEntity) rights.Quota {
	quota, _ := a.Quotas.Get(rights.Quota{Entity: entity})
	quota.Entity = entity
	return quota
}

// SelectACLs yields the ACLs that the filter matches, in order. If the filter names one
// resource pattern, it reads only that pattern's ACLs, or only one principal's among them.
func (a *Access) SelectACLs(f rights.ACLFilter) iter.Seq[rights.ACL] {
	var first rights.ACL
	exact := f.Resource != kmsg.ACLResourceTypeAny && f.Pattern >= kmsg.ACLResourcePatternTypeLiteral && f.Name != nil
	if exact {
		first = rights.ACL{Resource: f.Resource, Pattern: f.Pattern, Name: *f.Name, Principal: *cmp.Or(f.Principal, new(""))}
	}
	return func(yield func(rights.ACL) bool) {
		for acl := range a.ACLs.From(first) {
			past := exact && (!acl.SamePattern(first) || f.Principal != nil && acl.Principal != first.Principal)
			if past || f.Matches(acl) && !yield(acl) {
				return
			}
		}
	}
}

// RightsDiffer reports whether anyone's rights may have changed since an older image.
func (a *Access) RightsDiffer(older *Access) bool {
	return a.ACLs != older.ACLs || a.Users != older.Users
}

// TopicAuthorizer decides which topics a client may describe. Two that are == decide alike.
type TopicAuthorizer interface {
	// Visible narrows a list, in place, to the topics that the client may describe.
	Visible(view *View, topics []*Topic) []*Topic
}
