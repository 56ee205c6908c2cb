package stage

import (
	"maps"
	"strings"

	"github.com/troupe-mq/troupe/messages/stats"
)

// maxFailureText bounds the reason that an actor keeps of its last failure.
const maxFailureText = 512

// Status describes the actor. It takes only the mailbox's lock, which is not held
// while a message is handled, so it returns even if the actor never does.
func (r *Ref) Status() stats.Actor {
	m := &r.mailbox
	m.mu.Lock()
	defer m.mu.Unlock()
	status := stats.Actor{
		Kind: r.kind(), Name: r.name, Mailbox: m.user.len(), Handled: m.taken, Restarts: r.restarts, LastFailure: r.lastFailure,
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

// Restarts counts, by kind, the failures of all the actors that the stage has had.
func (s *Stage) Restarts() map[string]int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.restarts)
}

func (r *Ref) countRestart(text string) {
	r.mailbox.mu.Lock()
	r.restarts++
	r.lastFailure = strings.ToValidUTF8(text[:min(len(text), maxFailureText)], "")
	r.mailbox.mu.Unlock()

	r.stage.mu.Lock()
	defer r.stage.mu.Unlock()
	r.stage.restarts[r.kind()]++
}
