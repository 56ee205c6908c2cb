package cli

import (
	"context"
	"log/slog"
	"net"
	"slices"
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

// addConnectionFlags adds the flags that say how to reach a cluster.
func addConnectionFlags(flags *pflag.FlagSet) {
	flags.StringP("bootstrap-server", "b", "", "brokers, as `HOST:PORT,...` (default $TROUPE_BOOTSTRAP_SERVER, or "+DefaultBroker+")")
	flags.Duration("timeout", 30*time.Second, "the `TIME` for which a request is retried")
	flags.Bool("tls", false, "connect by TLS; the other --tls flags imply it ($TROUPE_TLS)")
	flags.String("tls-ca", "", "a PEM `FILE` of authorities to trust in place of the system's ($TROUPE_TLS_CA)")
	flags.String("tls-cert", "", "a PEM `FILE` with the client's certificate ($TROUPE_TLS_CERT)")
	flags.String("tls-key", "", "a PEM `FILE` with its key, if that is kept apart ($TROUPE_TLS_KEY)")
	flags.String("sasl-user", "", "sign in as `NAME` ($TROUPE_SASL_USER)")
	flags.String("sasl-password-file", "", "a `FILE` with the password; else $"+passwordVariable+", or it is asked for")
	flags.String("sasl-mechanism", "", "the `NAME` SCRAM-SHA-512 (default), SCRAM-SHA-256 or PLAIN")
}

// VariableOf gives the environment variable of a flag or a setting.
func VariableOf(name string) string {
	return "TROUPE_" + strings.ToUpper(strings.NewReplacer("-", "_", ".", "_").Replace(name))
}

// Variables names the variables that say how to reach a cluster, spelled as flags.
func Variables() []string {
	flags, names := pflag.NewFlagSet("", pflag.ContinueOnError), []string{"sasl-password"}
	addConnectionFlags(flags)
	flags.VisitAll(func(f *pflag.Flag) { names = append(names, f.Name) })
	return slices.DeleteFunc(names, func(name string) bool { return name == "timeout" })
}

// option gives a flag's value or, if the command line lacks it, its variable's.
func (s *Session) option(name string) string {
	if s.flags.Changed(name) {
		return s.flags.Lookup(name).Value.String()
	}
	return s.Getenv(VariableOf(name))
}

// clientConfig is the one place where flags and variables become a client's settings.
func (s *Session) clientConfig(ctx context.Context) (config client.Config, err error) {
	config = client.Config{ClientID: "troupe-cli", Logger: slog.New(slog.DiscardHandler)}
	config.AdminTimeout, err = s.flags.GetDuration("timeout")
	if err != nil || config.AdminTimeout <= 0 {
		return config, Usagef("--timeout must be more than 0")
	}
	// An empty -b, as an unset shell variable leaves it, must not fall back to another cluster.
	brokers := s.option("bootstrap-server")
	if brokers == "" && !s.flags.Changed("bootstrap-server") {
		brokers = DefaultBroker
	}
	for address := range strings.SplitSeq(brokers, ",") {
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
	if config.TLS, err = s.tlsConfig(); err == nil {
		config.SASL, err = s.saslConfig(ctx)
	}
	return config, err
}
