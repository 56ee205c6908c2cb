package stage

import (
	"strings"

	"github.com/troupe-mq/troupe/messages/stats"
)

// Status describes the actor. It takes only the mailbox's lock, which is not held
// while a message is handled, so it returns even if the actor never does.
func (r *Ref) Status() stats.Actor {
	m := &r.mailbox
	m.mu.Lock()
	defer m.mu.Unlock()
	status := stats.Actor{
		Kind: r.kind(), Name: r.name, Mailbox: m.user.size, Handled: m.taken, Restarts: r.restarts, LastFailure: r.lastFailure,
	}
	if r.parent != nil {
		status.Parent = r.parent.name
	}
	return status
}

// kind is the first word of the actor's name.
func (r *Ref) kind() string {
	kind, _, _ := strings.Cut(r.name, " ")
	return kind
}
