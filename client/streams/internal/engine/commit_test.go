package engine

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/client/internal/share"
)

func TestOnlyRefusalsExhaustTheRollbacks(t *testing.T) {
	down := func(context.Context, string, string) (net.Conn, error) { return nil, errors.New("no broker is up") }
	c, err := client.New(client.Config{Brokers: []string{"broker:9092"}, Dial: down, RetryBackoff: time.Millisecond, MaxRetryBackoff: time.Millisecond})
	if err != nil {
		t.Fatal(err)
	}
	defer func() {
		if err := c.Close(t.Context()); err != nil {
			t.Error(err)
		}
	}()
	missing := errors.Join(context.DeadlineExceeded, kerr.UnknownTopicOrPartition)
	for cause, wantEnd := range map[error]bool{missing: true, client.ErrDeliveryTimeout: false, context.DeadlineExceeded: false, client.ErrFenced: true} {
		r := &runner{Env: &Env{Logger: slog.New(slog.DiscardHandler)}, app: new(App), writer: new(writer)}
		r.cluster, _ = share.Inside(c)
		var end error
		for i := 0; i < 2*maxRollbacks && end == nil; i++ {
			end = r.recover(t.Context(), asWriteError(cause))
		}
		if errors.Is(end, cause) != wantEnd {
			t.Errorf("after %q again and again, got %v", cause, end)
		}
	}
}
