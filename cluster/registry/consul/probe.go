package consul

import (
	"context"
	"fmt"
	"net/http"

	"github.com/hashicorp/consul/api"

	"github.com/troupe-mq/troupe/messages/registry"
)

// absentKey is a name that no folder ever holds.
const absentKey = "probe"

// Probe implements [registry.Registry]. Deleting a key that is not there needs the right
// to write it and a quorum of the servers, yet it stores nothing and wakes no watch.
func (r *Registry) Probe(reply func(registry.State, error)) {
	var state registry.State
	r.request(func(err error) { reply(state, err) }, func(ctx context.Context) error {
		// Taking over from a dead controller also needs the right to end its session.
		if _, err := r.renew(ctx); err != nil {
			return err
		}
		var operations api.TxnOps
		for _, folder := range []string{statePrefix, logPrefix, chunksPrefix} {
			operations = append(operations, &api.TxnOp{KV: &api.KVTxnOp{Verb: api.KVDelete, Key: r.prefix + folder + absentKey}})
		}
		operations = append(operations, &api.TxnOp{KV: &api.KVTxnOp{Verb: api.KVGetTree, Key: r.prefix + statePrefix}})
		committed, response, _, err := r.client.Txn().Txn(operations, (&api.QueryOptions{}).WithContext(ctx))
		if err != nil {
			return err
		}
		if !committed {
			// No operation has a condition, so only a missing right rolls this transaction back.
			return api.StatusError{Code: http.StatusForbidden, Body: refusal(response)}
		}
		var pairs api.KVPairs
		for _, result := range response.Results {
			pairs = append(pairs, result.KV)
		}
		seen, err := r.parseState(pairs)
		if err != nil {
			return err
		}
		state = registry.State{Head: seen.head, Controller: seen.lock.member, Restore: seen.order}
		if session, member := r.session(); session != "" && seen.holder(member.Node).session == session {
			state.Self = seen.holder(member.Node).member
		}
		return nil
	})
}

func refusal(response *api.TxnResponse) string {
	if len(response.Errors) == 0 {
		return "a write was refused"
	}
	return fmt.Sprint("a write was refused: ", response.Errors[0].What)
}
