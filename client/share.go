package client

import (
	"log/slog"

	"github.com/troupe-mq/troupe/client/internal/cluster"
	"github.com/troupe-mq/troupe/client/internal/share"
)

func init() {
	share.Inside = func(c any) (*cluster.Cluster, *slog.Logger) { return c.(*Client).cluster, c.(*Client).log }
}

// DefaultSerde gives the serde that is used for T when none is named. Only []byte,
// string, *string, numbers and [None] have one.
func DefaultSerde[T any]() (Serde[T], bool) {
	serde, err := defaultSerde[T]("value")
	return serde, err == nil
}
