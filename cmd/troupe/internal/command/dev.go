package command

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/troupe-mq/troupe/cluster/process"
	"github.com/troupe-mq/troupe/cluster/registry/local"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/cli"
	"github.com/troupe-mq/troupe/messages/settings"
)

const maxDevBrokers = 32

type devOptions struct {
	brokers      int
	dataDir      string
	listen, http string
	assignments  []string
	newLogger    func(io.Writer) *slog.Logger
}

func devCommand(p cli.Process) *cobra.Command {
	var o devOptions
	cmd := &cobra.Command{
		Use:   "dev",
		Short: "Run a replicated cluster in one process, for trying things",
		Long: `Run several real brokers in one process, with no Consul.

They share one process and one disk, so this is for trying things, not for keeping data.`,
		Example: `  troupe dev --brokers 3
  troupe dev --data-dir ./trial --set min.insync.replicas=2`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return o.run(cmd, p) },
	}
	f := cmd.Flags()
	f.SortFlags = false
	f.IntVar(&o.brokers, "brokers", 3, "the `NUMBER` of brokers")
	f.StringVar(&o.dataDir, "data-dir", "", "a `FOLDER` that keeps the data; by default it is deleted at exit")
	f.StringVar(&o.listen, "listen", settings.Default().Listeners[0].Address(), "the first broker's `HOST:PORT`; the others take the next ports")
	f.StringVar(&o.http, "http", defaultHTTP, "the first broker's HTTP `HOST:PORT`, likewise, or off")
	f.StringArrayVar(&o.assignments, "set", nil, "one setting for every broker, as `KEY=VALUE`; may be repeated")
	o.newLogger = logLevelFlag(cmd, "warn")
	return cmd
}

func (o *devOptions) run(cmd *cobra.Command, p cli.Process) (err error) {
	if o.brokers < 1 || o.brokers > maxDevBrokers {
		return fmt.Errorf("--brokers must be from 1 to %d", maxDevBrokers)
	}
	shared, err := flagSettings(cmd.Flags(), o.assignments)
	if err != nil {
		return err
	}
	dir, data := o.dataDir, o.dataDir
	if dir == "" {
		if dir, err = os.MkdirTemp("", "troupe-dev-"); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
		data = dir + " (deleted at exit; --data-dir keeps it)"
	}
	log := o.newLogger(p.Stderr)
	configs, err := o.configs(dir, shared, log)
	if err != nil {
		return err
	}
	// Its own name keeps it from being taken for the registry of a lone broker.
	store, err := local.Open(filepath.Join(dir, "dev-"+process.RegistryFile), local.Options{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, store.Close()) }()
	for i := range configs {
		configs[i].Shared = store
	}
	brokers, err := process.StartGroup(cmd.Context(), configs)
	if err != nil {
		return unlessInterrupted(cmd.Context(), err)
	}
	printDevBanner(p.Stdout, brokers, data)
	ended := make(chan error, len(brokers))
	for _, b := range brokers {
		go func() { ended <- b.Wait() }()
	}
	return runUntilStopped(cmd.Context(), log, func() error { return <-ended }, func() error { return process.StopGroup(brokers, process.Halt) })
}

func (o *devOptions) configs(dir string, shared map[string]string, log *slog.Logger) ([]process.Config, error) {
	var configs []process.Config
	for i := range o.brokers {
		id := strconv.Itoa(i + 1)
		listen, err := nthAddress("--listen", o.listen, i)
		if err != nil {
			return nil, err
		}
		config := process.Config{
			Settings:   overlay(shared, map[string]string{"node.id": id, "listeners": listen, "log.dirs": filepath.Join(dir, "broker-"+id)}),
			PeerListen: "127.0.0.1:0",
			Logger:     log.With("node", i+1),
		}
		if cmp.Or(o.http, httpOff) != httpOff {
			if config.HTTP, err = nthAddress("--http", o.http, i); err != nil {
				return nil, err
			}
		}
		configs = append(configs, config)
	}
	return configs, nil
}

// nthAddress counts ports up from first's. Port 0 stays 0.
func nthAddress(flag, first string, n int) (string, error) {
	host, port, err := settings.ParseAddress(first)
	if err != nil {
		return "", fmt.Errorf("invalid value %q for %s: %w", first, flag, err)
	}
	if port != 0 {
		port += int32(n)
	}
	return net.JoinHostPort(host, strconv.Itoa(int(port))), nil
}
