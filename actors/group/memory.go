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

// updateMemory updates the broker's count of memory with a group's present size.
func (c *coordinator) updateMemory(g *group) {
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

// shrink copies the group's maps, since a map keeps the memory of deleted entries.
func (g *group) shrink() {
	g.offsets, g.pending = cloneTight(g.offsets), cloneTight(g.pending)
	cg := &g.classic
	cg.members, cg.byInstance, cg.support, cg.pendingMembers = cloneTight(cg.members), cloneTight(cg.byInstance), cloneTight(cg.support), cloneTight(cg.pendingMembers)
	if cg := g.consumer; cg != nil {
		cg.members, cg.byInstance, cg.targets, cg.owners = cloneTight(cg.members), cloneTight(cg.byInstance), cloneTight(cg.targets), cloneTight(cg.owners)
		cg.support = cloneTight(cg.support)
	}
}

func cloneTight[K comparable, V any](m map[K]V) map[K]V {
	if m == nil {
		return nil
	}
	return maps.Collect(maps.All(m))
}
