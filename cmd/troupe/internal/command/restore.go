package command

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/troupe-mq/troupe/actors/controller"
	"github.com/troupe-mq/troupe/actors/metasync"
	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/cluster/process"
	"github.com/troupe-mq/troupe/cluster/registry/consul"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/cli"
	"github.com/troupe-mq/troupe/messages/registry"
	"github.com/troupe-mq/troupe/storage/datadir"
	"github.com/troupe-mq/troupe/storage/vfs"
)

// restoreTimeout leaves a broker time to take the controller lock and ask the others.
const restoreTimeout = 30 * time.Second

func restoreCommand(p cli.Process) *cobra.Command {
	var config consul.Config
	var order registry.RestoreOrder
	var dataDir string
	var yes *bool
	cmd := &cobra.Command{
		Use:   "restore",
		Short: "Refill Consul from the brokers' copies of the metadata",
		Long: `Refill Consul from the newest copy of the metadata that any broker holds.

Run it after Consul was wiped or rolled back, or to make a lone broker the first
node of a cluster. The brokers must be running with --consul. On a healthy
cluster it changes nothing.

With --as-new the brokers run on backups, with a Consul or a --cluster name of
their own. They become a cluster with its own ID and secret, which knows no
address of the old one. With --data-dir in place of --consul, one broker's backup
becomes the folder of a lone broker. Both change the folders for good.`,
		Example: `  troupe cluster restore --consul 127.0.0.1:8500
  troupe cluster restore --as-new --consul 127.0.0.1:8500 --cluster drill
  troupe cluster restore --as-new --data-dir ./backup-of-broker-2`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if dataDir != "" {
				return restoreAsLone(cmd, p, dataDir, order, *yes)
			}
			if err := readVariables(p.Environ).fillFlags(cmd.Flags(), "consul", "cluster"); err != nil {
				return err
			}
			if config.Address == "" {
				return errors.New("say where Consul is, as in --consul 127.0.0.1:8500")
			}
			config.Logger = slog.New(slog.DiscardHandler)
			registry, err := process.ReachConsul(cmd.Context(), config)
			if err != nil {
				return err
			}
			defer registry.Close()
			ctx, cancel := context.WithTimeout(cmd.Context(), restoreTimeout)
			defer cancel()
			outcome, err := controller.Restore(ctx, registry, order)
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
	f.StringVar(&config.Cluster, "cluster", process.DefaultCluster, "the cluster's `NAME` in Consul")
	f.BoolVar(&order.Force, "force", false, "go on without brokers that do not answer, losing any change that only they know")
	f.BoolVar(&order.AsNew, "as-new", false, "make a new cluster of brokers that run on backups")
	f.StringVar(&dataDir, "data-dir", "", "with --as-new, the `FOLDER` of one broker's backup, to be a lone broker's")
	yes = cli.YesFlag(cmd)
	cmd.MarkFlagsMutuallyExclusive("data-dir", "consul")
	cmd.MarkFlagsMutuallyExclusive("data-dir", "cluster")
	return cmd
}

// restoreAsLone makes the backup of a broker's data folder that of a lone broker, in a cluster of its own.
func restoreAsLone(cmd *cobra.Command, p cli.Process, dataDir string, order registry.RestoreOrder, yes bool) error {
	if !order.AsNew {
		return errors.New("--data-dir takes the folder out of its cluster for good, so it needs --as-new")
	}
	session := cli.Session{Process: p}
	if err := session.Confirm(cmd.Context(), yes, "%s can never rejoin its cluster. Is it a copy?", dataDir); err != nil {
		return err
	}
	if !datadir.Exists(vfs.OS, dataDir) {
		return fmt.Errorf("%s is no data folder: it has no troupe.identity", dataDir)
	}
	dir, err := datadir.Open(vfs.OS, dataDir, stage.System{}.Uint64)
	if err != nil {
		return err
	}
	outcome, err := metasync.RestoreAsLone(vfs.OS, dir)
	if err == nil {
		// An embedded registry belongs to the old cluster. The broker makes a new one from its copy of the metadata.
		err = os.RemoveAll(filepath.Join(dataDir, process.RegistryFile))
	}
	if err := errors.Join(err, dir.KeepClean(), dir.Close()); err != nil {
		return err
	}
	fmt.Fprintf(cmd.OutOrStdout(), "%s\nStart it with this --data-dir, --node-id %d and no --consul.\n", outcome, dir.Identity().NodeID)
	return nil
}
