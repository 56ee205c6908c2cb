package cli

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/spf13/pflag"

	"github.com/troupe-mq/troupe/client"
)

// startGrace is how long a refused connection is taken for a broker that is starting.
const startGrace = 2 * time.Second

// unreachable is a diagnosis, which takes the place of the error that it caused.
type unreachable struct{ error }

// with connects s, runs do and disconnects.
func (c *connection) with(ctx context.Context, flags *pflag.FlagSet, s *Session, do func(context.Context) error) (err error) {
	config, err := c.config(s.Process)
	if err == nil {
		err = s.completePassword(ctx, &config.SASL)
	}
	if err != nil {
		return err
	}
	ctx, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	watch := &dialWatch{session: s, giveUp: giveUp, seeds: config.Brokers, outcomes: map[string]error{}, patience: time.Now().Add(startGrace)}
	if flags.Changed("timeout") {
		watch.patience = time.Now().Add(c.timeout)
	}
	config.Dial = watch.dial
	if s.Client, err = client.New(config); err != nil {
		return err
	}
	s.Admin, s.Timeout = s.Client.Admin(), c.timeout
	if s.Cluster, err = s.Admin.Cluster(ctx); err == nil {
		watch.learn(s.Cluster.Brokers)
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
	return c.explain(withAdvice(err, config))
}

// explain puts a timeout in the terms of the command line.
func (c *connection) explain(err error) error {
	if !errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	text := strings.Replace(err.Error(), context.DeadlineExceeded.Error(), fmt.Sprintf("gave up after %v (--timeout)", c.timeout), 1)
	return errors.New(text)
}

// dialWatch sees every attempt to connect. The SDK rides out a broker that it cannot
// reach, in silence, but a person must be told of an address that has never worked.
type dialWatch struct {
	session  *Session
	giveUp   context.CancelCauseFunc
	seeds    []string
	patience time.Time

	mu      sync.Mutex
	brokers []client.Broker
	// outcomes has nil for each address that has ever connected, and else its last failure.
	outcomes map[string]error
}

func (w *dialWatch) learn(brokers []client.Broker) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.brokers = brokers
}

func (w *dialWatch) dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if !errors.Is(ctx.Err(), context.Canceled) {
		w.note(address, err)
	}
	return conn, err
}

func (w *dialWatch) note(address string, err error) {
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
		if time.Now().After(w.patience) && !slices.ContainsFunc(w.seeds, mayWork) {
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
		w.session.Notef("troupe: warning: %v", problem)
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
