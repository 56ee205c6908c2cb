package balance

import (
	"math"
	"slices"
)

// site is a broker, as the solver sees it. Sites and racks are known by their indexes.
type site struct {
	rack          int
	down, leaving bool
}

// unit is a partition's claim on some sites: for its replicas, or for its leader.
type unit struct {
	topic int
	// had is the sites before the plan, and has those in the placement so far.
	had, has []int32
	// among, if not nil, is the only sites that the unit may take.
	among []int32
	// A pinned unit gives up only sites that are leaving, and takes none that is down.
	pinned bool
	// An urgent unit has a site that is leaving, and takes none that is down either.
	urgent bool
	// A homeless unit has to move anyway, so had is only where the search starts.
	homeless bool
}

// keepPlaces orders has like had, with each new site in the place of one that went.
func (u *unit) keepPlaces() {
	gained := without(u.has, u.had)
	u.has = translate(u.had, func(s int32) int32 {
		if !slices.Contains(u.has, s) {
			s, gained = gained[0], gained[1:]
		}
		return s
	})
}

// cost ranks placements by the package's aims: major has the first three, and minor
// the other two. An even spread is a least sum of squares, so the nth replica in one
// place costs n.
type cost struct{ major, minor int64 }

const (
	leavingWeight = 1 << 38
	rackWeight    = 1 << 24
	totalWeight   = 1 << 20
)

func (a cost) plus(b cost) cost  { return cost{a.major + b.major, a.minor + b.minor} }
func (a cost) minus(b cost) cost { return cost{a.major - b.major, a.minor - b.minor} }
func (a cost) less(b cost) bool  { return a.major < b.major || a.major == b.major && a.minor < b.minor }

func rackCost(n int32) cost  { return cost{major: int64(n) * rackWeight} }
func topicCost(n int32) cost { return cost{major: int64(n)} }
func totalCost(n int32) cost { return cost{minor: int64(n) * totalWeight} }

// placement is the units on the sites, with the counts that costs depend on.
type placement struct {
	sites []site
	racks int
	units []unit
	// total counts by site, and ofTopic by topic and then site.
	total, ofTopic []int32
}

// solve sets each unit's has, so that the cost is least. It adds to total.
func solve(sites []site, total []int32, topics int, units []unit, effort int) {
	pl := &placement{sites: sites, units: units, total: total, ofTopic: make([]int32, topics*len(sites))}
	for _, s := range sites {
		pl.racks = max(pl.racks, s.rack+1)
	}
	for i := range units {
		for _, s := range units[i].had {
			pl.take(&units[i], s)
		}
	}
	// Single moves do nearly all the work, and cheaply. Those that gain most go first,
	// since a slight one is often made needless by them. Chains make the result exact.
	for best := pl.sweep(cost{major: math.MinInt64}); best.less(cost{}); {
		if best.major < 0 {
			best = pl.sweep(cost{best.major / 2, math.MinInt64})
		} else {
			best = pl.sweep(cost{0, best.minor / 2})
		}
	}
	for search := newSearch(pl, effort); search.improve(); {
	}
}

func (pl *placement) take(u *unit, s int32) {
	u.has = append(u.has, s)
	pl.total[s]++
	pl.ofTopic[pl.share(u, s)]++
}

func (pl *placement) drop(u *unit, s int32) {
	i := slices.Index(u.has, s)
	u.has = slices.Delete(u.has, i, i+1)
	pl.total[s]--
	pl.ofTopic[pl.share(u, s)]--
}

// share gives the index in ofTopic.
func (pl *placement) share(u *unit, s int32) int { return u.topic*len(pl.sites) + int(s) }

func (pl *placement) mayDrop(u *unit, s int32) bool {
	return !u.pinned || pl.sites[s].leaving || !slices.Contains(u.had, s)
}

func (pl *placement) mayTake(u *unit, s int32) bool {
	switch site := pl.sites[s]; {
	case slices.Contains(u.has, s):
		return false
	case u.among != nil:
		return slices.Contains(u.among, s)
	case site.leaving || site.down && (u.pinned || u.urgent):
		return slices.Contains(u.had, s)
	}
	return true
}

// price is the part of the cost of having a site that depends on no count.
func (pl *placement) price(u *unit, s int32) (c cost) {
	if pl.sites[s].leaving {
		c.major = leavingWeight
	}
	if !u.homeless && !slices.Contains(u.had, s) {
		c.minor = 1
	}
	return c
}

func (pl *placement) inRack(u *unit, rack int) (n int32) {
	for _, s := range u.has {
		if pl.sites[s].rack == rack {
			n++
		}
	}
	return n
}

// marginal is what it would cost a unit to take a site that it lacks.
func (pl *placement) marginal(u *unit, s int32) cost {
	return pl.price(u, s).plus(rackCost(pl.inRack(u, pl.sites[s].rack) + 1)).plus(topicCost(pl.ofTopic[pl.share(u, s)] + 1)).plus(totalCost(pl.total[s] + 1))
}

// sweep makes each unit's best single move, if that changes the cost by less than a
// bar, which is at most zero. It gives the best change that it saw.
func (pl *placement) sweep(bar cost) (record cost) {
	var held []int32
	for i := range pl.units {
		u := &pl.units[i]
		var best cost
		var from, to int32
		held = append(held[:0], u.has...)
		for _, a := range held {
			if !pl.mayDrop(u, a) {
				continue
			}
			pl.drop(u, a)
			saved := pl.marginal(u, a)
			for b := range int32(len(pl.sites)) {
				if !pl.mayTake(u, b) {
					continue
				}
				if change := pl.marginal(u, b).minus(saved); change.less(best) {
					best, from, to = change, a, b
				}
			}
			pl.take(u, a)
		}
		if best.less(bar) {
			pl.drop(u, from)
			pl.take(u, to)
		}
		if best.less(record) {
			record = best
		}
	}
	return record
}
