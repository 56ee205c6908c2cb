package command

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/spf13/cobra"

	"github.com/troupe-mq/troupe/actors/controller"
	"github.com/troupe-mq/troupe/cluster/consul"
	"github.com/troupe-mq/troupe/cluster/server"
)

// restoreTimeout leaves a broker time to take the controller lock and ask the others.
const restoreTimeout = 30 * time.Second

func restoreCommand(p Process) *cobra.Command {
	var config consul.Config
	var force bool
	cmd := &cobra.Command{
		Use:   "restore",
		Short: "Refill Consul from the brokers' copies of the metadata",
		Long: `Refill Consul from the newest copy of the metadata that any broker holds.

Run it after Consul was wiped or rolled back, or to make a lone broker the first
node of a cluster. The brokers must be running with --consul. On a healthy
cluster it changes nothing.`,
		Example: "  troupe cluster restore --consul 127.0.0.1:8500",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := readVariables(p.Environ).fillFlags(cmd.Flags(), "consul", "cluster"); err != nil {
				return err
			}
			if config.Address == "" {
				return errors.New("say where Consul is, as in --consul 127.0.0.1:8500")
			}
			config.Logger = slog.New(slog.DiscardHandler)
			registry, err := server.ReachConsul(cmd.Context(), config)
			if err != nil {
				return err
			}
			defer registry.Close()
			ctx, cancel := context.WithTimeout(cmd.Context(), restoreTimeout)
			defer cancel()
			outcome, err := controller.Restore(ctx, registry, force)
			if err != nil {
				return err
			}
			fmt.Fprintln(cmd.OutOrStdout(), outcome)
			return nil
		},
	}
	f := cmd.Flags()
	f.SortFlags = false
	f.StringVar(&config.Address, "consul", "", "the `HOST:PORT` of a Consul agent")
	f.StringVar(&config.Cluster, "cluster", server.DefaultCluster, "the cluster's `NAME` in Consul")
	f.BoolVar(&force, "force", false, "go on without brokers that do not answer, losing any change that only they know")
	return cmd
}
