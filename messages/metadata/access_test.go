package metadata_test

import (
	"encoding/base64"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/xdg-go/scram"
	"pgregory.net/rapid"

	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/rights"
	"github.com/troupe-mq/troupe/messages/table"
)

func TestCredentialsAreThoseOfAnIndependentSCRAM(t *testing.T) {
	user, err := rights.NewUser("billing", "pä ss", []byte("salt"))
	if err != nil {
		t.Fatal(err)
	}
	for m, hash := range map[rights.Mechanism]scram.HashGeneratorFcn{rights.ScramSHA256: scram.SHA256, rights.ScramSHA512: scram.SHA512} {
		client, err := hash.NewClientUnprepped("billing", "pä ss", "")
		if err != nil {
			t.Fatal(err)
		}
		want, err := client.GetStoredCredentialsWithError(scram.KeyFactors{Salt: string(user.Credential(m).Salt), Iters: rights.MinIterations})
		show := base64.StdEncoding.EncodeToString
		if got := user.Credential(m); err != nil || show(got.StoredKey) != show(want.StoredKey) || show(got.ServerKey) != show(want.ServerKey) {
			t.Errorf("%v: the keys differ, or %v", m, err)
		}
	}
}

// What a controller drafts, what its deltas give a broker, and what a snapshot keeps, are the same.
func TestAccessSurvivesDeltasAndSnapshots(t *testing.T) {
	name := rapid.SampledFrom([]string{"a", "b", "c", "d"})
	user := rapid.Custom(func(t *rapid.T) rights.User {
		credential := rights.Credential{Iterations: rapid.Int32Range(1, 2).Draw(t, ""), Salt: []byte{1}}
		return rights.User{Name: name.Draw(t, ""), Super: rapid.Bool().Draw(t, ""), Credentials: []rights.Credential{credential}}
	})
	acl := rapid.Map(name, func(name string) rights.ACL {
		return rights.ACL{Resource: 2, Pattern: 3, Name: name, Principal: "User:a", Host: "*", Operation: 15, Permission: 4}
	})
	quota := rapid.Custom(func(t *rapid.T) rights.Quota {
		entity := rights.QuotaEntity{User: rights.QuotaPart{Scope: rights.QuotaNamed, Name: name.Draw(t, "")}}
		return rights.Quota{Entity: entity, Fetch: rapid.Int64Range(1, 2).Draw(t, "")}
	})
	rapid.Check(t, func(t *rapid.T) {
		image := metadata.EmptyImage()
		for range 4 {
			draft := *image
			for a := &draft.Access; rapid.IntRange(0, 3).Draw(t, "more") > 0; {
				a.Users = a.Users.Without(rapid.SliceOfN(user, 0, 2).Draw(t, "deleted")...).With(rapid.SliceOfN(user, 0, 3).Draw(t, "users")...)
				a.Quotas = a.Quotas.Without(rapid.SliceOfN(quota, 0, 2).Draw(t, "deleted")...).With(rapid.SliceOfN(quota, 0, 3).Draw(t, "quotas")...)
				a.ACLs = a.ACLs.Without(rapid.SliceOfN(acl, 0, 3).Draw(t, "deleted")...).With(rapid.SliceOfN(acl, 0, 3).Draw(t, "ACLs")...)
				a.Bootstrapped = slices.Compact(slices.Sorted(slices.Values(slices.Concat(a.Bootstrapped, rapid.SliceOfN(name, 0, 1).Draw(t, "bootstrapped")))))
			}
			sent, _ := draft.Since(image)
			delta, err := metadata.DecodeDelta(sent.Encode())
			if err == nil {
				image, err = image.Apply(delta)
			}
			if err == nil {
				image, err = metadata.DecodeImage(image.Encode())
			}
			if err != nil || difference(image.Access, draft.Access) != "" {
				t.Fatalf("drafted %v, and got %v, %v", draft, image, err)
			}
		}
	})
}

func TestSelectAgreesWithAScan(t *testing.T) {
	text := rapid.SampledFrom([]string{"*", "a", "ab", "b"})
	acl := rapid.Custom(func(t *rapid.T) rights.ACL {
		return rights.ACL{
			Resource: kmsg.ACLResourceType(rapid.Int8Range(2, 3).Draw(t, "")), Pattern: kmsg.ACLResourcePatternType(rapid.Int8Range(3, 4).Draw(t, "")),
			Name: text.Draw(t, ""), Principal: text.Draw(t, ""), Host: text.Draw(t, ""),
		}
	})
	rapid.Check(t, func(t *rapid.T) {
		acls := table.Of(rapid.SliceOfN(acl, 50, 100).Draw(t, "ACLs")...)
		filter := rights.ACLFilter{
			Resource: kmsg.ACLResourceType(rapid.Int8Range(1, 3).Draw(t, "resource")), Pattern: kmsg.ACLResourcePatternType(rapid.Int8Range(1, 4).Draw(t, "pattern")),
			Name: rapid.Ptr(text, true).Draw(t, "name"), Principal: rapid.Ptr(text, true).Draw(t, "principal"),
			Operation: kmsg.ACLOperationAny, Permission: kmsg.ACLPermissionTypeAny,
		}
		want := slices.DeleteFunc(slices.Collect(acls.All()), func(a rights.ACL) bool { return !filter.Matches(a) })
		if got := slices.Collect((&metadata.Access{ACLs: acls}).SelectACLs(filter)); !slices.Equal(got, want) {
			t.Fatalf("got %v, want %v", got, want)
		}
	})
}
