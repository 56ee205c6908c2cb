package auth_test

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"pgregory.net/rapid"

	"github.com/troupe-mq/troupe/cluster/auth"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/rights"
	"github.com/troupe-mq/troupe/messages/settings"
	"github.com/troupe-mq/troupe/messages/table"
)

const (
	topic    = kmsg.ACLResourceTypeTopic
	read     = kmsg.ACLOperationRead
	describe = kmsg.ACLOperationDescribe
	allow    = kmsg.ACLPermissionTypeAllow
	literal  = kmsg.ACLResourcePatternTypeLiteral
	prefixed = kmsg.ACLResourcePatternTypePrefixed
)

var (
	closed = settings.Must(map[string]string{"authorizer.class.name": settings.StandardAuthorizer, "super.users": "User:CN=a,O=b; User:ops"})
	open   = settings.Must(map[string]string{"authorizer.class.name": settings.StandardAuthorizer, "allow.everyone.if.no.acl.found": "true"})
)

func viewOf(static *settings.Broker, access metadata.Access) *metadata.View {
	return metadata.NewView(metadata.NewImage(metadata.Image{Access: access}), 1, messages.UUID{}, static)
}

// scan decides for User:a at 10.0.0.1 by reading every ACL.
func scan(acls []rights.ACL, ifNone bool, op kmsg.ACLOperation, name string) bool {
	var covered, allowed bool
	for _, acl := range acls {
		if acl.Resource != topic || !acl.Covers(name) {
			continue
		}
		covered = true
		if acl.Principal == "User:b" || acl.Host == "10.0.0.2" {
			continue
		}
		named := acl.Operation == op || acl.Operation == kmsg.ACLOperationAll
		if acl.Permission != allow && named {
			return false
		}
		allowed = allowed || acl.Permission == allow && (named || op == describe && acl.Operation == read)
	}
	return allowed || !covered && ifNone
}

func TestSearchAgreesWithAScan(t *testing.T) {
	names := []string{"*", "a", "b", "aa", "ab", "ba", "aab", "aba", "abb", "abab"}
	anACL := rapid.Custom(func(t *rapid.T) rights.ACL {
		return rights.ACL{
			Resource:   rapid.SampledFrom([]kmsg.ACLResourceType{topic, topic, kmsg.ACLResourceTypeGroup}).Draw(t, ""),
			Pattern:    rapid.SampledFrom([]kmsg.ACLResourcePatternType{literal, prefixed}).Draw(t, ""),
			Name:       rapid.SampledFrom(names).Draw(t, ""),
			Principal:  rapid.SampledFrom([]string{"User:a", "User:b", "User:*"}).Draw(t, ""),
			Host:       rapid.SampledFrom([]string{"*", "10.0.0.1", "10.0.0.2"}).Draw(t, ""),
			Operation:  rapid.SampledFrom([]kmsg.ACLOperation{read, describe, kmsg.ACLOperationAll, kmsg.ACLOperationCreate}).Draw(t, ""),
			Permission: rapid.SampledFrom([]kmsg.ACLPermissionType{allow, kmsg.ACLPermissionTypeDeny}).Draw(t, ""),
		}
	})
	rapid.Check(t, func(t *rapid.T) {
		acls := rapid.SliceOfN(anACL, 0, 20).Draw(t, "ACLs")
		for _, static := range []*settings.Broker{closed, open} {
			rights, some := auth.For(viewOf(static, metadata.Access{ACLs: table.Of(acls...)}), "User:a", "/10.0.0.1"), false
			for _, stem := range append(names, "") {
				for _, name := range []string{stem, stem + "z"} {
					for _, op := range []kmsg.ACLOperation{read, describe} {
						if want := scan(acls, static == open, op, name); rights.Allows(op, topic, name) != want {
							t.Fatalf("%v on %q should be %t", op, name, want)
						}
					}
					some = some || scan(acls, static == open, read, name)
				}
			}
			if rights.AllowsSome(read, topic) != some {
				t.Fatalf("reading some topic should be %t", some)
			}
		}
	})
}

