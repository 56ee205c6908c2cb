package metadata

import (
	"cmp"
	"slices"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/rights"
)

// Access is the part of the metadata that says who may sign in, do what, and how
// fast. Each list is sorted, so a lookup needs no index.
type Access struct {
	Users  []rights.User  `msgpack:"users,omitempty"`
	ACLs   []rights.ACL   `msgpack:"acls,omitempty"`
	Quotas []rights.Quota `msgpack:"quotas,omitempty"`
	// Bootstrapped has every name that bootstrap.user has given. A name counts once,
	// so a restart brings back neither a deleted user nor an old password.
	Bootstrapped []string `msgpack:"bootstrapped,omitempty"`
	// Decoy is a secret, drawn with the first user. From it every broker makes up
	// the same salt for a user who does not exist.
	Decoy messages.UUID `msgpack:"decoy"`
}

// AccessChange is what a delta does to [Access].
type AccessChange struct {
	// Users replace those with their names. One without credentials is deleted.
	Users       []rights.User `msgpack:"users,omitempty"`
	DeletedACLs []rights.ACL  `msgpack:"deleted,omitempty"`
	ACLs        []rights.ACL  `msgpack:"acls,omitempty"`
	// Quotas replace those with their entities. One without rates is deleted.
	Quotas       []rights.Quota `msgpack:"quotas,omitempty"`
	Bootstrapped []string       `msgpack:"bootstrapped,omitempty"`
	// Decoy counts only if there is none yet.
	Decoy messages.UUID `msgpack:"decoy"`
}

// User gives the user with that name, or nil.
func (a *Access) User(name string) *rights.User {
	if i, found := slices.BinarySearchFunc(a.Users, rights.User{Name: name}, compareUsers); found {
		return &a.Users[i]
	}
	return nil
}

// Quota gives an entity's own quota, which has no rates if there is none.
func (a *Access) Quota(entity rights.QuotaEntity) rights.Quota {
	if i, found := slices.BinarySearchFunc(a.Quotas, rights.Quota{Entity: entity}, compareQuotas); found {
		return a.Quotas[i]
	}
	return rights.Quota{Entity: entity}
}

// HasACL reports whether that very ACL exists.
func (a *Access) HasACL(acl rights.ACL) bool {
	_, found := slices.BinarySearchFunc(a.ACLs, acl, rights.ACL.Compare)
	return found
}

// RightsDiffer reports whether anyone's rights may have changed since an older image.
func (a *Access) RightsDiffer(older *Access) bool {
	return !sameList(a.ACLs, older.ACLs) || !sameList(a.Users, older.Users)
}

// TopicAuthorizer stands for a client's right to know of topics. Two that are equal see the same.
type TopicAuthorizer interface {
	// Visible narrows a list, in place, to the topics that the client may describe.
	Visible(view *View, topics []*Topic) []*Topic
}

// With gives what a change leaves. It shares the lists that the change does not touch.
func (a *Access) With(c *AccessChange) Access {
	return Access{
		Users:        merge(a.Users, c.Users, compareUsers, func(u rights.User) bool { return len(u.Credentials) == 0 }),
		ACLs:         merge(merge(a.ACLs, c.DeletedACLs, rights.ACL.Compare, func(rights.ACL) bool { return true }), c.ACLs, rights.ACL.Compare, nil),
		Quotas:       merge(a.Quotas, c.Quotas, compareQuotas, func(q rights.Quota) bool { return q.Produce == 0 && q.Fetch == 0 }),
		Bootstrapped: merge(a.Bootstrapped, c.Bootstrapped, cmp.Compare, nil),
		Decoy:        cmp.Or(a.Decoy, c.Decoy),
	}
}

// Since gives the change that turns older into a, or nil if they are the same.
// Credentials are immutable, so one that was not replaced is the very same.
func (a *Access) Since(older *Access) *AccessChange {
	var c AccessChange
	var goneUsers []rights.User
	var goneQuotas []rights.Quota
	c.Users, goneUsers = difference(older.Users, a.Users, compareUsers, func(u, v rights.User) bool {
		return u.Super == v.Super && sameList(u.Credentials, v.Credentials)
	})
	c.ACLs, c.DeletedACLs = difference(older.ACLs, a.ACLs, rights.ACL.Compare, equal)
	c.Quotas, goneQuotas = difference(older.Quotas, a.Quotas, compareQuotas, equal)
	c.Bootstrapped, _ = difference(older.Bootstrapped, a.Bootstrapped, cmp.Compare, equal)
	for _, u := range goneUsers {
		c.Users = append(c.Users, rights.User{Name: u.Name})
	}
	for _, q := range goneQuotas {
		c.Quotas = append(c.Quotas, rights.Quota{Entity: q.Entity})
	}
	if len(c.Users)+len(c.ACLs)+len(c.DeletedACLs)+len(c.Quotas)+len(c.Bootstrapped) == 0 {
		return nil
	}
	if a.Decoy != older.Decoy {
		c.Decoy = a.Decoy
	}
	return &c
}

func (a *Access) sort() {
	slices.SortFunc(a.Users, compareUsers)
	slices.SortFunc(a.ACLs, rights.ACL.Compare)
	slices.SortFunc(a.Quotas, compareQuotas)
	slices.Sort(a.Bootstrapped)
}

func compareUsers(a, b rights.User) int   { return cmp.Compare(a.Name, b.Name) }
func compareQuotas(a, b rights.Quota) int { return a.Entity.Compare(b.Entity) }
func equal[T comparable](a, b T) bool     { return a == b }
func sameList[T any](a, b []T) bool       { return len(a) == len(b) && (len(a) == 0 || &a[0] == &b[0]) }

// merge gives a sorted list with changes in place of the items that compare equal
// to them. The last change to an item counts, and drops it if deletes says so.
func merge[T any](list, changes []T, compare func(a, b T) int, deletes func(T) bool) []T {
	if len(changes) == 0 {
		return list
	}
	changes = slices.SortedStableFunc(slices.Values(changes), compare)
	var merged []T
	for i, change := range changes {
		if i+1 < len(changes) && compare(change, changes[i+1]) == 0 {
			continue
		}
		at, found := slices.BinarySearchFunc(list, change, compare)
		merged, list = append(merged, list[:at]...), list[at:]
		if found {
			list = list[1:]
		}
		if deletes == nil || !deletes(change) {
			merged = append(merged, change)
		}
	}
	return append(merged, list...)
}

// difference compares two sorted lists. It gives the items of is that are new or
// changed, and those of was that are gone.
func difference[T any](was, is []T, compare func(a, b T) int, same func(a, b T) bool) (changed, gone []T) {
	if sameList(was, is) {
		return nil, nil
	}
	for len(was) > 0 && len(is) > 0 {
		switch order := compare(was[0], is[0]); {
		case order < 0:
			gone, was = append(gone, was[0]), was[1:]
		case order > 0:
			changed, is = append(changed, is[0]), is[1:]
		default:
			if !same(was[0], is[0]) {
				changed = append(changed, is[0])
			}
			was, is = was[1:], is[1:]
		}
	}
	return append(changed, is...), append(gone, was...)
}
