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

// unit is one thing that the solver places: a partition's set of replicas, or its preferred leader.
type unit struct {
	topic int
	// initial lists the sites before the plan, and current those in the placement so far.
	initial, current []int32
	// allowed, if not nil, lists the only sites that the unit may take.
	allowed []int32
	// A pinned unit gives up only sites that are leaving, and takes none that is down.
	pinned bool
	// An urgent unit has a site that is leaving, and takes none that is down either.
	urgent bool
	// A displaced unit has to move anyway, so staying on initial saves nothing.
	displaced bool
}

// keepOrder puts current in the order of initial, with each new site in the place of one that was dropped.
func (u *unit) keepOrder() {
	gained := without(u.current, u.initial)
	u.current = mapEach(u.initial, func(s int32) int32 {
		if !slices.Contains(u.current, s) {
			s, gained = gained[0], gained[1:]
		}
		return s
	})
}

// cost ranks placements by the package's aims: major covers the first three, and minor the other two. The
// most even spread has the least sum of squares, so the nth replica in one place costs n.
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

// solve sets each unit's current sites so that the cost is least. It adds their counts to total.
func solve(sites []site, total []int32, topics int, units []unit, budget int) {
	pl := &placement{sites: sites, units: units, total: total, ofTopic: make([]int32, topics*len(sites))}
	for _, s := range sites {
		pl.racks = max(pl.racks, s.rack+1)
	}
	for i := range units {
		for _, s := range units[i].initial {
			pl.take(&units[i], s)
		}
	}
	// Single moves do nearly all the work cheaply. Those that gain most go first, because they often make a
	// smaller one needless. The search for chains of moves then makes the result optimal.
	for best := pl.sweep(cost{major: math.MinInt64}); best.less(cost{}); {
		if best.major < 0 {
			best = pl.sweep(cost{best.major / 2, math.MinInt64})
		} else {
			best = pl.sweep(cost{0, best.minor / 2})
		}
	}
	for search := newSearch(pl, budget); search.improve(); {
	}
}

func (pl *placement) take(u *unit, s int32) {
	u.current = append(u.current, s)
	pl.total[s]++
	pl.ofTopic[pl.share(u, s)]++
}

func (pl *placement) drop(u *unit, s int32) {
	i := slices.Index(u.current, s)
	u.current = slices.Delete(u.current, i, i+1)
	pl.total[s]--
	pl.ofTopic[pl.share(u, s)]--
}

// share returns the index in ofTopic.
func (pl *placement) share(u *unit, s int32) int { return u.topic*len(pl.sites) + int(s) }

func (pl *placement) mayDrop(u *unit, s int32) bool {
	return !u.pinned || pl.sites[s].leaving || !slices.Contains(u.initial, s)
}

func (pl *placement) mayTake(u *unit, s int32) bool {
	switch site := pl.sites[s]; {
	case slices.Contains(u.current, s):
		return false
	case u.allowed != nil:
		return slices.Contains(u.allowed, s)
	case site.leaving || site.down && (u.pinned || u.urgent):
		return slices.Contains(u.initial, s)
	}
	return true
}

// fixedCost is the part of the cost of having a site that depends on no count.
func (pl *placement) fixedCost(u *unit, s int32) (c cost) {
	if pl.sites[s].leaving {
		c.major = leavingWeight
	}
	if !u.displaced && !slices.Contains(u.initial, s) {
		c.minor = 1
	}
	return c
}

func (pl *placement) inRack(u *unit, rack int) (n int32) {
	for _, s := range u.current {
		if pl.sites[s].rack == rack {
			n++
		}
	}
	return n
}

// marginal is what it would cost a unit to take a site that it lacks.
func (pl *placement) marginal(u *unit, s int32) cost {
	return pl.fixedCost(u, s).plus(rackCost(pl.inRack(u, pl.sites[s].rack) + 1)).plus(topicCost(pl.ofTopic[pl.share(u, s)] + 1)).plus(totalCost(pl.total[s] + 1))
}

// sweep makes each unit's best single move, if the change in cost is below the threshold, which is at most
// zero. It returns the best change that it saw.
func (pl *placement) sweep(threshold cost) (bestSeen cost) {
	var held []int32
	for i := range pl.units {
		u := &pl.units[i]
		var best cost
		var from, to int32
		held = append(held[:0], u.current...)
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
		if best.less(threshold) {
			pl.drop(u, from)
			pl.take(u, to)
		}
		if best.less(bestSeen) {
			bestSeen = best
		}
	}
	return bestSeen
}
