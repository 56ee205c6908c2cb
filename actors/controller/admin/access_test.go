package admin_test

import (
	"bytes"
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/controller/admin"
	"github.com/troupe-mq/troupe/actors/controller/policy"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/peer"
	"github.com/troupe-mq/troupe/messages/rights"
	"github.com/troupe-mq/troupe/messages/settings"
	"github.com/troupe-mq/troupe/messages/wire/wiretest"
)

// accessFixture commits one decision at a time.
type accessFixture struct {
	t      *testing.T
	policy *policy.Policy
	image  *metadata.Image
	log    bytes.Buffer
	lives  byte
}

func newAccessFixture(t *testing.T) *accessFixture {
	return &accessFixture{t: t, policy: policy.New(settings.Default(), func() uint64 { return 1 }), image: metadata.EmptyImage()}
}

func (r *accessFixture) commit(decide func(*policy.Draft)) {
	draft := r.policy.Draft(r.image)
	decide(draft)
	if delta := draft.Delta(); delta != nil {
		next, err := r.image.Apply(delta)
		if err != nil {
			r.t.Fatal(err)
		}
		r.image = next
	}
	draft.Log(slog.New(slog.NewTextHandler(&r.log, nil)))
}

func (r *accessFixture) admin(request kmsg.Request, want ...*kerr.Error) {
	r.t.Helper()
	var codes []messages.Code
	for _, err := range want {
		codes = append(codes, err.Code)
	}
	r.commit(func(d *policy.Draft) {
		if got := wiretest.Codes(admin.Handle(d, request)); fmt.Sprint(got) != fmt.Sprint(codes) {
			r.t.Errorf("%T gave %v, want %v", request, got, want)
		}
	})
}

// restart registers a broker whose bootstrap user has a credential that the salt tells apart.
func (r *accessFixture) restart(name, salt string) {
	r.lives++
	user := &rights.User{Name: name, Credentials: []rights.Credential{{Mechanism: rights.ScramSHA256, Salt: []byte(salt)}}}
	r.commit(func(d *policy.Draft) { d.Register(1, messages.UUID{r.lives}, peer.Application{Bootstrap: user}) })
}

func (r *accessFixture) expectUsers(want string) {
	r.t.Helper()
	var got []string
	for u := range r.image.Access.Users.All() {
		got = append(got, fmt.Sprintf("%s:%s:%t", u.Name, u.Credentials[0].Salt, u.Super))
	}
	if strings.Join(got, " ") != want {
		r.t.Errorf("the users are %v, want %s", got, want)
	}
}

func setUser(name, salt string) *kmsg.AlterUserSCRAMCredentialsRequest {
	return &kmsg.AlterUserSCRAMCredentialsRequest{Upsertions: []kmsg.AlterUserSCRAMCredentialsRequestUpsertion{
		{Name: name, Mechanism: 1, Iterations: 4096, Salt: []byte(salt), SaltedPassword: make([]byte, 32)},
	}}
}

func TestTheBootstrapUserIsMadeOnce(t *testing.T) {
	r := newAccessFixture(t)
	r.restart("admin", "first")
	r.expectUsers("admin:first:true")
	r.admin(setUser("admin", "changed"))
	r.restart("admin", "first")
	r.expectUsers("admin:changed:true")

	r.admin(&kmsg.AlterUserSCRAMCredentialsRequest{Deletions: []kmsg.AlterUserSCRAMCredentialsRequestDeletion{{Name: "admin", Mechanism: 1}}})
	r.restart("admin", "first")
	r.expectUsers("")
	r.admin(setUser("admin", "another"))
	r.admin(setUser("ops", "own"))
	r.restart("admin", "first")
	r.restart("ops", "given")
	r.expectUsers("admin:another:false ops:given:true")
	if strings.Contains(r.log.String(), "another") {
		t.Errorf("the log holds a salt:\n%s", &r.log)
	}
}

func TestAUserChangesWhollyOrNotAtAll(t *testing.T) {
	r := newAccessFixture(t)
	r.admin(setUser("billing", "first"))
	request := setUser("billing", "second")
	short := request.Upsertions[0]
	short.Mechanism = int8(rights.ScramSHA512)
	request.Upsertions = append(request.Upsertions, short, setUser("ops", "own").Upsertions[0])
	r.admin(request, kerr.UnacceptableCredential)
	r.expectUsers("billing:first:false ops:own:false")
}

func TestOneRequestChangesABoundedNumberOfACLs(t *testing.T) {
	r, create := newAccessFixture(t), kmsg.NewPtrCreateACLsRequest()
	for i := range 10_001 {
		create.Creations = append(create.Creations, kmsg.CreateACLsRequestCreation{
			ResourceType: kmsg.ACLResourceTypeTopic, ResourceName: fmt.Sprint(i), ResourcePatternType: kmsg.ACLResourcePatternTypeLiteral,
			Principal: "User:billing", Host: "*", Operation: kmsg.ACLOperationRead, PermissionType: kmsg.ACLPermissionTypeAllow,
		})
	}
	r.admin(create, kerr.PolicyViolation)
	r.admin(create)
	r.admin(&kmsg.DeleteACLsRequest{Filters: []kmsg.DeleteACLsRequestFilter{{ResourceType: 1, ResourcePatternType: 1, Operation: 1, PermissionType: 1}, {}}}, kerr.InvalidRequest)
	if n := r.image.Access.ACLs.Len(); n != 10_001 {
		t.Errorf("there are %d ACLs", n)
	}
}

func TestQuotasWithoutEffectAreRefused(t *testing.T) {
	r := newAccessFixture(t)
	alter := func(kind string, keys ...string) *kmsg.AlterClientQuotasRequest {
		entry := kmsg.AlterClientQuotasRequestEntry{Entity: []kmsg.AlterClientQuotasRequestEntryEntity{{Type: kind}}}
		for _, key := range keys {
			entry.Ops = append(entry.Ops, kmsg.AlterClientQuotasRequestEntryOp{Key: key, Value: 50})
		}
		return &kmsg.AlterClientQuotasRequest{Entries: []kmsg.AlterClientQuotasRequestEntry{entry}}
	}
	r.admin(alter("user", rights.FetchQuotaKey, "request_percentage"), kerr.InvalidRequest)
	r.admin(alter("user", "controller_mutation_rate"), kerr.InvalidRequest)
	r.admin(alter("ip", "connection_creation_rate"), kerr.InvalidRequest)
	validated := alter("user", rights.FetchQuotaKey)
	validated.ValidateOnly = true
	r.admin(validated)
	if quotas := r.image.Access.Quotas; quotas.Len() > 0 {
		t.Errorf("the quotas are %v", quotas)
	}
}
