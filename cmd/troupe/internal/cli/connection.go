package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strings"
	"sync"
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

// startGrace is how long a refused connection is taken for a broker that is starting.
const startGrace = 2 * time.Second

// unreachable is the cause with which a command is cancelled when no broker can be dialed.
// It is reported in place of the error that the cancellation produces.
type unreachable struct{ error }

// withConnection connects, runs do and disconnects.
func (s *Session) withConnection(ctx context.Context, do func(context.Context) error) error {
	config, err := s.clientConfig(ctx)
	if err != nil {
		return err
	}
	ctx, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	watch := &dialWatch{session: s, giveUp: giveUp, seeds: config.Brokers, outcomes: map[string]error{}, deadline: time.Now().Add(startGrace)}
	if s.flags.Changed("timeout") {
		watch.deadline = time.Now().Add(config.AdminTimeout)
	}
	config.Dial = watch.dial
	if s.Client, err = client.New(config); err != nil {
		return err
	}
	s.Admin, s.Timeout = s.Client.Admin(), config.AdminTimeout
	if s.Cluster, err = s.Admin.Cluster(ctx); err == nil {
		watch.setBrokers(s.Cluster.Brokers)
		err = do(ctx)
	}
	var diagnosis unreachable
	if errors.As(context.Cause(ctx), &diagnosis) {
		err = diagnosis
	}
	// A command has finished its work, or given it up, by now.
	giveUp(nil)
	if closing := s.Client.Close(ctx); err == nil {
		return closing
	}
	err = withAdvice(err, config)
	if errors.Is(err, context.DeadlineExceeded) {
		return errors.New(strings.Replace(err.Error(), context.DeadlineExceeded.Error(), fmt.Sprintf("gave up after %v (--timeout)", s.Timeout), 1))
	}
	return err
}

// dialWatch sees every attempt to connect. The SDK silently retries a broker that it
// cannot reach, but a person must be told of an address that has never worked.
type dialWatch struct {
	session *Session
	giveUp  context.CancelCauseFunc
	seeds   []string
	// deadline is when to give up if no seed has accepted a connection.
	deadline time.Time

	mu      sync.Mutex
	brokers []client.Broker
	// outcomes has nil for each address that has ever connected, and else its last failure.
	outcomes map[string]error
}

func (w *dialWatch) setBrokers(brokers []client.Broker) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.brokers = brokers
}

func (w *dialWatch) dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if !errors.Is(ctx.Err(), context.Canceled) {
		w.record(address, err)
	}
	return conn, err
}

func (w *dialWatch) record(address string, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	before, tried := w.outcomes[address]
	if tried && before == nil {
		return
	}
	w.outcomes[address] = err
	if err == nil {
		return
	}
	mayWork := func(address string) bool { return w.outcomes[address] == nil }
	if w.brokers == nil {
		if time.Now().After(w.deadline) && !slices.ContainsFunc(w.seeds, mayWork) {
			w.giveUp(unreachable{fmt.Errorf("no broker answers at %s (%s); start one with 'troupe serve', or say where one is with -b HOST:PORT",
				strings.Join(w.seeds, ", "), dialReason(err))})
		}
		return
	}
	i := slices.IndexFunc(w.brokers, func(b client.Broker) bool { return b.Addr == address })
	if i < 0 {
		return
	}
	problem := fmt.Errorf("the cluster answers, but broker %d advertises the address %s, which cannot be reached from here (%s); "+
		"unless that broker is down, restart it with --advertise HOST:PORT (advertised.listeners) set to an address that clients can reach",
		w.brokers[i].ID, address, dialReason(err))
	if !slices.ContainsFunc(w.brokers, func(b client.Broker) bool { return mayWork(b.Addr) }) {
		w.giveUp(unreachable{problem})
	} else if !tried {
		w.session.Warnf("%v", problem)
	}
}

// dialReason is the innermost cause, without the address that each layer repeats.
func dialReason(err error) string {
	if dns, ok := errors.AsType[*net.DNSError](err); ok {
		return "looking up its name: " + dns.Err
	}
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return err.Error()
}
