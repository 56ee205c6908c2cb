package messages

import "slices"

// Copied tells a copier, the fetcher for replicas that moves are adding, to count
// bytes against the throttle before it fetches again.
type Copied struct {
	Bytes int64
}

// Throttles reports whether a replica catches up at the throttle's rate: a move is
// adding it, it is not in sync, and the partition takes writes without it.
func (p *Partition) Throttles(node NodeID) bool {
	return slices.Contains(p.Adding, node) && !slices.Contains(p.ISR, node) && len(p.ISR) >= int(p.MinISR)
}
