package admin

import (
	"cmp"
	"log/slog"
	"math"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/controller/policy"
	"github.com/troupe-mq/troupe/messages/rights"
	"github.com/troupe-mq/troupe/messages/settings"
)

func (d handler) alterQuotas(request *kmsg.AlterClientQuotasRequest) kmsg.Response {
	named := make(map[rights.QuotaEntity]int)
	for _, entry := range request.Entries {
		if entity, r := quotaEntity(entry.Entity); r == nil {
			named[entity]++
		}
	}
	response := kmsg.NewPtrAlterClientQuotasResponse()
	quotas, changed := d.Access.Quotas, 0
	for _, entry := range request.Entries {
		entity, r := quotaEntity(entry.Entity)
		quota, held := d.Access.Quota(entity), 0
		if quota == quota.Key() {
			held = d.Access.Quotas.Len()
		}
		if r == nil && named[entity] > 1 {
			r = policy.Refuse(kerr.InvalidRequest, "The request names this entity twice.")
		}
		r = cmp.Or(r, alterQuota(&quota, entry.Ops), checkAccessLimits("quotas", held, changed))
		if r == nil && !request.ValidateOnly {
			changed++
			if quota == quota.Key() {
				quotas = quotas.Without(quota)
			} else {
				quotas = quotas.With(quota)
			}
			d.Note(slog.LevelInfo, "changed a quota", "user", showPart(entity.User), "client_id", showPart(entity.ClientID),
				rights.ProduceQuotaKey, quota.Produce, rights.FetchQuotaKey, quota.Fetch)
		}
		var result kmsg.AlterClientQuotasResponseEntry
		result.ErrorCode, result.ErrorMessage = r.Fields()
		for _, part := range entry.Entity {
			result.Entity = append(result.Entity, kmsg.AlterClientQuotasResponseEntryEntity{Type: part.Type, Name: part.Name})
		}
		response.Entries = append(response.Entries, result)
	}
	d.Access.Quotas = quotas
	return response
}

func showPart(part rights.QuotaPart) string {
	if part.Scope == rights.QuotaDefault {
		return "<default>"
	}
	return part.Name
}

func quotaEntity(parts []kmsg.AlterClientQuotasRequestEntryEntity) (entity rights.QuotaEntity, r *policy.Refusal) {
	if len(parts) == 0 {
		return entity, policy.Refuse(kerr.InvalidRequest, "A quota needs a user, a client ID, or both.")
	}
	for _, p := range parts {
		part := &entity.User
		if p.Type == rights.QuotaClientID {
			part = &entity.ClientID
		}
		switch {
		case p.Type != rights.QuotaUser && p.Type != rights.QuotaClientID:
			return entity, policy.Refuse(kerr.InvalidRequest, "Troupe has quotas for the entity types user and client-id, not for '%s'.", p.Type)
		case part.Scope != rights.QuotaShared:
			return entity, policy.Refuse(kerr.InvalidRequest, "The entity has two parts of type %s.", p.Type)
		case p.Name == nil:
			part.Scope = rights.QuotaDefault
		case *p.Name == "" || len(*p.Name) > settings.MaxNameBytes:
			return entity, policy.Refuse(kerr.InvalidRequest, "The name of a %s must have from 1 to %d bytes.", p.Type, settings.MaxNameBytes)
		default:
			*part = rights.QuotaPart{Scope: rights.QuotaNamed, Name: *p.Name}
		}
	}
	return entity, nil
}

func alterQuota(quota *rights.Quota, ops []kmsg.AlterClientQuotasRequestEntryOp) *policy.Refusal {
	rates := map[string]*int64{rights.ProduceQuotaKey: &quota.Produce, rights.FetchQuotaKey: &quota.Fetch}
	for op, repeated := range firstOfEach(ops, func(op kmsg.AlterClientQuotasRequestEntryOp) string { return op.Key }) {
		switch rate := rates[op.Key]; {
		case repeated:
			return policy.Refuse(kerr.InvalidRequest, "The request names quota '%s' twice.", op.Key)
		case rate == nil && op.Remove:
		case rate == nil:
			return policy.Refuse(kerr.InvalidRequest, "Quota '%s' would have no effect: Troupe enforces %s and %s.",
				op.Key, rights.ProduceQuotaKey, rights.FetchQuotaKey)
		case op.Remove:
			*rate = 0
		case op.Value < 1 || op.Value != math.Trunc(op.Value) || op.Value > math.MaxInt64:
			return policy.Refuse(kerr.InvalidRequest, "%s must be a whole number of bytes a second, above zero.", op.Key)
		case op.Value == math.MaxInt64:
			// As a float, the greatest long is one more than an int64 holds.
			*rate = math.MaxInt64
		default:
			*rate = int64(op.Value)
		}
	}
	return nil
}
