// Package group is "troupe group".
package group

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"
	"golang.org/x/sync/errgroup"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/cli"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/display"
)

// listedAtOnce bounds the groups that are described concurrently.
const listedAtOnce = 16

func Command(p cli.Process) *cobra.Command {
	cmd := cli.Group("group", "Inspect, reset and delete consumer groups", listCommand(p), describeCommand(p), resetCommand(p), deleteCommand(p))
	cmd.Aliases = []string{"groups"}
	return cmd
}

type listing struct {
	Name    string   `json:"name"`
	Type    string   `json:"type"`
	State   string   `json:"state"`
	Members *int     `json:"members"`
	Topics  []string `json:"topics"`
	// Lag is nil unless it is known in every partition.
	Lag *display.Count `json:"lag"`

	committed map[client.TopicPartition]client.Offset
}

func listCommand(p cli.Process) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "List the groups, with their lag",
		Example: "  troupe group list\n  troupe group list --json",
		Args:    cli.Args(),
	}
	quiet := cmd.Flags().BoolP("quiet", "q", false, "print only the names")
	return p.Remote(cmd, func(ctx context.Context, s *cli.Session, _ []string) error {
		if *quiet {
			names, err := cli.GroupNames(ctx, s.Admin)
			if err != nil {
				return err
			}
			return s.PrintNames(append([]string{}, names...))
		}
		groups, err := list(ctx, s.Admin)
		if err != nil {
			return err
		}
		if len(groups) == 0 && !s.JSON {
			s.Notef("There are no groups. One begins when a consumer names it, as in 'troupe consume TOPIC --group NAME'.")
			return nil
		}
		return s.Print(groups, func(page *display.Page) {
			table := page.Table("GROUP", "TYPE", "STATE", "MEMBERS", "LAG", "TOPICS")
			for _, g := range groups {
				table.Row(g.Name, g.Type, g.State, g.Members, g.Lag, g.Topics)
			}
		})
	})
}

func list(ctx context.Context, admin *client.Admin) ([]listing, error) {
	found, err := admin.Groups(ctx)
	if err != nil {
		return nil, err
	}
	groups := make([]listing, len(found))
	asking, askingCtx := errgroup.WithContext(ctx)
	asking.SetLimit(listedAtOnce)
	for i, g := range found {
		groups[i] = listing{Name: g.Name, Type: g.Type, State: g.State, Topics: []string{}}
		asking.Go(func() error { return groups[i].fill(askingCtx, admin) })
	}
	if err := asking.Wait(); err != nil {
		return nil, err
	}
	topics, err := admin.Topics(ctx)
	if err != nil {
		return nil, err
	}
	sizes, read := map[string]int{}, []string{}
	for _, topic := range topics {
		sizes[topic.Name] = len(topic.Partitions)
	}
	for i := range groups {
		groups[i].Topics = slices.DeleteFunc(groups[i].Topics, func(name string) bool { return sizes[name] == 0 })
		read = append(read, groups[i].Topics...)
	}
	extents, err := admin.Extents(ctx, read...)
	for i := range groups {
		groups[i].sumLag(sizes, extents)
	}
	return groups, err
}

func (l *listing) fill(ctx context.Context, admin *client.Admin) error {
	group, err := admin.Group(ctx, l.Name)
	// It has gone since it was listed, is of a kind that has no offsets, or is not this user's to see.
	if errors.Is(err, kerr.GroupIDNotFound) || errors.Is(err, kerr.GroupAuthorizationFailed) {
		return nil
	} else if err != nil {
		return err
	}
	if l.committed, err = admin.GroupOffsets(ctx, l.Name); err != nil {
		return err
	}
	l.Members = new(len(group.Members))
	for tp := range l.committed {
		l.Topics = append(l.Topics, tp.Topic)
	}
	for tp := range ownersOf(group) {
		l.Topics = append(l.Topics, tp.Topic)
	}
	slices.Sort(l.Topics)
	l.Topics = slices.Compact(l.Topics)
	return nil
}

func (l *listing) sumLag(partitions map[string]int, extents map[client.TopicPartition]client.Extent) {
	var sum display.Count
	for _, topic := range l.Topics {
		for n := range int32(partitions[topic]) {
			tp := client.TopicPartition{Topic: topic, Partition: n}
			extent, known := extents[tp]
			if !known {
				return
			}
			sum += display.Count(extent.Lag(tp, l.committed).Records)
		}
	}
	if l.Members != nil {
		l.Lag = &sum
	}
}

func ownersOf(group client.Group) map[client.TopicPartition]client.GroupMember {
	owners := map[client.TopicPartition]client.GroupMember{}
	for _, member := range group.Members {
		for _, tp := range member.Partitions {
			owners[tp] = member
		}
	}
	return owners
}

// requireIdle refuses a group that has members, which would undo what is done to it.
func requireIdle(group client.Group) error {
	if len(group.Members) == 0 {
		return nil
	}
	first := group.Members[0]
	return fmt.Errorf("group %s has %s, such as %s on %s; stop its consumers first",
		group.Name, display.Plural(len(group.Members), "member"), first.ClientID, hostOf(first))
}

func deleteCommand(p cli.Process) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "delete NAME...",
		Aliases: []string{"rm"},
		Short:   "Delete groups that have no members, with their offsets",
		Example: "  troupe group delete billing",
		Args:    cli.Args("NAME..."), ValidArgsFunction: p.Complete(cli.GroupNames),
	}
	yes := cli.YesFlag(cmd)
	return cli.Named("group", p.Remote(cmd, func(ctx context.Context, s *cli.Session, args []string) error {
		return s.DeleteEach(ctx, "group", args, *yes, func(name string) (string, error) {
			group, err := s.Group(ctx, name)
			if err != nil {
				return "", err
			}
			offsets, err := s.Admin.GroupOffsets(ctx, name)
			return fmt.Sprintf("%s (its offsets in %s)", name, display.Plural(len(offsets), "partition")), errors.Join(err, requireIdle(group))
		}, s.Admin.DeleteGroup)
	}))
}
