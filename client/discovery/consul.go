// Package discovery finds Troupe's brokers in Consul, so that a client keeps working when all the brokers
// that it first knew are replaced. It is a separate package so that only programs that use it link Consul's
// library.
//
// This package's API is stable.
package discovery

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/hashicorp/consul/api"

	"github.com/troupe-mq/troupe/messages/textfile"
)

// service is the name under which brokers register.
const service = "troupe"

// ConsulConfig says where to look. What is left out, TLS included, comes from Consul's
// own environment variables, such as CONSUL_HTTP_ADDR and CONSUL_CACERT.
type ConsulConfig struct {
	// Address is an agent's HOST:PORT or URL. The default is 127.0.0.1:8500.
	Address string
	// Cluster is the brokers' cluster name. It may be left out if Consul knows only one.
	Cluster string
	// Token needs to read the service "troupe" and its nodes.
	Token      string
	Datacenter string
}

// Consul is a client.Discovery. It holds no goroutine or idle connection, and needs no closing.
type Consul struct {
	config  ConsulConfig
	address string

	mu sync.Mutex
	// cluster is fixed by the first answer, so that a client never switches to another cluster.
	cluster string
}

// NewConsul does not contact Consul.
func NewConsul(config ConsulConfig) (*Consul, error) {
	c := &Consul{config: config, address: cmp.Or(config.Address, api.DefaultConfig().Address), cluster: config.Cluster}
	if _, _, err := c.connect(); err != nil {
		return nil, err
	}
	return c, nil
}

// connect makes a Consul client for one query, so that a token file is read again each time.
func (c *Consul) connect() (*api.Client, *api.QueryOptions, error) {
	settings := api.DefaultNonPooledConfig()
	settings.Address, settings.Datacenter = c.address, c.config.Datacenter
	token := c.config.Token
	// Consul's client would take a byte-order mark for a part of the token.
	if token == "" && settings.TokenFile != "" {
		text, err := textfile.ReadFile(settings.TokenFile)
		if err != nil {
			return nil, nil, fmt.Errorf("reading Consul's token: %w", err)
		}
		token = strings.TrimSpace(text)
	}
	settings.Token, settings.TokenFile = cmp.Or(token, settings.Token), ""
	// A stale answer is good enough for a first contact, and comes while Consul has no leader.
	query := &api.QueryOptions{AllowStale: true, Token: settings.Token}
	consul, err := api.NewClient(settings)
	if err != nil {
		return nil, nil, fmt.Errorf("setting up Consul's client: %w", err)
	}
	return consul, query, nil
}

// Brokers returns the addresses of the brokers whose health checks pass.
func (c *Consul) Brokers(ctx context.Context) ([]string, error) {
	consul, query, err := c.connect()
	if err != nil {
		return nil, err
	}
	entries, _, err := consul.Health().Service(service, "", true, query.WithContext(ctx))
	if err != nil {
		return nil, fmt.Errorf("asking Consul at %s: %w", c.address, err)
	}
	clusters := map[string][]string{}
	for _, entry := range entries {
		if entry == nil || entry.Service == nil || entry.Service.Port == 0 {
			continue
		}
		host := entry.Service.Address
		if host == "" && entry.Node != nil {
			host = entry.Node.Address
		}
		// A broker behind a load balancer may have registered with several agents.
		name, address := entry.Service.Meta["cluster"], net.JoinHostPort(host, strconv.Itoa(entry.Service.Port))
		if !slices.Contains(clusters[name], address) {
			clusters[name] = append(clusters[name], address)
		}
	}
	names := slices.Sorted(maps.Keys(clusters))
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.cluster == "" && len(names) == 1 {
		c.cluster = names[0]
	}
	switch {
	case len(names) == 0:
		return nil, fmt.Errorf("the Consul at %s knows no healthy broker", c.address)
	case c.cluster == "" && len(names) > 1:
		return nil, fmt.Errorf("the Consul at %s knows the clusters %q: name one as Cluster", c.address, names)
	case clusters[c.cluster] == nil:
		return nil, fmt.Errorf("the Consul at %s knows no healthy broker of cluster %q, only of %q", c.address, c.cluster, names)
	}
	return clusters[c.cluster], nil
}
