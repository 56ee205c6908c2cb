package rights

import "cmp"

// Kafka's names for the parts of a quota's entity, and for the rates.
const (
	QuotaUser       = "user"
	QuotaClientID   = "client-id"
	ProduceQuotaKey = "producer_byte_rate"
	FetchQuotaKey   = "consumer_byte_rate"
)

// QuotaScope says how one part of a quota's entity selects clients.
type QuotaScope int8

const (
	// QuotaShared leaves the part out: clients that differ only in it share one allowance.
	QuotaShared QuotaScope = iota
	// QuotaDefault gives every name an allowance of its own.
	QuotaDefault
	// QuotaNamed selects one name.
	QuotaNamed
)

// QuotaPart is the user or the client ID of a quota's entity.
type QuotaPart struct {
	Scope QuotaScope `msgpack:"s"`
	// Name is empty unless Scope is [QuotaNamed].
	Name string `msgpack:"n,omitempty"`
}

// QuotaEntity says to whom a quota applies.
type QuotaEntity struct {
	User     QuotaPart `msgpack:"user"`
	ClientID QuotaPart `msgpack:"client"`
}

// Quota holds an entity's rates, in bytes a second on each broker. A rate of zero
// is not set, and a quota with neither does not exist.
type Quota struct {
	Entity  QuotaEntity `msgpack:"entity"`
	Produce int64       `msgpack:"produce,omitempty"`
	Fetch   int64       `msgpack:"fetch,omitempty"`
}

// Compare orders quotas by user, then by client ID.
func (q Quota) Compare(r Quota) int {
	e, f := &q.Entity, &r.Entity
	return cmp.Or(cmp.Compare(e.User.Scope, f.User.Scope), cmp.Compare(e.User.Name, f.User.Name),
		cmp.Compare(e.ClientID.Scope, f.ClientID.Scope), cmp.Compare(e.ClientID.Name, f.ClientID.Name))
}

// Key returns the quota with only its entity.
func (q Quota) Key() Quota { return Quota{Entity: q.Entity} }
