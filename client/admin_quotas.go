package client

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/client/internal/cluster"
	"github.com/troupe-mq/troupe/messages/rights"
)

// The keys of a quota's rates, each in bytes a second on every broker.
const (
	ProduceRate = rights.ProduceQuotaKey
	FetchRate   = rights.FetchQuotaKey
)

// QuotaEntity says whom a quota applies to: a user, a client ID, or one client ID of one user. All clients
// that match it share the quota.
type QuotaEntity struct {
	User, ClientID string
	// DefaultUser is set instead of User for the quota of each user that has none of its own. DefaultClientID
	// does the same for ClientID.
	DefaultUser, DefaultClientID bool
}

// String describes the entity in words.
func (e QuotaEntity) String() string {
	var parts []string
	add := func(kind, name string, isDefault bool) {
		if isDefault {
			parts = append(parts, "each "+kind)
		} else if name != "" {
			parts = append(parts, fmt.Sprintf("%s %q", kind, name))
		}
	}
	add("user", e.User, e.DefaultUser)
	add("client ID", e.ClientID, e.DefaultClientID)
	return cmp.Or(strings.Join(parts, " with "), "nobody")
}

// Quota is the rates that are set for an entity.
type Quota struct {
	Entity QuotaEntity
	// Rates is by key, such as [ProduceRate].
	Rates map[string]float64
}

// Quotas lists the quotas of users and client IDs, by user and then by client ID.
func (a *Admin) Quotas(ctx context.Context) (quotas []Quota, err error) {
	err = askAny(ctx, a, "listing the quotas", kmsg.NewPtrDescribeClientQuotasRequest(), nil, func(response *kmsg.DescribeClientQuotasResponse) error {
		quotas = nil
		for _, entry := range response.Entries {
			if quota := decodeQuota(entry); quota.Entity != (QuotaEntity{}) {
				quotas = append(quotas, quota)
			}
		}
		return cluster.Err(response.ErrorCode, response.ErrorMessage)
	})
	slices.SortFunc(quotas, func(a, b Quota) int {
		e, f := a.Entity, b.Entity
		return cmp.Or(cmp.Compare(e.User, f.User), cmp.Compare(e.ClientID, f.ClientID), cmp.Compare(e.String(), f.String()))
	})
	return quotas, err
}

func decodeQuota(entry kmsg.DescribeClientQuotasResponseEntry) Quota {
	quota := Quota{Rates: make(map[string]float64)}
	for _, part := range entry.Entity {
		switch part.Type {
		case rights.QuotaUser:
			quota.Entity.User, quota.Entity.DefaultUser = cluster.OrEmpty(part.Name), part.Name == nil
		case rights.QuotaClientID:
			quota.Entity.ClientID, quota.Entity.DefaultClientID = cluster.OrEmpty(part.Name), part.Name == nil
		}
	}
	for _, value := range entry.Values {
		quota.Rates[value.Key] = value.Value
	}
	return quota
}

// AlterQuota sets some of an entity's rates and removes others, all or none.
func (a *Admin) AlterQuota(ctx context.Context, entity QuotaEntity, set map[string]float64, remove ...string) error {
	what := fmt.Sprintf("changing the quota of %v", entity)
	if entity.DefaultUser && entity.User != "" || entity.DefaultClientID && entity.ClientID != "" {
		return fmt.Errorf("%s: a part is either named or the default, not both", what)
	}
	var entry kmsg.AlterClientQuotasRequestEntry
	add := func(kind, name string, isDefault bool) {
		if isDefault {
			entry.Entity = append(entry.Entity, kmsg.AlterClientQuotasRequestEntryEntity{Type: kind})
		} else if name != "" {
			entry.Entity = append(entry.Entity, kmsg.AlterClientQuotasRequestEntryEntity{Type: kind, Name: &name})
		}
	}
	add(rights.QuotaUser, entity.User, entity.DefaultUser)
	add(rights.QuotaClientID, entity.ClientID, entity.DefaultClientID)
	for _, key := range slices.Sorted(maps.Keys(set)) {
		entry.Ops = append(entry.Ops, kmsg.AlterClientQuotasRequestEntryOp{Key: key, Value: set[key]})
	}
	for _, key := range remove {
		entry.Ops = append(entry.Ops, kmsg.AlterClientQuotasRequestEntryOp{Key: key, Remove: true})
	}
	request := &kmsg.AlterClientQuotasRequest{Entries: []kmsg.AlterClientQuotasRequestEntry{entry}}
	return askAny(ctx, a, what, request, nil, func(response *kmsg.AlterClientQuotasResponse) error {
		return checkOnly(response.Entries, func(r kmsg.AlterClientQuotasResponseEntry) error { return cluster.Err(r.ErrorCode, r.ErrorMessage) })
	})
}
