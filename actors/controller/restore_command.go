package controller

import (
	"context"
	"errors"
	"fmt"

	"github.com/troupe-mq/troupe/actors/controller/policy"
	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/registry"
	"github.com/troupe-mq/troupe/messages/settings"
)

// Restore orders the brokers to refill the registry from the newest of their
// copies, waits until one has done so, and gives a line for the operator. Unless
// the order has Force, it fails if any broker does not answer. If ctx ends first, the
// order is taken back.
//
// It is the operator's side of a restore: it blocks, and is for no actor to call.
func Restore(ctx context.Context, store registry.Registry, order registry.RestoreOrder) (outcome string, err error) {
	if order.AsNew {
		if err := checkAsNew(store); err != nil {
			return "", err
		}
	}
	order.ID = messages.NewUUID(stage.System{}.Uint64)
	set := func(order registry.RestoreOrder) error {
		result := make(chan error, 1)
		store.SetRestore(order, func(err error) { result <- err })
		return <-result
	}
	if err := set(order); err != nil {
		return "", err
	}
	done := make(chan registry.RestoreOrder, 1)
	cancel := store.Watch(func(state registry.State) {
		if state.Restore.ID == order.ID && state.Restore.Done {
			select {
			case done <- state.Restore:
			default:
			}
		}
	})
	defer cancel()
	select {
	case order := <-done:
		if order.Failed {
			return "", errors.New(order.Outcome)
		}
		return order.Outcome, nil
	case <-ctx.Done():
		const unheard = "no broker has carried out the restore: are the brokers running, with the same --consul and --cluster?"
		if err := set(registry.RestoreOrder{}); err != nil {
			return "", fmt.Errorf("%s The order could not be taken back: %w", unheard, err)
		}
		return "", errors.New(unheard)
	}
}

// checkAsNew refuses brokers of a release that would take the order for an ordinary restore.
func checkAsNew(store registry.Registry) error {
	result := make(chan error, 1)
	store.Members(func(members []registry.Member, err error) {
		for _, m := range members {
			if m.Level < metadata.LossLevel {
				err = fmt.Errorf("broker %d runs a release that lacks --as-new: start the copies with this one", m.Node)
			}
		}
		result <- err
	})
	return <-result
}

// RestoreAsNew gives the metadata and the peer secret of a new cluster that has one broker,
// on a copy of a data folder whose metadata is old. It also gives a line for the operator.
func RestoreAsNew(old *metadata.Image, broker registry.Member) (image *metadata.Image, secret []byte, outcome string) {
	r := &restoration{order: registry.RestoreOrder{AsNew: true}, newest: old, heard: []registry.Member{broker}}
	image, outcome = r.build(policy.New(settings.Default(), stage.System{}.Uint64).Draft(old), broker.Node)
	return image, newSecret(), outcome
}
