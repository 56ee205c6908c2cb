//go:build integration

package registry

import (
	"errors"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/troupe-mq/troupe/cluster/registry/registrytest"
	"github.com/troupe-mq/troupe/messages/registry"
	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

func isDenial(err error) bool { return err != nil && strings.Contains(err.Error(), "denies access") }

func TestAMissingRightIsNotAWipe(t *testing.T) {
	server, admin := rig.StartConsulWithACLs(t)
	s, manual := subject(t, server, "troupe"), rig.ManualsPolicy(t, "troupe.hcl")
	drive := func(rules string) *registrytest.Driver {
		t.Setenv("CONSUL_HTTP_TOKEN", rig.ConsulToken(t, admin, rules).SecretID)
		return s.Drive(t)
	}
	read := func(d *registrytest.Driver) error {
		answer := make(chan error, 1)
		d.Registry.Read(func(_ registry.MetadataLog, err error) { answer <- err })
		return <-answer
	}
	rig.Check(t, drive(manual).Join(1, 1, 1).Lead().Append(registrytest.Commit(1, []byte("image"), true)))

	blind := drive(strings.Replace(manual, "troupe/troupe/", "troupe/other/", 1))
	if first := blind.Until("a state", func(registry.State) bool { return true }); !isDenial(first.Err) {
		t.Errorf("with another cluster's policy, the state is %+v", first)
	}
	if err := read(blind); !isDenial(err) {
		t.Errorf("with another cluster's policy, a read gave %v", err)
	}
	if err := read(drive(strings.Replace(manual, "troupe/troupe/", "troupe/troupe/state/", 1))); !isDenial(err) {
		t.Errorf("with no right to the log, a read gave %v", err)
	}

	_, err := admin.KV().DeleteTree("troupe/", nil)
	rig.Check(t, err)
	if first := drive(manual).Until("a state", func(registry.State) bool { return true }); first.Err != nil || first.Head != nil {
		t.Errorf("after a wipe, the state is %+v", first)
	}
}

func TestARightThatIsTakenAwayShowsInTheState(t *testing.T) {
	server, admin := rig.StartConsulWithACLs(t)
	manual := rig.ManualsPolicy(t, "troupe.hcl")
	token := rig.ConsulToken(t, admin, manual)
	t.Setenv("CONSUL_HTTP_TOKEN", token.SecretID)
	d := subject(t, server, "troupe").Drive(t).Join(1, 1, 1).Lead()
	grant := func(rules string) {
		_, _, err := admin.ACL().PolicyUpdate(&api.ACLPolicy{ID: token.Policies[0].ID, Name: token.Policies[0].Name, Rules: rules}, nil)
		rig.Check(t, err)
	}
	expectDenial := func() {
		d.Until("the denial", func(s registry.State) bool { return isDenial(s.Err) })
		grant(manual)
		d.Until("the claim", func(s registry.State) bool { return s.Self != nil })
	}

	grant(strings.Replace(manual, `"write"`, `"read"`, 1))
	if err := d.Append(registrytest.Commit(1, []byte("image"), true)); !isDenial(err) || !errors.Is(err, registry.ErrNotWritten) {
		t.Errorf("a write with the right to read gave %v", err)
	}
	expectDenial()
	grant(strings.Replace(manual, `session_prefix ""`, `session "other"`, 1))
	expectDenial()
}

func TestSessionHasATTLAndNoCheck(t *testing.T) {
	t.Parallel()
	server := rig.StartConsul(t, rig.ConsulConfig{})
	subject(t, server, "troupe").Drive(t).Join(1, 1, 1)
	sessions, _, err := consulClient(t, server).Session().List(nil)
	rig.Check(t, err)
	if s := sessions[0]; s.TTL != "10s" || len(s.Checks)+len(s.NodeChecks)+len(s.ServiceChecks) > 0 {
		t.Errorf("the session is %+v", s)
	}
}
