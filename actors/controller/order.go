package controller

import (
	"context"
	"errors"
	"fmt"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages"
)

// Restore orders the brokers to refill the registry from the newest of their
// copies, waits until one has done so, and gives a line for the operator. Unless
// force is set, it fails if any broker does not answer. If ctx ends first, the
// order is taken back.
//
// It is the operator's side of a restore: it blocks, and is for no actor to call.
func Restore(ctx context.Context, registry messages.Registry, force bool) (outcome string, err error) {
	order := messages.RestoreOrder{ID: messages.NewUUID(stage.System{}.Uint64), Force: force}
	set := func(order messages.RestoreOrder) error {
		result := make(chan error, 1)
		registry.SetRestore(order, func(err error) { result <- err })
		return <-result
	}
	if err := set(order); err != nil {
		return "", err
	}
	done := make(chan messages.RestoreOrder, 1)
	cancel := registry.Watch(func(state messages.RegistryState) {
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
		if err := set(messages.RestoreOrder{}); err != nil {
			return "", fmt.Errorf("%s The order could not be taken back: %w", unheard, err)
		}
		return "", errors.New(unheard)
	}
}
