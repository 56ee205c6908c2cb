package balance

// These bound the number of edges that one search examines: some seconds' worth for a plan, and some
// milliseconds' worth for a refinement. A search that runs out still leaves a placement that no single move
// improves.
const (
	planBudget   = 1 << 28
	refineBudget = 1 << 21
)

// search finds chains of moves that lower the cost where no single move does.
//
// A placement is a flow with convex costs:
//
//	unit ──► unit's rack ──► topic's share of a site ──► site ──► sink
//
// It is the cheapest exactly if its residual graph has no negative cycle. The search
// is Bellman and Ford's, on edges that are worked out as they are needed.
type search struct {
	*placement
	// Nodes are numbered in this order: the sink, sites, shares, units, units' racks.
	firstShare, firstUnit, firstRack int
	distance                         []cost
	parent, walk                     []int32
	relaxed                          bool
	// budget is the number of edges that the search may still examine.
	budget int
}

const (
	sink      = 0
	firstSite = 1
	noParent  = -1
)

func newSearch(pl *placement, budget int) *search {
	s := &search{placement: pl, budget: budget, firstShare: firstSite + len(pl.sites)}
	s.firstUnit = s.firstShare + len(pl.ofTopic)
	s.firstRack = s.firstUnit + len(pl.units)
	nodes := s.firstRack + len(pl.units)*pl.racks
	s.distance, s.parent, s.walk = make([]cost, nodes), make([]int32, nodes), make([]int32, nodes)
	return s
}

// improve carries out some negative cycles, and reports whether there were any.
func (s *search) improve() bool {
	// Any distances will do to start from, and the last ones are nearly right.
	for i := range s.parent {
		s.parent[i] = noParent
	}
	for s.budget > 0 {
		s.budget -= len(s.parent) + len(s.units)*len(s.sites)
		s.relaxed = false
		s.relaxUnits()
		s.relaxSites()
		if !s.relaxed {
			return false
		}
		if s.cancelCycles() {
			return true
		}
	}
	return false
}

func (s *search) relax(from, to int, c cost) {
	if d := s.distance[from].plus(c); d.less(s.distance[to]) {
		s.distance[to], s.parent[to], s.relaxed = d, int32(from), true
	}
}

func (s *search) relaxUnits() {
	for i := range s.units {
		u, node, racks := &s.units[i], s.firstUnit+i, s.firstRack+i*s.racks
		for _, held := range u.current {
			if rack := s.sites[held].rack; s.mayDrop(u, held) {
				s.relax(s.firstShare+s.share(u, held), racks+rack, cost{}.minus(s.fixedCost(u, held)))
				s.relax(racks+rack, node, rackCost(-s.inRack(u, rack)))
			}
		}
		for free := range int32(len(s.sites)) {
			if rack := s.sites[free].rack; s.mayTake(u, free) {
				s.relax(node, racks+rack, rackCost(s.inRack(u, rack)+1))
				s.relax(racks+rack, s.firstShare+s.share(u, free), s.fixedCost(u, free))
			}
		}
	}
}

func (s *search) relaxSites() {
	for share, n := range s.ofTopic {
		s.relax(s.firstShare+share, firstSite+share%len(s.sites), topicCost(n+1))
	}
	for site, n := range s.total {
		s.relax(firstSite+site, sink, totalCost(n+1))
	}
	for site, n := range s.total {
		if n > 0 {
			s.relax(sink, firstSite+site, totalCost(-n))
		}
	}
	for share, n := range s.ofTopic {
		if n > 0 {
			s.relax(firstSite+share%len(s.sites), s.firstShare+share, topicCost(-n))
		}
	}
}

// cancelCycles carries out each cycle among the parents. Such cycles are negative, and
// share no node, so that none changes what another costs.
func (s *search) cancelCycles() (found bool) {
	clear(s.walk)
	// Every cycle passes through a share.
	for start := int32(s.firstShare); start < int32(s.firstUnit); start++ {
		node := start
		for node != noParent && s.walk[node] == 0 {
			s.walk[node], node = start, s.parent[node]
		}
		if node == noParent || s.walk[node] != start {
			continue
		}
		found = true
		s.sendFlow(int(s.parent[node]), int(node))
		for to := s.parent[node]; to != node; to = s.parent[to] {
			s.sendFlow(int(s.parent[to]), int(to))
		}
	}
	return found
}

// sendFlow sends flow along an edge. Only those between a share and a unit's rack change
// the placement: the flow on the others follows from it.
func (s *search) sendFlow(from, to int) {
	share, rack := min(from, to), max(from, to)
	if rack < s.firstRack || share >= s.firstUnit {
		return
	}
	u, site := &s.units[(rack-s.firstRack)/s.racks], int32((share-s.firstShare)%len(s.sites))
	if from == share {
		s.drop(u, site)
	} else {
		s.take(u, site)
	}
}
