package policy

import (
	"bytes"
	"cmp"
	"log/slog"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages"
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

// roomFor refuses one more entry after the taken ones of a request.
func roomFor(what string, held, taken int) *refusal {
	switch {
	case taken >= maxAccessChanges:
		return refuse(kerr.PolicyViolation, "One request may change %d %s at most.", maxAccessChanges, what)
	case held+taken >= maxAccessEntries:
		return refuse(kerr.PolicyViolation, "The cluster has %d %s, and may have no more.", maxAccessEntries, what)
	}
	return nil
}

// PutUser adds a user, or replaces the one of that name. A user without credentials is deleted.
func (d *Draft) PutUser(user rights.User) {
	if d.Access.Decoy.IsZero() {
		d.Access.Decoy = messages.NewUUID(d.policy.random)
	}
	if len(user.Credentials) == 0 {
		d.Access.Users = d.Access.Users.Without(user)
	} else {
		d.Access.Users = d.Access.Users.With(user)
	}
}

// bootstrap makes a broker's bootstrap user a super user, unless that name has had
// its turn. It replaces a user of that name, whom anyone could have made while the
// cluster was open. user may be nil.
func (d *Draft) bootstrap(user *rights.User) {
	if user == nil || slices.Contains(d.Access.Bootstrapped, user.Name) {
		return
	}
	existing := d.Access.User(user.Name)
	made := *user
	made.Super = true
	d.PutUser(made)
	d.Access.Bootstrapped = append(slices.Clip(d.Access.Bootstrapped), made.Name)
	d.note(slog.LevelInfo, "made the bootstrap user", "user", made.Name, "replaced", existing != nil)
}

// userEdit is what one request does to one user.
type userEdit struct {
	user    rights.User
	altered []rights.Mechanism
	deletes bool
	refusal *refusal
}

// alterUsers changes all that a request says of a user, or nothing. Unlike Kafka,
// it takes several mechanisms at once, so that a password changes in one step.
func (d *Draft) alterUsers(request *kmsg.AlterUserSCRAMCredentialsRequest) kmsg.Response {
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
		if e := edit(deletion.Name); e.refusal == nil {
			e.refusal = e.remove(rights.Mechanism(deletion.Mechanism))
		}
	}
	for _, upsertion := range request.Upsertions {
		if e := edit(upsertion.Name); e.refusal == nil {
			e.refusal = e.put(upsertion)
		}
	}

	response := kmsg.NewPtrAlterUserSCRAMCredentialsResponse()
	var changed []rights.User
	for _, e := range edits {
		held := d.Access.Users.Len()
		if d.Access.User(e.user.Name) != nil {
			held = 0
		}
		e.refusal = cmp.Or(e.refusal, roomFor("users", held, len(changed)))
		if e.refusal == nil {
			changed = append(changed, e.user)
			d.note(slog.LevelInfo, "changed a user's credentials", "user", e.user.Name, "deleted", e.deletes, "left", len(e.user.Credentials))
		}
		result := kmsg.AlterUserSCRAMCredentialsResponseResult{User: e.user.Name}
		result.ErrorCode, result.ErrorMessage = e.refusal.fields()
		response.Results = append(response.Results, result)
	}
	for _, user := range changed {
		d.PutUser(user)
	}
	return response
}

// clear drops the user's credential for a mechanism, which a request may name once.
func (e *userEdit) clear(m rights.Mechanism, deletes bool) *refusal {
	switch {
	case slices.Contains(e.altered, m) || e.deletes && !deletes:
		return refuse(kerr.DuplicateResource, "A request may not name a credential twice, nor both delete and set a user's credentials.")
	case e.user.Name == "" || len(e.user.Name) > settings.MaxNameBytes:
		return refuse(kerr.UnacceptableCredential, "A user's name must have from 1 to %d bytes.", settings.MaxNameBytes)
	case m.Hash() == nil:
		return refuse(kerr.UnsupportedSaslMechanism, "SCRAM mechanism %d is unknown.", m)
	}
	e.altered, e.deletes = append(e.altered, m), deletes
	e.user.Credentials = slices.DeleteFunc(e.user.Credentials, func(c rights.Credential) bool { return c.Mechanism == m })
	return nil
}

func (e *userEdit) remove(m rights.Mechanism) *refusal {
	had := e.user.Credential(m) != nil
	if r := e.clear(m, true); r != nil || had {
		return r
	}
	return refuse(kerr.ResourceNotFound, "User '%s' has no %s credential.", e.user.Name, m)
}

func (e *userEdit) put(u kmsg.AlterUserSCRAMCredentialsRequestUpsertion) *refusal {
	m := rights.Mechanism(u.Mechanism)
	switch r := e.clear(m, false); {
	case r != nil:
		return r
	case u.Iterations < rights.MinIterations || u.Iterations > rights.MaxIterations:
		return refuse(kerr.UnacceptableCredential, "The iterations must be from %d to %d.", rights.MinIterations, rights.MaxIterations)
	case len(u.Salt) == 0 || len(u.Salt) > settings.MaxNameBytes:
		return refuse(kerr.UnacceptableCredential, "The salt must have from 1 to %d bytes.", settings.MaxNameBytes)
	case len(u.SaltedPassword) != m.Hash()().Size():
		return refuse(kerr.UnacceptableCredential, "A salted password for %s has %d bytes.", m, m.Hash()().Size())
	}
	e.user.Credentials = append(e.user.Credentials, rights.NewCredential(m, u.SaltedPassword, bytes.Clone(u.Salt), u.Iterations))
	slices.SortFunc(e.user.Credentials, func(a, b rights.Credential) int { return cmp.Compare(a.Mechanism, b.Mechanism) })
	return nil
}
