package simregistry

import (
	"errors"
	"testing"
	"time"

	"github.com/troupe-mq/troupe/cluster/registry/registrytest"
	"github.com/troupe-mq/troupe/messages/registry"
	"github.com/troupe-mq/troupe/testkit/internal/sched"
)

func subject(t *testing.T, r *Registry) registrytest.Subject {
	return registrytest.Subject{
		Connect: func() registrytest.Process {
			c := r.Connect(r.loop.NewProcess())
			return registrytest.Process{Registry: c, Expire: c.Expire, Kill: func() { c.Process.Kill(); c.Exit() }}
		},
		Await: func(what string, condition func() bool) {
			for !condition() {
				if !r.loop.Step(time.Hour) {
					t.Fatalf("gave up waiting for %s", what)
				}
			}
		},
	}
}

func TestContract(t *testing.T) {
	registrytest.Run(t, func(t *testing.T) registrytest.Subject { return subject(t, New(sched.New(1))) })
}

func TestAWriteCanLandAfterItsAnswerIsLost(t *testing.T) {
	r := New(sched.New(1))
	d := subject(t, r).Drive(t).Join(1, 1, 1).Lead()
	r.OnAppend = func(*Client, registry.Commit) AppendFault { return AppendFault{Delay: time.Second, LoseAnswer: true} }
	if err := d.Append(registrytest.Commit(1, []byte("image"), true)); !errors.Is(err, errUnreachable) || d.Read().Head != nil {
		t.Fatalf("got %v and the head %v", err, d.Read().Head)
	}
	d.Until("the late write", func(s registry.State) bool { return s.Head != nil })
}

func TestAProcessThatIsCutOffLosesTheLock(t *testing.T) {
	r := New(sched.New(1))
	s := subject(t, r)
	a, b := s.Drive(t).Join(1, 1, 1).Lead(), s.Drive(t).Join(2, 2, 2)
	reconnect := r.clients[0].Cut()
	a.Until("the outage", func(s registry.State) bool { return s.Err != nil })
	b.Lead()
	reconnect()
	a.Until("the renewed claim", func(s registry.State) bool { return s.Self != nil && s.Controller.Node == 2 })
}
