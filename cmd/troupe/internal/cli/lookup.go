package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/display"
)

// Named lets a command's first argument be given as a flag too, as Kafka's tools have it.
// It must be called last, after [Process.Remote].
func Named(flag string, cmd *cobra.Command) *cobra.Command {
	name := cmd.Flags().String(flag, "", "the "+flag+"'s `NAME`, in place of the argument")
	all := func(args []string) []string {
		if cmd.Flags().Changed(flag) {
			return append([]string{*name}, args...)
		}
		return args
	}
	check, run := cmd.Args, cmd.RunE
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		args = all(args)
		if len(args) > 0 && args[0] == "" {
			return fmt.Errorf("the %s's name is empty", flag)
		}
		return check(cmd, args)
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error { return run(cmd, all(args)) }
	return cmd
}

// Reword gives an error with a message of its own, in which [errors.Is] still finds cause.
func Reword(cause error, message string) error {
	return fmt.Errorf("%s%.0w", message, cause) // The precision of 0 leaves out the cause's text.
}

func missing(kind, name string, cause error) error {
	return Reword(cause, fmt.Sprintf("there is no %s %q; see 'troupe %[1]s list'", kind, name))
}

// Group describes a group that the person has named.
func (s *Session) Group(ctx context.Context, name string) (client.Group, error) {
	group, err := s.Admin.Group(ctx, name)
	if errors.Is(err, kerr.GroupIDNotFound) {
		return group, missing("group", name, err)
	}
	return group, err
}

// Topic describes a topic that the person has named.
func (s *Session) Topic(ctx context.Context, name string) (client.Topic, error) {
	topic, err := s.Admin.Topic(ctx, name)
	if errors.Is(err, kerr.UnknownTopicOrPartition) || errors.Is(err, kerr.InvalidTopicException) {
		return topic, missing("topic", name, err)
	}
	return topic, err
}

// Partitions gives the chosen partitions of a topic, or all of them if none is chosen.
func Partitions(topic client.Topic, chosen []int32) ([]client.TopicPartition, error) {
	for _, n := range chosen {
		if n < 0 || int(n) >= len(topic.Partitions) {
			return nil, fmt.Errorf("topic %s has no partition %d; its last is %d", topic.Name, n, len(topic.Partitions)-1)
		}
	}
	var partitions []client.TopicPartition
	for _, p := range topic.Partitions {
		if len(chosen) == 0 || slices.Contains(chosen, p.Partition) {
			partitions = append(partitions, client.TopicPartition{Topic: topic.Name, Partition: p.Partition})
		}
	}
	return partitions, nil
}

// Known gives nil, which prints as "-" or null, for the negative number that means unknown.
func Known[N ~int32 | ~int64 | ~float64](n N) *N {
	if n < 0 {
		return nil
	}
	return &n
}

// PrintNames prints a name on each line, for scripts.
func (s *Session) PrintNames(names []string) error {
	return s.Print(names, func(page *display.Page) {
		for _, name := range names {
			page.Linef("%s", name)
		}
	})
}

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
