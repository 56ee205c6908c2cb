package placement

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/cli"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/display"
	"github.com/troupe-mq/troupe/messages/balance"
)

type moved struct {
	Topic     string  `json:"topic"`
	Partition int32   `json:"partition"`
	Replicas  []int32 `json:"replicas"`
	// State is "moving", "moved" or "cancelled".
	State string `json:"state"`
}

func Move(p cli.Process) *cobra.Command {
	cmd := &cobra.Command{
		Use: "move TOPIC PARTITION", Short: "Move a partition to the brokers of your choice", Args: cli.Args("TOPIC", "PARTITION"),
		Long: `Move a partition to the brokers of your choice, and wait until they are in sync.

The first broker becomes the leader. The list may be longer or shorter than the
present one. The partition is pinned there: the balancer leaves it alone.`,
		Example: `  troupe cluster move orders 0 --to 4,2,3
  troupe cluster move orders 0 --cancel`,
		ValidArgsFunction: p.Complete(cli.TopicNames),
	}
	to := cmd.Flags().Int32Slice("to", nil, "the new replicas' `BROKERS`, separated by commas")
	cancel := cmd.Flags().Bool("cancel", false, "call off the move that is under way")
	noWait := cmd.Flags().Bool("no-wait", false, "return once the move has begun")
	yes := cli.YesFlag(cmd)
	var tp client.TopicPartition
	cmd.PreRunE = func(_ *cobra.Command, args []string) (err error) {
		if *cancel == (len(*to) > 0) {
			return errors.New("give either --to or --cancel")
		}
		tp.Topic = args[0]
		tp.Partition, err = parseNumber("PARTITION", args[1])
		return err
	}
	return p.Remote(cmd, func(ctx context.Context, s *cli.Session, _ []string) error {
		_, before, err := find(ctx, s, tp)
		if err != nil {
			return err
		}
		result := moved{tp.Topic, tp.Partition, *to, "moving"}
		sentence := "%v is moving to brokers %v."
		if *cancel {
			result.Replicas = slices.DeleteFunc(slices.Concat(before.Replicas, before.Removing), func(id int32) bool { return slices.Contains(before.Adding, id) })
			result.State, sentence, *to = "cancelled", "%v stays on brokers %v.", nil
		} else if len(*to) < len(before.Replicas) {
			if err := s.Confirm(ctx, *yes, "Lower the replicas of %v from %d to %d?", tp, len(before.Replicas), len(*to)); err != nil {
				return err
			}
		}
		if err := s.Admin.Reassign(ctx, map[client.TopicPartition][]int32{tp: *to}); err != nil {
			return err
		}
		if !*cancel && !*noWait {
			if err := awaitMove(ctx, s, tp, *to); ctx.Err() != nil {
				return errors.New("interrupted: the move goes on, and --cancel calls it off")
			} else if err != nil {
				return err
			}
			result.State, sentence = "moved", "%v is on brokers %v."
		}
		return s.Print(result, func(page *display.Page) { page.Linef(sentence, tp, list(result.Replicas)) })
	})
}

func list(ids []int32) string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(ids), "[]"), " ", ",")
}

func find(ctx context.Context, s *cli.Session, tp client.TopicPartition) (snapshot, *balance.Partition, error) {
	now, err := takeSnapshot(ctx, s.Admin)
	if err != nil {
		return now, nil, err
	}
	i := slices.IndexFunc(now.Partitions, func(p balance.Partition) bool { return p.Topic == tp.Topic && p.Index == tp.Partition })
	if i < 0 {
		return now, nil, fmt.Errorf("there is no partition %d of a topic %q", tp.Partition, tp.Topic)
	}
	return now, &now.Partitions[i], nil
}

func awaitMove(ctx context.Context, s *cli.Session, tp client.TopicPartition, to []int32) error {
	bar := s.Progress(fmt.Sprint("Moving ", tp), display.InBytes)
	defer bar.Done()
	stalled, replaced := stallWatch{limit: s.Timeout}, stallWatch{}
	err := poll(ctx, func() (done bool, err error) {
		now, p, err := find(ctx, s, tp)
		if err != nil {
			return false, err
		}
		if !now.troupe {
			replaced.limit = kafkaLag
		}
		var elsewhere, obstacle error
		switch why := now.Stall(p); {
		case !slices.Equal(p.Replicas, to):
			elsewhere = fmt.Errorf("the move was cancelled or replaced: %v is assigned to brokers %v", tp, list(p.Replicas))
		case !p.Moving():
			return true, nil
		case why != "":
			obstacle = fmt.Errorf("gave up waiting, though the move stands until it is cancelled: %v cannot move: %s", tp, why)
		case bar != nil:
			bar.Set(copied(ctx, s, tp, p.Adding))
		}
		return false, errors.Join(replaced.check(elsewhere), stalled.check(obstacle))
	})
	if err != nil {
		return err
	}
	return returnLeaders(ctx, s.Admin, tp)
}

// copied gives the bytes that the new replicas have, and that they need.
func copied(ctx context.Context, s *cli.Session, tp client.TopicPartition, adding []int32) (done, total int64) {
	dirs, _ := s.Admin.LogDirs(ctx, tp.Topic) // A bar without figures is no reason to stop waiting.
	for _, dir := range dirs {
		size := dir.Replicas[tp].Bytes
		total = max(total, size)
		if slices.Contains(adding, dir.Broker) {
			done += size
		}
	}
	return done, total * int64(len(adding))
}
