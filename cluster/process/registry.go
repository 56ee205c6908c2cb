package process

import (
	"context"
	"errors"
	"log/slog"
	"path/filepath"
	"time"

	"github.com/troupe-mq/troupe/cluster/registry/consul"
	"github.com/troupe-mq/troupe/cluster/registry/local"
	"github.com/troupe-mq/troupe/messages/registry"
)

// RegistryFile is the name of the embedded registry in a data folder.
const RegistryFile = "registry.db"

const (
	// consulStartTimeout lets a Consul that was started together with the broker elect
	// its leader. It applies only to the first contact: later outages are waited out.
	consulStartTimeout = 10 * time.Second
	consulRetry        = 200 * time.Millisecond
)

// openRegistry needs the data folder to be locked.
func (s *Server) openRegistry(ctx context.Context) (registry.Registry, error) {
	if s.config.Consul != "" {
		client, err := ReachConsul(ctx, consul.Config{Address: s.config.Consul, Cluster: s.config.Cluster, Logger: s.log})
		if err != nil {
			return nil, err
		}
		s.closeRegistry = client.Close
		return client, nil
	}
	store := s.config.Shared
	if store == nil {
		var err error
		if store, err = local.Open(filepath.Join(s.info.DataDir, RegistryFile), local.Options{}); err != nil {
			return nil, err
		}
		s.ownStore = store
	}
	client := store.Connect()
	s.closeRegistry = client.Close
	return client, nil
}

// ReachConsul gives a client of a Consul that has answered. config needs a logger.
func ReachConsul(ctx context.Context, config consul.Config) (*consul.Registry, error) {
	client, err := consul.Connect(config)
	if err != nil {
		return nil, err
	}
	bounded, cancel := context.WithTimeout(ctx, consulStartTimeout)
	defer cancel()
	if err := awaitRegistry(bounded, client, config.Logger); err != nil {
		client.Close()
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		return nil, err
	}
	return client, nil
}

// awaitRegistry asks until the registry answers or ctx ends, and then gives the
// registry's last error.
func awaitRegistry(ctx context.Context, store registry.Registry, log *slog.Logger) error {
	last := errors.New("no answer came from Consul: check --consul")
	for first := true; ; first = false {
		answered := make(chan error, 1)
		store.Members(func(_ []registry.Member, err error) { answered <- err })
		select {
		case last = <-answered:
		case <-ctx.Done():
		}
		if last == nil {
			return nil
		}
		if first {
			log.Info("waiting for Consul", "at_most", consulStartTimeout, "error", last)
		}
		select {
		case <-time.After(consulRetry):
		case <-ctx.Done():
			return last
		}
	}
}
