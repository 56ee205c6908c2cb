package client

import (
	"log/slog"

	"github.com/troupe-mq/troupe/client/internal/cluster"
	"github.com/troupe-mq/troupe/client/internal/share"
)

func init() {
	share.Inside = func(c any) (*cluster.Cluster, *slog.Logger) { return c.(*Client).cluster, c.(*Client).log }
}
