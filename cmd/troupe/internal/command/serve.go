package command

import (
	"context"
	"io"
	"log/slog"
	"maps"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/troupe-mq/troupe/cluster"
	"github.com/troupe-mq/troupe/cluster/process"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/cli"
	"github.com/troupe-mq/troupe/messages/settings"
)

const (
	defaultHTTP = "127.0.0.1:9644"
	// httpOff as the value of --http means no HTTP server.
	httpOff = "off"
)

// serveOptions holds the flags of serve that are not short for a Kafka key.
type serveOptions struct {
	config      cluster.Config
	file        string
	assignments []string
	newLogger   func(io.Writer) *slog.Logger
}

func serveCommand(p cli.Process) *cobra.Command {
	var o serveOptions
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run a broker",
		Long: `Run a broker: alone, or with --consul as one of a cluster.

Flags override TROUPE_* variables, which override the settings file. Each flag and
each setting has a variable: TROUPE_DATA_DIR, TROUPE_NUM_PARTITIONS.

SIGINT or SIGTERM hands leadership over and stops cleanly. A second one exits at once.`,
		Example: `  troupe serve
  troupe serve --config server.properties --set num.partitions=6
  troupe serve --consul 127.0.0.1:8500 --node-id 1 --listen 10.0.0.1:9092 --peer-listen 10.0.0.1:9093`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			config, err := o.resolve(cmd.Flags(), p)
			if err != nil {
				return err
			}
			broker, err := cluster.Start(cmd.Context(), config)
			if err != nil {
				return unlessInterrupted(cmd.Context(), err)
			}
			printServeBanner(p.Stdout, broker)
			return runUntilStopped(cmd.Context(), config.Logger, broker.Wait, broker.Close)
		},
	}
	o.register(cmd)
	return cmd
}

func (o *serveOptions) register(cmd *cobra.Command) {
	defaults := settings.Default()
	f := cmd.Flags()
	f.SortFlags = false
	f.String("data-dir", defaults.DataDir, "the data `FOLDER`")
	f.String("listen", defaults.Listeners[0].Address(), "where Kafka clients connect, as `[NAME://]HOST:PORT`; port 0 picks a free one")
	f.String("advertise", "", "the `HOST:PORT` that clients are told to use, if it differs")
	f.StringVar(&o.config.HTTP, "http", defaultHTTP, "the `HOST:PORT` of the console, /metrics, /healthz and /readyz, or off")
	f.StringVar(&o.file, "config", "", "a `FILE` of settings, as Kafka's server.properties")
	f.StringArrayVar(&o.assignments, "set", nil, "one setting, as `KEY=VALUE`; may be repeated")
	f.StringVar(&o.config.Consul, "consul", "", "the `HOST:PORT` of a Consul agent or of its servers, to join a cluster")
	f.Int32("node-id", 0, "the broker's `ID`; required with --consul, and otherwise 1")
	f.StringVar(&o.config.PeerListen, "peer-listen", "", "the `HOST:PORT` at which other brokers connect (default \""+process.DefaultPeerListen+"\")")
	f.StringVar(&o.config.PeerAdvertise, "peer-advertise", "", "the `HOST:PORT` that other brokers are told to use, if it differs")
	f.StringVar(&o.config.Cluster, "cluster", process.DefaultCluster, "the cluster's `NAME` in Consul")
	f.String("rack", "", "the broker's failure domain; replicas are spread over each `RACK`")
	o.newLogger = logLevelFlag(cmd, "info")
	f.Bool("pprof", false, "serve Go's profiles at /debug/pprof/ on the --http address")
}

// resolve merges the command line, the environment and the settings file.
func (o *serveOptions) resolve(flags *pflag.FlagSet, p cli.Process) (cluster.Config, error) {
	env := readVariables(p.Environ)
	if err := env.fillFlags(flags, "http", "config", "consul", "peer-listen", "peer-advertise", "cluster", "log-level"); err != nil {
		return cluster.Config{}, err
	}
	fromFile, err := fileSettings(o.file)
	if err != nil {
		return cluster.Config{}, err
	}
	fromFlags, err := flagSettings(flags, o.assignments)
	if err != nil {
		return cluster.Config{}, err
	}
	config := o.config
	config.Settings = overlay(fromFile, env.settings(), fromFlags)
	config.Logger = o.newLogger(p.Stderr)
	if config.HTTP == httpOff {
		config.HTTP = ""
	}
	if o.file != "" && len(fromFile) == 0 {
		config.Logger.Warn("the settings file has no settings in it", "file", o.file)
	}
	// The client commands often share a shell with a broker.
	for _, name := range cli.Variables() {
		env.take(name)
	}
	// What is left is no error, because others use the prefix too: Kubernetes sets TROUPE_PORT for a service named troupe.
	if len(env) > 0 {
		config.Logger.Warn("ignoring variables that name no flag and no setting", "variables", slices.Sorted(maps.Keys(env)))
	}
	return config, nil
}

// runUntilStopped calls stop at a signal, or when wait returns by itself.
func runUntilStopped(ctx context.Context, log *slog.Logger, wait, stop func() error) error {
	ended := make(chan struct{})
	go func() {
		_ = wait() // stop gives the same reason.
		close(ended)
	}()
	select {
	case <-ctx.Done():
		log.Info("stopping; a second signal exits at once")
	case <-ended:
	}
	if err := stop(); err != nil {
		return err
	}
	log.Info("stopped cleanly")
	return nil
}
