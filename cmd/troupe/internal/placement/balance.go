package placement

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/troupe-mq/troupe/cmd/troupe/internal/cli"
	"github.com/troupe-mq/troupe/messages/balance"
)

func Balance(p cli.Process) *cobra.Command {
	cmd := &cobra.Command{
		Use: "balance", Short: "Even out replicas and leaders over the brokers", Args: cli.Args(),
		Long: `Even out replicas and leaders over the brokers, and wait until that is done.

Troupe does this by itself, and the command then only follows the work. With
balancer.enable=false, and on Kafka, the command makes the moves, a few at a time.`,
		Example: `  troupe cluster balance --dry-run
  troupe cluster balance
  troupe cluster balance --unpin orders`,
	}
	dryRun := cmd.Flags().Bool("dry-run", false, "show the plan, and change nothing")
	unpinned := cmd.Flags().StringSlice("unpin", nil, "let the balancer move those partitions of `TOPIC` that were placed by hand")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if *dryRun && len(*unpinned) > 0 {
			return errors.New("--unpin changes the cluster, so it cannot go with --dry-run")
		}
		return nil
	}
	return p.Remote(cmd, func(ctx context.Context, s *cli.Session, _ []string) error {
		if len(*unpinned) > 0 {
			if err := unpin(ctx, s, *unpinned); err != nil {
				return err
			}
		}
		c := &planRunner{Session: s, emptying: noneChosen}
		if _, err := c.refresh(ctx); err != nil {
			return err
		}
		if !*dryRun {
			if left, _ := c.outstanding(); left > 0 {
				s.Notef("Partitions to move: %d.", left)
			}
			if err := c.finish(ctx); err != nil {
				return err
			}
			if err := returnLeaders(ctx, s.Admin); err != nil {
				return err
			}
		}
		r := c.report()
		return s.Print(r, r.draw)
	})
}

func unpin(ctx context.Context, s *cli.Session, topics []string) error {
	now, err := takeSnapshot(ctx, s.Admin)
	if err != nil {
		return err
	}
	for _, topic := range topics {
		if !slices.ContainsFunc(now.Partitions, func(p balance.Partition) bool { return p.Topic == topic }) {
			return fmt.Errorf("there is no topic %q", topic)
		}
	}
	var stays []balance.Move
	for _, p := range now.Partitions {
		if p.Pinned && slices.Contains(topics, p.Topic) {
			stays = append(stays, balance.Move{Topic: p.Topic, Index: p.Index, To: p.Replicas})
		}
	}
	return assign(ctx, s.Admin, stays)
}
