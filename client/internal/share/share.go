// Package share gives the streams library access to a client's internals, without making them public API.
package share

import (
	"log/slog"

	"github.com/troupe-mq/troupe/client/internal/cluster"
)

// Inside returns the parts of a *client.Client. Package client sets it.
var Inside func(client any) (*cluster.Cluster, *slog.Logger)
