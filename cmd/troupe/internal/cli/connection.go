package cli

import (
	"cmp"
	"log/slog"
	"net"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/troupe-mq/troupe/client"
)

const (
	// DefaultBroker is where a command looks for a cluster unless it is told otherwise.
	DefaultBroker = "127.0.0.1:" + defaultPort
	defaultPort   = "9092"
)

// connection holds the flags that say how to reach a cluster.
type connection struct {
	brokers     string
	timeout     time.Duration
	credentials credentials
}

func (c *connection) register(flags *pflag.FlagSet) {
	flags.StringVarP(&c.brokers, "bootstrap-server", "b", "", "brokers, as `HOST:PORT,...` (default $TROUPE_BOOTSTRAP_SERVER, or "+DefaultBroker+")")
	flags.DurationVar(&c.timeout, "timeout", 30*time.Second, "the `TIME` for which a request is retried")
	c.credentials.register(flags)
}

// Variables names the variables that say how to reach a cluster, spelled as flags.
func Variables() []string {
	flags, names := pflag.NewFlagSet("", pflag.ContinueOnError), []string{"bootstrap-server", "sasl-password"}
	new(credentials).register(flags)
	flags.VisitAll(func(f *pflag.Flag) { names = append(names, f.Name) })
	return names
}

// config is the one place where flags and variables become a client's settings.
func (c *connection) config(p Process) (client.Config, error) {
	config := client.Config{ClientID: "troupe-cli", AdminTimeout: c.timeout, Logger: slog.New(slog.DiscardHandler)}
	if c.timeout <= 0 {
		return config, Usagef("--timeout must be more than 0")
	}
	for address := range strings.SplitSeq(cmp.Or(c.brokers, p.Getenv("TROUPE_BOOTSTRAP_SERVER"), DefaultBroker), ",") {
		// Kafka's tools take a listener's name in front, and ignore it.
		if _, rest, named := strings.Cut(address, "://"); named {
			address = rest
		}
		address = strings.TrimSpace(address)
		if address == "" {
			continue
		}
		if !strings.Contains(address, ":") && strings.Trim(address, "0123456789") != "" {
			address = net.JoinHostPort(address, defaultPort)
		}
		if _, _, err := net.SplitHostPort(address); err != nil {
			return config, Usagef("the broker %q is not of the form HOST:PORT", address)
		}
		config.Brokers = append(config.Brokers, address)
	}
	if len(config.Brokers) == 0 {
		return config, Usagef("--bootstrap-server names no broker")
	}
	var err error
	if config.TLS, err = c.credentials.tls(p); err == nil {
		config.SASL, err = c.credentials.sasl(p)
	}
	return config, err
}
