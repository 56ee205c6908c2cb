package placement

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/cli"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/display"
)

// election is one partition's. A leader of -1 is none.
type election struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Before    int32  `json:"before"`
	Leader    int32  `json:"leader"`
}

func Elect(p cli.Process) *cobra.Command {
	cmd := &cobra.Command{
		Use: "elect [TOPIC [PARTITION]]", Short: "Return leadership to the preferred replicas, or force an election", Args: cli.Args("[TOPIC]", "[PARTITION]"),
		Long: `Return leadership to each partition's first replica.

With --unclean, give a partition that has no leader to the running replica with
the newest log. The records that this replica lacks are lost. --all does so for
every partition, of one topic or of the cluster, whose good replicas have all lost
data. It leaves those that only wait for a broker.`,
		Example: `  troupe cluster elect
  troupe cluster elect orders
  troupe cluster elect orders 0 --unclean
  troupe cluster elect --unclean --all`,
		ValidArgsFunction: p.Complete(cli.TopicNames),
	}
	unclean := cmd.Flags().Bool("unclean", false, "force an election, which can lose acknowledged records")
	all := cmd.Flags().Bool("all", false, "with --unclean, force one in every partition that has lost data")
	yes := cli.YesFlag(cmd)
	index := int32(noneChosen)
	cmd.PreRunE = func(_ *cobra.Command, args []string) (err error) {
		switch {
		case *all && (!*unclean || len(args) == 2):
			err = errors.New("--all goes with --unclean, in place of a PARTITION")
		case len(args) == 2:
			index, err = parseNumber("PARTITION", args[1])
		case *unclean && !*all:
			err = errors.New("--unclean can lose records, so it needs a TOPIC and a PARTITION, or --all")
		}
		return err
	}
	return p.Remote(cmd, func(ctx context.Context, s *cli.Session, args []string) error {
		before, err := describePartitions(ctx, s, args, index)
		if err != nil {
			return err
		}
		hasWantedLeader := func(p client.PartitionInfo) bool {
			return p.Leader >= 0 && (*unclean || p.Leader == p.Replicas[0])
		}
		due := slices.DeleteFunc(before, func(p namedPartition) bool { return hasWantedLeader(p.PartitionInfo) })
		if len(due) == 0 {
			return s.Print([]election{}, func(page *display.Page) { page.Linef("No election is needed.") })
		}

		names := make([]client.TopicPartition, len(due))
		for i, p := range due {
			names[i] = p.name
		}
		var refused error
		switch {
		case *all:
			refused = s.Confirm(ctx, *yes, "Accept the loss of records in up to %s, such as %v?", display.Plural(len(due), "offline partition"), names[0])
			if refused == nil {
				refused = s.Admin.AcceptLoss(ctx, names...)
			}
		case *unclean:
			refused = s.Confirm(ctx, *yes, "Force an election in %v? It can lose acknowledged records.", names[0])
			if refused == nil {
				refused = s.Admin.ElectUncleanLeader(ctx, names[0])
			}
		default:
			refused = s.Admin.ElectPreferredLeaders(ctx, names...)
		}
		partly := errors.Is(refused, kerr.PreferredLeaderNotAvailable) || *all && errors.Is(refused, kerr.EligibleLeadersNotAvailable)
		if refused != nil && !partly {
			return refused
		}
		if partly && *all {
			// The reason is the same for each, and an internal topic has dozens.
			refused = errors.New("the partitions that still have no leader wait for a broker or have a damaged log: 'troupe cluster status' says which")
		}

		// The broker that answers may be a moment behind the controller.
		var elections []election
		watch := stallWatch{limit: kafkaLag}
		err = poll(ctx, func() (done bool, err error) {
			after, err := describePartitions(ctx, s, args, index)
			if err != nil {
				return false, err
			}
			current := map[client.TopicPartition]client.PartitionInfo{}
			for _, p := range after {
				current[p.name] = p.PartitionInfo
			}
			elections, done = nil, true
			for _, p := range due {
				if now, exists := current[p.name]; exists {
					elections = append(elections, election{p.name.Topic, p.name.Partition, p.Leader, now.Leader})
					done = done && (hasWantedLeader(now) || !*unclean && !slices.Contains(now.ISR, now.Replicas[0]))
				}
			}
			return done || watch.check(context.DeadlineExceeded) != nil, nil
		})
		if err != nil {
			return err
		}
		return errors.Join(s.Print(elections, func(page *display.Page) {
			table := page.Table("TOPIC", "PARTITION", "BEFORE", "LEADER")
			for _, e := range elections {
				table.Row(e.Topic, e.Partition, cli.Known(e.Before), cli.Known(e.Leader))
			}
		}), refused)
	})
}

type namedPartition struct {
	name client.TopicPartition
	client.PartitionInfo
}

// describePartitions describes the partitions that the arguments name.
func describePartitions(ctx context.Context, s *cli.Session, args []string, index int32) (partitions []namedPartition, err error) {
	topics := make([]client.Topic, 1)
	if len(args) == 0 {
		topics, err = s.Admin.Topics(ctx)
	} else {
		topics[0], err = s.Admin.Topic(ctx, args[0])
	}
	if err != nil {
		return nil, err
	}
	for _, t := range topics {
		for _, p := range t.Partitions {
			if len(p.Replicas) > 0 && (index == noneChosen || p.Partition == index) {
				partitions = append(partitions, namedPartition{client.TopicPartition{Topic: t.Name, Partition: p.Partition}, p})
			}
		}
	}
	if len(partitions) == 0 && index != noneChosen {
		return nil, fmt.Errorf("there is no partition %d of a topic %q", index, args[0])
	}
	return partitions, nil
}
