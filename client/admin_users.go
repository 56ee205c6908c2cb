package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/client/internal/cluster"
	"github.com/troupe-mq/troupe/messages/rights"
)

// User is a name that can sign in with a password.
type User struct {
	Name string
	// Mechanisms are those of SCRAM for which the user has a password.
	Mechanisms []Mechanism
}

// Users lists the users, in order of name.
func (a *Admin) Users(ctx context.Context) (users []User, err error) {
	err = askAny(ctx, a, "listing the users", kmsg.NewPtrDescribeUserSCRAMCredentialsRequest(), nil, func(response *kmsg.DescribeUserSCRAMCredentialsResponse) error {
		users = nil
		for _, result := range response.Results {
			user := User{Name: result.User}
			for _, info := range result.CredentialInfos {
				user.Mechanisms = append(user.Mechanisms, Mechanism(rights.Mechanism(info.Mechanism).String()))
			}
			slices.Sort(user.Mechanisms)
			users = append(users, user)
		}
		return cluster.Err(response.ErrorCode, response.ErrorMessage)
	})
	slices.SortFunc(users, func(a, b User) int { return cmp.Compare(a.Name, b.Name) })
	return users, err
}

// SetPassword sets a user's password for every mechanism, and creates the user if necessary. Only the salted
// password is sent, but that is enough to authenticate by SCRAM, so use TLS.
func (a *Admin) SetPassword(ctx context.Context, user, password string) error {
	what := fmt.Sprintf("setting the password of user %q", user)
	if password == "" {
		return fmt.Errorf("%s: it is empty", what)
	}
	var upsertions []kmsg.AlterUserSCRAMCredentialsRequestUpsertion
	for _, m := range rights.Mechanisms() {
		salt := make([]byte, rights.SaltBytes)
		_, _ = rand.Read(salt) // It never fails.
		salted, err := m.SaltPassword(password, salt, rights.MinIterations)
		if err != nil {
			return fmt.Errorf("%s: %w", what, err)
		}
		upsertions = append(upsertions, kmsg.AlterUserSCRAMCredentialsRequestUpsertion{
			Name: user, Mechanism: int8(m), Iterations: rights.MinIterations, Salt: salt, SaltedPassword: salted,
		})
	}
	return togetherOrInTurn(upsertions, func(some []kmsg.AlterUserSCRAMCredentialsRequestUpsertion) error {
		return a.alterUser(ctx, what, &kmsg.AlterUserSCRAMCredentialsRequest{Upsertions: some})
	})
}

// DeleteUser deletes a user's passwords, or fails with [kerr.ResourceNotFound]. The
// user's ACLs and quotas stay, and so do the connections that have signed in.
func (a *Admin) DeleteUser(ctx context.Context, user string) error {
	what := fmt.Sprintf("deleting user %q", user)
	var deletions []kmsg.AlterUserSCRAMCredentialsRequestDeletion
	for _, m := range rights.Mechanisms() {
		deletions = append(deletions, kmsg.AlterUserSCRAMCredentialsRequestDeletion{Name: user, Mechanism: int8(m)})
	}
	// Both mechanisms are deleted without checking which the user has, since a broker may have stale
	// metadata.
	missing := 0
	err := togetherOrInTurn(deletions, func(some []kmsg.AlterUserSCRAMCredentialsRequestDeletion) error {
		err := a.alterUser(ctx, what, &kmsg.AlterUserSCRAMCredentialsRequest{Deletions: some})
		if len(some) == 1 && errors.Is(err, kerr.ResourceNotFound) {
			missing++
			return nil
		}
		return err
	})
	if missing == len(deletions) {
		return fmt.Errorf("%s: %w", what, cluster.Err(kerr.ResourceNotFound.Code, new("There is no such user.")))
	}
	return err
}

// togetherOrInTurn changes a user's credentials atomically if it can, and otherwise one at a time. Kafka
// accepts only one credential of a user in a request, and a user may lack one that is to be deleted.
func togetherOrInTurn[T any](changes []T, send func([]T) error) error {
	err := send(changes)
	if !errors.Is(err, kerr.DuplicateResource) && !errors.Is(err, kerr.ResourceNotFound) {
		return err
	}
	for one := range slices.Chunk(changes, 1) {
		if err := send(one); err != nil {
			return err
		}
	}
	return nil
}

func (a *Admin) alterUser(ctx context.Context, what string, request *kmsg.AlterUserSCRAMCredentialsRequest) error {
	return askAny(ctx, a, what, request, nil, func(response *kmsg.AlterUserSCRAMCredentialsResponse) error {
		return checkOnly(response.Results, func(r kmsg.AlterUserSCRAMCredentialsResponseResult) error {
			return cluster.Err(r.ErrorCode, r.ErrorMessage)
		})
	})
}
