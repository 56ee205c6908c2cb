// Package policy makes the controller's decisions: who is registered, where
// replicas live, who is in sync and who leads. It does no I/O and reads no clock,
// and the same calls on the same image always give the same delta.
//
// A [Draft] starts from an image, takes any number of decisions, and yields one delta. Every
// change to a partition goes through one function, update, which maintains these invariants:
//
//   - A replica in the ISR or the eligible set holds every committed record.
//   - No fenced broker is in an ISR, and an ISR that is not empty has a leader.
//
// If no such replica can lead, [Draft.Recover] compares the replicas' logs. An election that
// may lose records is logged as a warning. A replica that is known to have lost data is
// elected only in these cases:
//
//   - Its log reaches the recorded end of a log that held every committed record.
//   - Every registered replica has answered, its log is the best, and a last known candidate remains.
//   - An operator forces the election.
//
// This package is the broker's own and may change in any release.
package policy

import (
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/settings"
)

// Policy is the state that one controller keeps between drafts. None of it is stored, so the next controller
// builds it again. A policy and its drafts belong to one goroutine.
type Policy struct {
	static *settings.Broker
	random func() uint64

	// totals and names describe the topics of counted. names has each topic's name under its collision key.
	counted *metadata.Image
	totals  load
	names   map[string]string

	// outages has the partitions that have no leader in scanned, and offline lists them in order of name.
	scanned *metadata.Image
	offline []*outage
	outages map[messages.PartitionID]*outage

	fencings map[messages.NodeID]fencing
}

// New returns the policy for one term as controller.
func New(static *settings.Broker, random func() uint64) *Policy {
	return &Policy{
		static: static, random: random, fencings: map[messages.NodeID]fencing{},
		counted: metadata.EmptyImage(), totals: newLoad(), names: map[string]string{},
		scanned: metadata.EmptyImage(), outages: map[messages.PartitionID]*outage{},
	}
}

// Draft begins the delta that will follow base. Any earlier draft must not be used again.
func (p *Policy) Draft(base *metadata.Image) *Draft {
	p.count(base)
	return &Draft{
		Image:      *base,
		Settings:   p.static.WithDynamic(base.Configs[messages.NoNode], nil),
		policy:     p,
		base:       base,
		totals:     p.totals.clone(),
		created:    map[string]string{},
		resolved:   map[messages.UUID]*settings.Topic{},
		candidates: map[messages.PartitionID]candidates{},
	}
}
