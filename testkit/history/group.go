package history

import "slices"

// Group is a consumer group: its committed offsets, and who owns what.
type Group struct {
	guarantee
	h    *History
	name string

	commits map[*Partition][]*Commit
	owners  map[ownership]owner
	claims  []claim
}

type ownership struct {
	generation int32
	partition  *Partition
}

type owner struct {
	member string
	since  Moment
}

// claim is a partition that a member of an incremental group is reading.
type claim struct {
	owner
	partition *Partition
	// confirmed is when the member last sent a commit that was accepted.
	confirmed Moment
}

// Group declares a group. The settings are those of the offsets topic.
func (h *History) Group(name string, settings Settings) *Group {
	h.mu.Lock()
	defer h.mu.Unlock()
	g := &Group{h: h, name: name, commits: map[*Partition][]*Commit{}, owners: map[ownership]owner{}}
	h.addGuarantee(&g.guarantee, settings)
	return g
}

// Commit is one attempt to commit an offset. Each retry is another.
type Commit struct {
	group        *Group
	offset       int64
	began, ended Moment
	outcome      outcome
	// transactional says that the commit is part of a transaction.
	transactional bool
	// proven says that a fetch gave this offset, and no other commit explains it.
	proven bool
}

// Commit records a commit that is about to be sent. In a transaction it shares
// that transaction's outcome, and must not be acknowledged by itself.
func (g *Group) Commit(p *Partition, offset int64, in *Transaction) *Commit {
	g.h.mu.Lock()
	defer g.h.mu.Unlock()
	c := &Commit{group: g, offset: offset, began: g.h.tick(), outcome: unknown, transactional: in != nil}
	g.commits[p] = append(g.commits[p], c)
	if in != nil {
		in.commits = append(in.commits, c)
	}
	return c
}

// Acknowledge records that the commit succeeded.
func (c *Commit) Acknowledge() { c.end(succeeded) }

// Refuse records an error which says that the commit was not written.
func (c *Commit) Refuse() { c.end(failed) }

func (c *Commit) end(result outcome) {
	c.group.h.mu.Lock()
	defer c.group.h.mu.Unlock()
	c.setOutcome(result)
}

func (c *Commit) setOutcome(result outcome) { c.outcome, c.ended = result, c.group.h.tick() }

// Fetched records the offset, or -1, that the group's current coordinator returned for a request sent after
// the moment asked. It must come from a commit that no acknowledged commit had overwritten by then.
func (g *Group) Fetched(p *Partition, offset int64, asked Moment) {
	g.h.mu.Lock()
	defer g.h.mu.Unlock()
	if p.deleted {
		return
	}
	var latest *Commit
	for _, c := range slices.Backward(g.commits[p]) {
		if c.outcome == succeeded && c.ended < asked {
			latest = c
			break
		}
	}
	var sources []*Commit
	for _, c := range g.commits[p] {
		overwritten := c.outcome == succeeded && latest != nil && c.ended < latest.began
		if c.offset == offset && !overwritten && (c.outcome != failed || c.ended > asked) {
			sources = append(sources, c)
		}
	}
	switch {
	case len(sources) == 1:
		sources[0].proven = true
	case len(sources) > 1, latest == nil && offset == -1:
	case latest != nil:
		g.h.flag(g.excusesAt(latest.began), LostCommit, g.name, "offset %d of %s was committed, but a later fetch gave %d", latest.offset, p.name, offset)
	default:
		// A loss may take an abort marker and leave the offsets before it, which the producer's next commit then applies.
		revived := slices.ContainsFunc(g.commits[p], func(c *Commit) bool { return c.transactional && c.offset == offset && g.excusesAt(c.began) })
		g.h.flag(revived || g.excusesAt(asked), UncommittedRead, g.name, "a fetch gave offset %d of %s, which nobody committed", offset, p.name)
	}
}

// Assigned records what a member of a classic group was given in a generation.
func (g *Group) Assigned(member string, generation int32, partitions ...*Partition) {
	g.h.mu.Lock()
	defer g.h.mu.Unlock()
	for _, p := range partitions {
		key := ownership{generation, p}
		if first, taken := g.owners[key]; taken && first.member != member {
			g.h.flag(g.excusesAt(first.since), TwoOwners, g.name, "%s and %s both own %s in generation %d", first.member, member, p.name, generation)
		}
		g.owners[key] = owner{member, g.h.tick()}
	}
}

// Holds records all that a member of an incremental (KIP-848) group now reads.
// Call it on getting partitions, and before telling the broker of giving any up.
func (g *Group) Holds(member string, partitions ...*Partition) {
	g.h.mu.Lock()
	defer g.h.mu.Unlock()
	g.claims = slices.DeleteFunc(g.claims, func(c claim) bool {
		return c.member == member && !slices.Contains(partitions, c.partition)
	})
	for _, p := range partitions {
		if slices.ContainsFunc(g.claims, func(c claim) bool { return c.member == member && c.partition == p }) {
			continue
		}
		g.claims = append(g.claims, claim{owner: owner{member, g.h.tick()}, partition: p})
	}
}

// Confirmed records that the coordinator accepted a commit that the member sent after the moment asked. An
// evicted member may go on reading until it finds out, so two holders of a partition are an anomaly only when
// each is confirmed after the other began.
func (g *Group) Confirmed(member string, asked Moment) {
	g.h.mu.Lock()
	defer g.h.mu.Unlock()
	for i := range g.claims {
		if c := &g.claims[i]; c.member == member && c.since < asked {
			c.confirmed = asked
		}
	}
	for _, a := range g.claims {
		for _, b := range g.claims {
			if a.member == member && b.member != member && a.partition == b.partition && a.confirmed > b.since && b.confirmed > a.since {
				g.h.flag(g.excusesAt(min(a.since, b.since)), TwoOwners, g.name, "%s and %s both hold %s", a.member, b.member, a.partition.name)
			}
		}
	}
}
