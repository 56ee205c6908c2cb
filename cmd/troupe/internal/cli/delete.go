package cli

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/troupe-mq/troupe/cmd/troupe/internal/display"
)

// DeleteEach deletes things of a kind by name, and prints those that it deleted. Nothing is
// deleted until check has accepted every name, and the person has agreed. check describes
// what would be lost, or gives "" for a name to skip.
func (s *Session) DeleteEach(ctx context.Context, kind string, names []string, yes bool,
	check func(name string) (string, error), remove func(ctx context.Context, name string) error,
) error {
	var chosen, losses []string
	for _, name := range names {
		loss, err := check(name)
		if err != nil {
			return err
		}
		if loss != "" && !slices.Contains(chosen, name) {
			chosen, losses = append(chosen, name), append(losses, loss)
		}
	}
	if err := s.Confirm(ctx, yes || chosen == nil, "Delete %s %s?", kind, strings.Join(losses, " and ")); err != nil {
		return err
	}
	deleted := []string{}
	var err error
	for _, name := range chosen {
		if err = remove(ctx, name); err != nil {
			break
		}
		deleted = append(deleted, name)
	}
	return errors.Join(err, s.Print(map[string][]string{"deleted": deleted}, func(page *display.Page) {
		for _, name := range deleted {
			page.Linef("Deleted %s %s.", kind, name)
		}
	}))
}
