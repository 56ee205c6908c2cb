package policy

import (
	"log/slog"
	"slices"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/rights"
)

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

// bootstrap creates a broker's bootstrap user as a super user, unless that name has been bootstrapped
// before. It replaces an existing user of that name, whom anyone could have created before ACLs were
// enforced. user may be nil.
func (d *Draft) bootstrap(user *rights.User) {
	if user == nil || slices.Contains(d.Access.Bootstrapped, user.Name) {
		return
	}
	existing := d.Access.User(user.Name)
	made := *user
	made.Super = true
	d.PutUser(made)
	d.Access.Bootstrapped = append(slices.Clip(d.Access.Bootstrapped), made.Name)
	d.Note(slog.LevelInfo, "made the bootstrap user", "user", made.Name, "replaced", existing != nil)
}
