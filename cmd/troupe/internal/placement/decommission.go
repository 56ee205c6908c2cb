package placement

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/cmd/troupe/internal/cli"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/display"
	"github.com/troupe-mq/troupe/messages/balance"
	"github.com/troupe-mq/troupe/messages/settings"
)

// decommissioning is where one broker stands.
type decommissioning struct {
	Broker int32 `json:"broker"`
	// State is "emptying", "empty", "removed" or "commissioned".
	State string `json:"state"`
}

func Decommission(p cli.Process) *cobra.Command {
	cmd := &cobra.Command{
		Use: "decommission BROKER", Short: "Move every replica off a broker, so that it can be retired", Args: cli.Args("BROKER"),
		Long: `Move every replica off a broker, and wait until it has none.

The broker gets no new replica from then on. Once it is empty, stop it and run the
command again: an empty broker that is down is removed from the cluster.`,
		Example: `  troupe cluster decommission 4 --dry-run
  troupe cluster decommission 4
  troupe cluster decommission 4 --undo`,
	}
	dryRun := cmd.Flags().Bool("dry-run", false, "show the plan, and change nothing")
	undo := cmd.Flags().Bool("undo", false, "let the broker hold replicas again")
	noWait := cmd.Flags().Bool("no-wait", false, "return once the cluster has taken the order")
	yes := cli.YesFlag(cmd)
	var id int32
	cmd.PreRunE = func(_ *cobra.Command, args []string) (err error) {
		if *dryRun && *undo {
			return errors.New("--undo cannot go with --dry-run")
		}
		id, err = parseNumber("BROKER", args[0])
		return err
	}
	return p.Remote(cmd, func(ctx context.Context, s *cli.Session, _ []string) error {
		now, err := takeSnapshot(ctx, s.Admin)
		if err != nil {
			return err
		}
		broker, listed := now.Broker(id)
		switch {
		case !now.troupe && (*undo || *noWait):
			return errors.New("this cluster keeps no note of a decommissioning, so there is none to undo or to leave running")
		case !listed && !slices.ContainsFunc(now.Partitions, func(p balance.Partition) bool { return holds(&p, id) }):
			return fmt.Errorf("the cluster has no broker %d", id)
		case *undo:
			if err := alterDecommissioned(ctx, s, kmsg.IncrementalAlterConfigOpSubtract, broker.ID); err != nil {
				return err
			}
			return printState(s, broker.ID, "commissioned", "Broker %d may hold replicas. 'troupe cluster balance' waits until it has its share.")
		}

		c := &planRunner{Session: s, emptying: id}
		if _, err := c.refresh(ctx); err != nil {
			return err
		}
		if err := c.checkPlanEmptiesBroker(); err != nil {
			return err
		}
		if *dryRun {
			r := c.report()
			return s.Print(r, r.draw)
		}
		if !broker.Decommissioned {
			left, _ := c.outstanding()
			if err := s.Confirm(ctx, *yes, "Decommission broker %d, and move its replicas (%d) to the others?", id, left); err != nil {
				return err
			}
		}
		if now.troupe && !broker.Decommissioned {
			if err := alterDecommissioned(ctx, s, kmsg.IncrementalAlterConfigOpAppend, id); err != nil {
				return err
			}
		}
		if *noWait {
			return printState(s, id, "emptying", "Broker %d is being emptied. Run this again without --no-wait to follow that.")
		}
		if err := c.finish(ctx); err != nil {
			return err
		}
		return c.retire(ctx)
	})
}

// checkPlanEmptiesBroker refuses a plan that leaves the broker with a replica.
func (c *planRunner) checkPlanEmptiesBroker() error {
	moved := 0
	for _, m := range c.plan.Moves {
		if slices.Contains(m.From, c.emptying) && !slices.Contains(m.To, c.emptying) {
			moved++
		}
	}
	for _, p := range c.now.Partitions {
		if slices.Contains(p.Replicas, c.emptying) {
			moved--
		}
	}
	if moved < 0 {
		return fmt.Errorf("no other broker can take %d of broker %d's replicas: add or start a broker first, or move those partitions to fewer replicas", -moved, c.emptying)
	}
	return nil
}

// retire ends the decommissioning of a broker that is empty.
func (c *planRunner) retire(ctx context.Context) error {
	id := c.emptying
	if !c.now.troupe {
		return printState(c.Session, id, "empty", "Broker %d holds no replica. Stop it before a new topic is placed on it.")
	}
	request := kmsg.NewPtrUnregisterBrokerRequest()
	request.BrokerID = id
	err := c.Admin.Do(ctx, request, func(answer kmsg.Response) error {
		response := answer.(*kmsg.UnregisterBrokerResponse)
		return refusal(response.ErrorCode, response.ErrorMessage)
	})
	switch {
	case errors.Is(err, kerr.InvalidRequest):
		// Troupe unregisters no broker that runs.
		return printState(c.Session, id, "empty", "Broker %d holds no replica. Stop it, and run this again to remove it from the cluster.")
	case errors.Is(err, kerr.BrokerIDNotRegistered):
		err = alterDecommissioned(ctx, c.Session, kmsg.IncrementalAlterConfigOpSubtract, id)
	}
	if err != nil {
		return err
	}
	return printState(c.Session, id, "removed", "Broker %d holds no replica and is down, so it was removed from the cluster.")
}

func printState(s *cli.Session, id int32, state, sentence string) error {
	return s.Print(decommissioning{id, state}, func(page *display.Page) { page.Linef(sentence, id) })
}

// alterDecommissioned adds a broker to the decommissioned or takes it out, and leaves the others as they are.
func alterDecommissioned(ctx context.Context, s *cli.Session, op kmsg.IncrementalAlterConfigOp, id int32) error {
	request := kmsg.NewPtrIncrementalAlterConfigsRequest()
	request.Resources = []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeBroker,
		Configs:      []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: settings.DecommissionedKey, Op: op, Value: new(strconv.Itoa(int(id)))}},
	}}
	return s.Admin.Do(ctx, request, func(answer kmsg.Response) (err error) {
		for _, r := range answer.(*kmsg.IncrementalAlterConfigsResponse).Resources {
			err = errors.Join(err, refusal(r.ErrorCode, r.ErrorMessage))
		}
		return err
	})
}

func parseNumber(what, text string) (int32, error) {
	n, err := strconv.ParseInt(text, 10, 32)
	if err != nil || n < 0 {
		return 0, fmt.Errorf("%s must be a number from 0 up, not %q", what, text)
	}
	return int32(n), nil
}
