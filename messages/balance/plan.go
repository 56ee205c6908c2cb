package balance

import "slices"

// Goal says how much a plan sets out to do.
type Goal uint8

const (
	// Even pursues every aim.
	Even Goal = iota
	// Drain only empties decommissioned brokers.
	Drain
)

// Reason is the strongest aim that a move serves.
type Reason string

// The reasons, most urgent first.
const (
	Rebuild      Reason = "rebuild"
	Decommission Reason = "decommission"
	Spread       Reason = "spread"
	// Lead copies nothing: it changes the preferred leader.
	Lead Reason = "leader"
)

// Move gives one partition another assignment of the same size.
type Move struct {
	Topic    string
	Index    int32
	From, To []int32
	Reason   Reason
	// position is the index of the partition in Cluster.Partitions.
	position int
}

// Plan is the moves that take a cluster to its best placement. It is immutable.
type Plan struct {
	// Moves has at most one for each partition, in the cluster's order.
	Moves   []Move
	cluster Cluster
	goal    Goal
}

// NewPlan plans for a cluster. With many thousands of partitions it can take seconds.
func NewPlan(c Cluster, goal Goal) *Plan { return newPlan(c, goal, Load{}, planBudget) }

// Load counts, by broker, the replicas and preferred leaders that a [Cluster] leaves out.
type Load struct {
	Replicas, Leaders map[int32]int
}

// Refine is [NewPlan] for the few topics that are being created, on top of the load of
// all others. It does little enough work for an actor.
func Refine(c Cluster, others Load) []Move { return newPlan(c, Even, others, refineBudget).Moves }

func newPlan(c Cluster, goal Goal, others Load, budget int) *Plan {
	p := &Plan{cluster: c, goal: goal}
	ids, sites := p.sites()
	base := func(counts map[int32]int) []int32 {
		return mapEach(ids, func(id int32) int32 { return int32(counts[id]) })
	}
	slot := make(map[int32]int32, len(ids))
	for i, id := range ids {
		slot[id] = int32(i)
	}

	replicas := make([]unit, len(c.Partitions))
	topics := 0
	for i, partition := range c.Partitions {
		if i == 0 || partition.Topic != c.Partitions[i-1].Topic {
			topics++
		}
		replicas[i] = unit{topic: topics - 1, initial: mapEach(partition.Replicas, func(id int32) int32 { return slot[id] }), pinned: partition.Pinned || goal == Drain}
		replicas[i].urgent = slices.ContainsFunc(replicas[i].initial, func(s int32) bool { return sites[s].leaving })
	}
	solve(sites, base(others.Replicas), topics, replicas, budget)

	leaders := make([]unit, len(replicas))
	for i := range replicas {
		u := &replicas[i]
		u.keepOrder()
		leaders[i] = unit{topic: u.topic, initial: u.current[:min(1, len(u.current))], allowed: u.current}
		switch {
		case u.pinned || slices.ContainsFunc(u.current, func(s int32) bool { return sites[s].leaving }):
			leaders[i].allowed = leaders[i].initial
		case len(u.current) > 0 && u.current[0] != u.initial[0]:
			leaders[i].displaced = true
		}
	}
	solve(make([]site, len(sites)), base(others.Leaders), topics, leaders, budget)

	for i, partition := range c.Partitions {
		order := slices.Concat(leaders[i].current, without(replicas[i].current, leaders[i].current))
		if to := mapEach(order, func(s int32) int32 { return ids[s] }); !slices.Equal(to, partition.Replicas) {
			p.Moves = append(p.Moves, Move{partition.Topic, partition.Index, partition.Replicas, to, p.reason(partition.Replicas, to), i})
		}
	}
	return p
}

// sites returns every broker that is listed or holds a replica.
func (p *Plan) sites() (ids []int32, sites []site) {
	for _, b := range p.cluster.Brokers {
		ids = append(ids, b.ID)
	}
	for _, partition := range p.cluster.Partitions {
		for _, id := range partition.Replicas {
			if !slices.Contains(ids, id) {
				ids = append(ids, id)
			}
		}
	}
	var racks []string
	for _, id := range ids {
		b := p.cluster.broker(id)
		if !slices.Contains(racks, b.Rack) {
			racks = append(racks, b.Rack)
		}
		sites = append(sites, site{rack: slices.Index(racks, b.Rack), down: b.Down, leaving: p.leaving(id)})
	}
	return ids, sites
}

func (p *Plan) leaving(id int32) bool {
	b := p.cluster.broker(id)
	return b.Decommissioned || b.Dead && p.goal == Even
}

func (p *Plan) reason(from, to []int32) Reason {
	reason := Lead
	for _, id := range without(from, to) {
		switch {
		case p.leaving(id) && p.cluster.broker(id).Dead:
			return Rebuild
		case p.leaving(id):
			reason = Decommission
		case reason == Lead:
			reason = Spread
		}
	}
	return reason
}

func mapEach(set []int32, f func(int32) int32) []int32 {
	translated := make([]int32, len(set))
	for i, item := range set {
		translated[i] = f(item)
	}
	return translated
}
