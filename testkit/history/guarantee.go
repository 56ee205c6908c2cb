package history

import "math"

// Settings is the part of a topic's configuration that decides what it promises.
type Settings struct {
	// MinISR is min.insync.replicas, capped at the replication factor. What is
	// committed lies on that many brokers, so it survives a [Loss] on one fewer.
	MinISR int
	// FlushEveryWrite is flush.messages=1, with which a power cut loses nothing.
	FlushEveryWrite bool
	// UncleanElection is unclean.leader.election.enable, which gives up durability.
	UncleanElection bool
	// Compacted lets a record go once a later one has its key.
	Compacted bool
	// Retention lets the log start move by itself.
	Retention bool
}

// Loss is a fault that can take committed records from one broker. All other
// faults, in any number, must cost no record.
type Loss uint8

const (
	// PowerLoss drops what was not synced. A failed fsync counts as one.
	PowerLoss Loss = iota + 1
	// DiskLoss can drop anything: a wiped disk, a shortened log, a flipped bit.
	DiskLoss
)

// guarantee tracks whether the faults have stayed within what the settings can survive. When they have not,
// anomalies in operations that began before the brokers recovered are excused. Later operations are checked
// again.
type guarantee struct {
	Settings
	firstValue  Value
	firstMoment Moment
}

func (h *History) addGuarantee(p *guarantee, settings Settings) {
	p.Settings = settings
	h.guarantees = append(h.guarantees, p)
	h.updateGuarantee(p)
}

func (h *History) updateGuarantee(p *guarantee) {
	lossy := 0
	for _, loss := range h.losses {
		if loss == DiskLoss || !p.FlushEveryWrite {
			lossy++
		}
	}
	switch {
	case p.UncleanElection || lossy >= max(p.MinISR, 1):
		p.firstValue, p.firstMoment = math.MaxUint32, math.MaxInt64
	case p.firstMoment == math.MaxInt64 && lossy == 0:
		p.firstValue, p.firstMoment = Value(len(h.writes)), h.tick()
	}
}

func (p *guarantee) excuses(v Value) bool     { return v < p.firstValue }
func (p *guarantee) excusesAt(at Moment) bool { return at < p.firstMoment }

// Lose records that a broker is about to suffer a loss. It counts against every guarantee until
// [History.Recovered].
func (h *History) Lose(node int32, loss Loss) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.losses[node] = max(h.losses[node], loss)
	for _, p := range h.guarantees {
		h.updateGuarantee(p)
	}
}

// Recovered says that all of a broker's replicas are whole and in sync again.
func (h *History) Recovered(node int32) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.losses, node)
	for _, p := range h.guarantees {
		h.updateGuarantee(p)
	}
}