func TestHosts(t *testing.T) {
	for pair, want := range map[string]bool{
		"10.0.0.1 /10.0.0.1": true, "10.0.0.1 /10.0.0.11": false, "10.0.0.0/8 10.9.9.9": true, "10.0.0.0/8 /11.0.0.1": false,
		"0:0:0:0:0:0:0:1 /::1": true, "::1 /::2": false, "fd00::/8 /fd00::5": true, "10.0.0.0/8 /::ffff:10.0.0.1": true, "0.0.0.0/0 ": false,
	} {
		host, client, _ := strings.Cut(pair, " ")
		acl := rights.ACL{Resource: topic, Pattern: literal, Name: "t", Principal: "User:a", Host: host, Operation: read, Permission: allow}
		if auth.For(viewOf(closed, metadata.Access{ACLs: table.Of(acl)}), "User:a", client).Allows(read, topic, "t") != want {
			t.Errorf("an ACL for %s and a client at %q should give %t", host, client, want)
		}
	}
}

func TestWhoIsUnlimited(t *testing.T) {
	access := metadata.Access{Users: table.Of([]rights.User{{Name: "admin", Super: true}, {Name: "billing"}}...)}
	for principal, want := range map[string]bool{
		"User:admin": true, "User:ops": true, "User:CN=a,O=b": true, "User:billing": false, "admin": false, "": false,
	} {
		if auth.For(viewOf(closed, access), principal, "").Unlimited() != want {
			t.Errorf("%q should give %t", principal, want)
		}
	}
	if !auth.For(viewOf(settings.Default(), access), "", "").Unlimited() {
		t.Error("ACLs bind where they are not in force")
	}
}

func TestPasswords(t *testing.T) {
	user := func(password string) metadata.Access {
		u, err := rights.NewUser("billing", password, []byte("salt"))
		if err != nil {
			t.Fatal(err)
		}
		u.Credentials = u.Credentials[1:]
		return metadata.Access{Users: table.Of(u), Decoy: messages.UUID{1}}
	}
	view := viewOf(closed, user("secret"))
	if !auth.CheckPassword(view, "billing", "secret") || auth.CheckPassword(view, "billing", "Secret") || auth.CheckPassword(view, "other", "secret") {
		t.Error("only the user's own password may pass")
	}
	if fingerprint := auth.PasswordFingerprint(view, "billing"); fingerprint == "" || fingerprint == auth.PasswordFingerprint(viewOf(closed, user("new")), "billing") || auth.PasswordFingerprint(view, "other") != "" {
		t.Error("a fingerprint must follow the password")
	}
	decoy, known := auth.Credential(view, "other", rights.ScramSHA256)
	again, _ := auth.Credential(viewOf(closed, user("new")), "other", rights.ScramSHA256)
	another, _ := auth.Credential(view, "another", rights.ScramSHA256)
	if known || !bytes.Equal(decoy.Salt, again.Salt) || bytes.Equal(decoy.Salt, another.Salt) {
		t.Error("a decoy's salt must depend on the name, and not on the users")
	}
}

// Clients draw a salt for each mechanism, so two equal ones would mark a name.
func TestSaltsDoNotTellWhoExists(t *testing.T) {
	bootstrapped, err := rights.NewUser("admin", "secret", make([]byte, rights.SaltBytes))
	if err != nil {
		t.Fatal(err)
	}
	view := viewOf(closed, metadata.Access{Users: table.Of(bootstrapped), Decoy: messages.UUID{1}})
	for _, name := range []string{"admin", "nobody"} {
		one, _ := auth.Credential(view, name, rights.ScramSHA256)
		other, _ := auth.Credential(view, name, rights.ScramSHA512)
		if bytes.Equal(one.Salt, other.Salt) || len(one.Salt) != rights.SaltBytes || len(other.Salt) != rights.SaltBytes {
			t.Errorf("%s is shown the salts %x and %x", name, one.Salt, other.Salt)
		}
	}
}

