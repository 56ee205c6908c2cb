// Package txn is the transaction coordinator. For the transactional IDs that hash to
// one partition of __transaction_state, it says which producer holds each, records
// the partitions that a transaction writes to, decides its outcome, and sees that
// each of them gets a marker.
//
//	          add              end                   markers written
//	Empty ──────────▶ Ongoing ─────▶ PrepareCommit ─────────────────▶ CompleteCommit
//	                   ▲   │  end, timeout, new producer                    │
//	                   │   └───────▶ PrepareAbort ──────────────────▶ CompleteAbort
//	                   └─────────────────────────── add ────────────────────┘
//
// Each arrow is one record, and nothing follows from it until it has committed. So a
// new coordinator knows every decision that anyone has heard of, and finishes it.
//
// Both of Kafka's protocols are served. In the older, a producer adds partitions
// itself and keeps its epoch. In version 2 (KIP-890) the leaders add them, and each
// end raises the epoch, which fences whatever arrives late.
//
// This package is the broker's own and may change in any release.
package txn

import (
	"math"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/journal"
	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/coordination"
	"github.com/troupe-mq/troupe/messages/peer"
)

// Config is what a transaction coordinator is made of. Its functions do not block, and
// reply exactly once, on any goroutine.
type Config struct {
	// The leader epoch of the Placement is also the coordinator epoch that markers carry.
	coordination.Placement
	// NewProducerID allocates an ID that has never been used.
	NewProducerID func(reply func(id int64, ok bool))
	// WriteMarkers is [Router.WriteMarkers].
	WriteMarkers func(leader messages.NodeID, request *peer.WriteMarkers, reply func([]messages.Code))
}

// New makes a coordinator, which takes [*coordination.Call]. While it knows of no
// transactional ID it holds no timer.
func New(config Config) stage.Actor {
	return journal.New(journal.Config{
		Placement: config.Placement,
		New: func(env journal.Env) journal.Machine {
			return &coordinator{config: config, env: env, transactions: map[string]*transaction{}}
		},
		// A record's size is checked as partitions are added. The one that ends the
		// transaction is a little larger, and must not be refused.
		Limits:  func() journal.Limits { return journal.Limits{CommitTimeout: commitTimeout, MaxBatchBytes: math.MaxInt} },
		Loading: func(kmsg.Request) messages.Code { return kerr.CoordinatorLoadInProgress.Code },
	})
}
