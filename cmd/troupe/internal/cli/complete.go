package cli

import (
	"context"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/display"
)

// completionTimeout bounds how long the Tab key can hold up a shell.
const completionTimeout = 2 * time.Second

// Names lists what an argument can be.
type Names func(context.Context, *client.Admin) ([]string, error)

// TopicNames lists the topics.
func TopicNames(ctx context.Context, admin *client.Admin) (names []string, err error) {
	topics, err := admin.Topics(ctx)
	for _, topic := range topics {
		names = append(names, topic.Name)
	}
	return names, err
}

// GroupNames lists the groups.
func GroupNames(ctx context.Context, admin *client.Admin) (names []string, err error) {
	groups, err := admin.Groups(ctx)
	for _, group := range groups {
		names = append(names, group.Name)
	}
	return names, err
}

// Complete completes an argument or flag of a [Process.Remote] command from the cluster
// that the command line names so far.
func (p Process) Complete(list Names) cobra.CompletionFunc {
	p.Stderr, p.Terminal = io.Discard, Terminal{}
	return func(cmd *cobra.Command, given []string, prefix string) ([]string, cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
		defer cancel()
		var names []string
		s := &Session{Process: p, flags: cmd.Flags()}
		err := s.withConnection(ctx, func(ctx context.Context) (err error) {
			names, err = list(ctx, s.Admin)
			return err
		})
		if err != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return slices.DeleteFunc(names, func(name string) bool {
			return !strings.HasPrefix(name, prefix) || slices.Contains(given, name) || display.Safe(name) != name
		}), cobra.ShellCompDirectiveNoFileComp
	}
}