func quotaOf(entity string, rate int64) rights.Quota {
	part := func(text string) rights.QuotaPart {
		switch text {
		case "-":
			return rights.QuotaPart{}
		case "default":
			return rights.QuotaPart{Scope: rights.QuotaDefault}
		}
		return rights.QuotaPart{Scope: rights.QuotaNamed, Name: text}
	}
	user, client, _ := strings.Cut(entity, " ")
	return rights.Quota{Entity: rights.QuotaEntity{User: part(user), ClientID: part(client)}, Produce: rate}
}

func TestQuotaPrecedenceAndSharing(t *testing.T) {
	order := []string{"u c", "u default", "u -", "default c", "default default", "default -", "- c", "- default"}
	for first, strongest := range order {
		quotas := []rights.Quota{quotaOf("other -", 99), quotaOf("- other", 99)}
		for i := first; i < len(order); i++ {
			quotas = append(quotas, quotaOf(order[i], int64(i+1)))
		}
		view := viewOf(closed, metadata.Access{Quotas: table.Of(quotas...)})
		got := auth.QuotaOf(view, auth.Produced, "User:u", "c")
		if got.Rate != int64(first+1) || auth.QuotaOf(view, auth.Fetched, "User:u", "c").Rate != 0 {
			t.Errorf("with %q the strongest, the rate is %d", strongest, got.Rate)
		}
		if shared := got.Account == auth.QuotaOf(view, auth.Produced, "User:u", "d").Account; shared != strings.HasSuffix(strongest, "-") {
			t.Errorf("under %q, two client IDs share: %t", strongest, shared)
		}
		if shared := got.Account == auth.QuotaOf(view, auth.Produced, "User:v", "c").Account; shared != strings.HasPrefix(strongest, "-") {
			t.Errorf("under %q, two users share: %t", strongest, shared)
		}
	}
}

func TestLedgerAllowsKafkasBurstAndNoMore(t *testing.T) {
	view := viewOf(closed, metadata.Access{Quotas: table.Of(quotaOf("- default", 1000))})
	var usage auth.Usage
	allowance, now := auth.QuotaOf(view, auth.Produced, "", "c"), time.Unix(0, 0)
	for _, step := range []struct {
		after time.Duration
		bytes int
		want  time.Duration
	}{{0, 10_000, 0}, {0, 2500, 2500 * time.Millisecond}, {time.Second, 0, 1500 * time.Millisecond}, {time.Hour, 11_000, time.Second}} {
		now = now.Add(step.after)
		if usage.Charge(allowance, step.bytes, now) != step.want {
			t.Errorf("at %+v the wait is %v", step, usage.Charge(allowance, 0, now))
		}
	}

	// Client IDs beyond the usage's bound share an account, until old ones are swept.
	fresh := func(i int) auth.Quota {
		return auth.QuotaOf(view, auth.Produced, "", fmt.Sprint(strings.Repeat("x", 32_000), i))
	}
	var wait time.Duration
	for i := range 600 {
		wait = usage.Charge(fresh(i), 1000, now)
	}
	if later := usage.Charge(fresh(600), 1000, now.Add(time.Minute)); wait == 0 || later != 0 {
		t.Errorf("a full usage gives a wait of %v, and %v once it is swept", wait, later)
	}
}

func TestDecisionsAllocateNothing(t *testing.T) {
	view := viewOf(closed, metadata.Access{
		ACLs:   table.Of(rights.ACL{Resource: topic, Pattern: prefixed, Name: "or", Principal: "User:u", Host: "10.0.0.0/8", Operation: read, Permission: allow}),
		Quotas: table.Of(quotaOf("default default", 1)),
	})
	var usage auth.Usage
	if n := testing.AllocsPerRun(100, func() {
		if !auth.For(view, "User:u", "/10.0.0.1").Allows(read, topic, "orders") {
			t.Error("denied")
		}
		usage.Charge(auth.QuotaOf(view, auth.Produced, "User:u", "c"), 1, time.Time{})
	}); n != 0 {
		t.Errorf("%v allocations", n)
	}
}
