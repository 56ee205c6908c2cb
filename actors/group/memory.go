package group

import (
	"maps"
	"sync/atomic"
)

// Memory counts the bytes that the coordinators of one broker keep. Members and offsets
// have a limit each, so that too much of one never stops the other. Loaded state is counted
// and never refused. The zero value is ready to use.
type Memory struct {
	members, offsets atomic.Int64
}

// Used gives the bytes that count towards broker.max.member.bytes and broker.max.offset.bytes.
func (m *Memory) Used() (members, offsets int64) { return m.members.Load(), m.offsets.Load() }

// usage is one group's or one coordinator's part of a [Memory].
type usage struct {
	members, offsets int
}

func (u usage) plus(v usage) usage  { return usage{u.members + v.members, u.offsets + v.offsets} }
func (u usage) minus(v usage) usage { return usage{u.members - v.members, u.offsets - v.offsets} }

// account brings the broker's count up to date with a group.
func (c *coordinator) account(g *group) {
	now := g.size().plus(g.reserved)
	if now == g.counted {
		return
	}
	c.count(now.minus(g.counted))
	g.counted = now

	total := now.members + now.offsets
	g.peak = max(g.peak, total)
	if g.peak > largeBytes && total < g.peak/4 {
		g.peak = total
		g.shrink()
	}
}

func (c *coordinator) count(change usage) {
	c.counted = c.counted.plus(change)
	c.config.Memory.members.Add(int64(change.members))
	c.config.Memory.offsets.Add(int64(change.offsets))
}

// Close implements [journal.Machine].
func (c *coordinator) Close() { c.count(usage{}.minus(c.counted)) }

// shrink makes the group's maps anew, since a map keeps the memory of deleted entries.
func (g *group) shrink() {
	g.offsets, g.pending = refit(g.offsets), refit(g.pending)
	cg := &g.classic
	cg.members, cg.byInstance, cg.support, cg.invited = refit(cg.members), refit(cg.byInstance), refit(cg.support), refit(cg.invited)
	if cg := g.consumer; cg != nil {
		cg.members, cg.byInstance, cg.targets, cg.holders = refit(cg.members), refit(cg.byInstance), refit(cg.targets), refit(cg.holders)
		cg.support = refit(cg.support)
	}
}

func refit[K comparable, V any](m map[K]V) map[K]V {
	if m == nil {
		return nil
	}
	return maps.Collect(maps.All(m))
}
