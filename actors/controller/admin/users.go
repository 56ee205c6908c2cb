package admin

import (
	"bytes"
	"cmp"
	"log/slog"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/controller/policy"
	"github.com/troupe-mq/troupe/messages/rights"
	"github.com/troupe-mq/troupe/messages/settings"
)

const (
	// maxAccessEntries bounds each of the users, the ACLs and the quotas, which
	// every broker holds in memory.
	maxAccessEntries = 200_000
	// maxAccessChanges bounds what one request changes, as in Kafka.
	maxAccessChanges = 10_000
)

// checkAccessLimits refuses one more entry if the request or the cluster would then have too many.
// The cluster had held entries before the request, which has changed taken entries so far.
func checkAccessLimits(what string, held, taken int) *policy.Refusal {
	switch {
	case taken >= maxAccessChanges:
		return policy.Refuse(kerr.PolicyViolation, "One request may change %d %s at most.", maxAccessChanges, what)
	case held+taken >= maxAccessEntries:
		return policy.Refuse(kerr.PolicyViolation, "The cluster has %d %s, and may have no more.", maxAccessEntries, what)
	}
	return nil
}

// userEdit is what one request does to one user.
type userEdit struct {
	user    rights.User
	altered []rights.Mechanism
	deletes bool
	refused *policy.Refusal
}

// alterUsers applies all of the changes that a request has for a user, or none. Unlike Kafka, it takes
// several mechanisms at once, so that a password changes in one step.
func (d handler) alterUsers(request *kmsg.AlterUserSCRAMCredentialsRequest) kmsg.Response {
	var edits []*userEdit
	byName := make(map[string]*userEdit)
	edit := func(name string) *userEdit {
		if byName[name] == nil {
			e := &userEdit{user: *cmp.Or(d.Access.User(name), &rights.User{Name: name})}
			e.user.Credentials = slices.Clone(e.user.Credentials)
			byName[name], edits = e, append(edits, e)
		}
		return byName[name]
	}
	for _, deletion := range request.Deletions {
		if e := edit(deletion.Name); e.refused == nil {
			e.refused = e.remove(rights.Mechanism(deletion.Mechanism))
		}
	}
	for _, upsertion := range request.Upsertions {
		if e := edit(upsertion.Name); e.refused == nil {
			e.refused = e.put(upsertion)
		}
	}

	response := kmsg.NewPtrAlterUserSCRAMCredentialsResponse()
	var changed []rights.User
	for _, e := range edits {
		held := d.Access.Users.Len()
		if d.Access.User(e.user.Name) != nil {
			held = 0
		}
		e.refused = cmp.Or(e.refused, checkAccessLimits("users", held, len(changed)))
		if e.refused == nil {
			changed = append(changed, e.user)
			d.Note(slog.LevelInfo, "changed a user's credentials", "user", e.user.Name, "deleted", e.deletes, "left", len(e.user.Credentials))
		}
		result := kmsg.AlterUserSCRAMCredentialsResponseResult{User: e.user.Name}
		result.ErrorCode, result.ErrorMessage = e.refused.Fields()
		response.Results = append(response.Results, result)
	}
	for _, user := range changed {
		d.PutUser(user)
	}
	return response
}

// clear drops the user's credential for a mechanism, which a request may name once.
func (e *userEdit) clear(m rights.Mechanism, deletes bool) *policy.Refusal {
	switch {
	case slices.Contains(e.altered, m) || e.deletes && !deletes:
		return policy.Refuse(kerr.DuplicateResource, "A request may not name a credential twice, nor both delete and set a user's credentials.")
	case e.user.Name == "" || len(e.user.Name) > settings.MaxNameBytes:
		return policy.Refuse(kerr.UnacceptableCredential, "A user's name must have from 1 to %d bytes.", settings.MaxNameBytes)
	case m.Hash() == nil:
		return policy.Refuse(kerr.UnsupportedSaslMechanism, "SCRAM mechanism %d is unknown.", m)
	}
	e.altered, e.deletes = append(e.altered, m), deletes
	e.user.Credentials = slices.DeleteFunc(e.user.Credentials, func(c rights.Credential) bool { return c.Mechanism == m })
	return nil
}

func (e *userEdit) remove(m rights.Mechanism) *policy.Refusal {
	had := e.user.Credential(m) != nil
	if r := e.clear(m, true); r != nil || had {
		return r
	}
	return policy.Refuse(kerr.ResourceNotFound, "User '%s' has no %s credential.", e.user.Name, m)
}

func (e *userEdit) put(u kmsg.AlterUserSCRAMCredentialsRequestUpsertion) *policy.Refusal {
	m := rights.Mechanism(u.Mechanism)
	switch r := e.clear(m, false); {
	case r != nil:
		return r
	case u.Iterations < rights.MinIterations || u.Iterations > rights.MaxIterations:
		return policy.Refuse(kerr.UnacceptableCredential, "The iterations must be from %d to %d.", rights.MinIterations, rights.MaxIterations)
	case len(u.Salt) == 0 || len(u.Salt) > settings.MaxNameBytes:
		return policy.Refuse(kerr.UnacceptableCredential, "The salt must have from 1 to %d bytes.", settings.MaxNameBytes)
	case len(u.SaltedPassword) != m.Hash()().Size():
		return policy.Refuse(kerr.UnacceptableCredential, "A salted password for %s has %d bytes.", m, m.Hash()().Size())
	}
	e.user.Credentials = append(e.user.Credentials, rights.NewCredential(m, u.SaltedPassword, bytes.Clone(u.Salt), u.Iterations))
	slices.SortFunc(e.user.Credentials, func(a, b rights.Credential) int { return cmp.Compare(a.Mechanism, b.Mechanism) })
	return nil
}
