// Package share lets the SDK's other packages reach inside a client, without making
// that part of its API.
package share

import (
	"log/slog"

	"github.com/troupe-mq/troupe/client/internal/cluster"
)

// Inside gives the parts of a *client.Client. Package client sets it.
var Inside func(client any) (*cluster.Cluster, *slog.Logger)
