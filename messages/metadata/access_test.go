package metadata_test

import (
	"encoding/base64"
	"fmt"
	"slices"
	"testing"

	"github.com/xdg-go/scram"
	"pgregory.net/rapid"

	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/rights"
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
		u := rights.User{Name: name.Draw(t, ""), Super: rapid.Bool().Draw(t, "")}
		if n := rapid.Int32Range(0, 2).Draw(t, ""); n > 0 {
			u.Credentials = []rights.Credential{{Iterations: n, Salt: []byte{1}}}
		}
		return u
	})
	acl := rapid.Map(name, func(name string) rights.ACL {
		return rights.ACL{Resource: 2, Pattern: 3, Name: name, Principal: "User:a", Host: "*", Operation: 15, Permission: 4}
	})
	quota := rapid.Custom(func(t *rapid.T) rights.Quota {
		entity := rights.QuotaEntity{User: rights.QuotaPart{Scope: rights.QuotaNamed, Name: name.Draw(t, "")}}
		return rights.Quota{Entity: entity, Fetch: rapid.Int64Range(0, 2).Draw(t, "")}
	})
	rapid.Check(t, func(t *rapid.T) {
		image := metadata.EmptyImage()
		for range 4 {
			draft := image.Access
			for range 2 {
				draft = draft.With(&metadata.AccessChange{
					Users: rapid.SliceOfN(user, 0, 3).Draw(t, "users"), Quotas: rapid.SliceOfN(quota, 0, 3).Draw(t, "quotas"),
					ACLs: rapid.SliceOfN(acl, 0, 3).Draw(t, "ACLs"), DeletedACLs: rapid.SliceOfN(acl, 0, 3).Draw(t, "deleted"),
					Bootstrapped: rapid.SliceOfN(name, 0, 1).Draw(t, "bootstrapped"),
				})
			}
			sent := &metadata.Delta{Sequence: image.Position.Sequence + 1, Previous: image.Position.Hash, Access: draft.Since(&image.Access)}
			delta, err := metadata.DecodeDelta(sent.Encode())
			if err == nil {
				image, err = image.Apply(delta)
			}
			if err == nil {
				image, err = metadata.DecodeImage(image.Encode())
			}
			if err != nil || fmt.Sprint(image.Access) != fmt.Sprint(draft) || !slices.Equal(image.Access.ACLs, draft.ACLs) {
				t.Fatalf("drafted %v, and got %v, %v", draft, image, err)
			}
		}
	})
}
