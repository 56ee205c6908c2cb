package policy

import (
	"cmp"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/balance"
	"github.com/troupe-mq/troupe/messages/metadata"
)

// placer assigns the replicas of one topic. Its aims, in order of priority, are to spread each partition
// over as many racks as possible, to use active brokers, to spread the topic evenly, and to spread the whole
// cluster evenly. It never uses a decommissioned broker, and uses a dead one only if it must.
type placer struct {
	d              *Draft
	topic, cluster load
	// follows counts how often one broker follows another, and nextInLine how often it is the first
	// follower. Evening these out spreads a failed broker's leaderships over all the others.
	follows, nextInLine map[pair]int
}

type pair struct{ leader, follower messages.NodeID }

func (d *Draft) placer(existing []*metadata.Partition) *placer {
	pl := &placer{d: d, topic: newLoad(), cluster: d.totals.clone(), follows: map[pair]int{}, nextInLine: map[pair]int{}}
	for _, p := range existing {
		pl.topic.add(p.Target(), 1)
	}
	return pl
}

func (pl *placer) count(assignment nodes, n int) {
	pl.topic.add(assignment, n)
	pl.cluster.add(assignment, n)
	for _, node := range assignment[1:] {
		pl.follows[pair{assignment[0], node}] += n
	}
}

// place returns assignments for count more partitions.
// There must be factor commissioned brokers, one of them active.
func (pl *placer) place(count, factor int) []nodes {
	assignments, accepting := make([]nodes, count), pl.d.acceptingBrokers()
	for i := range assignments {
		assignments[i] = nodes{pl.leader(accepting)}
		pl.count(assignments[i], 1)
	}
	// Followers come after all leaders, so that they can even out what the leaders left.
	for i := range assignments {
		for len(assignments[i]) < factor {
			pl.extend(&assignments[i], pl.follower(assignments[i], true))
		}
	}
	for improved := true; improved; {
		improved = false
		for i := range assignments {
			improved = pl.improve(&assignments[i]) || improved
		}
	}
	for _, a := range assignments {
		if followers := a[1:]; len(followers) > 0 {
			slices.SortStableFunc(followers, func(x, y messages.NodeID) int {
				return cmp.Compare(pl.nextInLine[pair{a[0], x}], pl.nextInLine[pair{a[0], y}])
			})
			pl.nextInLine[pair{a[0], a[1]}]++
		}
	}
	return assignments
}

func (pl *placer) extend(assignment *nodes, node messages.NodeID) {
	pl.replace(assignment, with(*assignment, node))
}

func (pl *placer) replace(assignment *nodes, next nodes) {
	pl.count(*assignment, -1)
	*assignment = next
	pl.count(next, 1)
}

// improve moves one follower to an equally suitable broker that has at least two fewer of the topic's
// replicas. Each move makes the spread more even, so repeated calls come to an end.
func (pl *placer) improve(assignment *nodes) bool {
	for _, node := range (*assignment)[1:] {
		others := without(*assignment, node)
		better := pl.follower(others, false)
		if pl.topic.replicas[better] < pl.topic.replicas[node]-1 {
			pl.replace(assignment, with(others, better))
			return true
		}
	}
	return false
}

func (pl *placer) leader(candidates nodes) messages.NodeID {
	return slices.MinFunc(candidates, func(a, b messages.NodeID) int {
		return cmp.Or(
			pl.d.byDisk(a, b),
			cmp.Compare(pl.topic.preferred[a], pl.topic.preferred[b]),
			cmp.Compare(pl.cluster.preferred[a], pl.cluster.preferred[b]),
			cmp.Compare(pl.cluster.replicas[a], pl.cluster.replicas[b]))
	})
}

// follower returns the best broker to add to an assignment. With varyPairs, a broker that seldom follows
// this leader is preferred to one that has fewer replicas.
func (pl *placer) follower(assignment nodes, varyPairs bool) messages.NodeID {
	racks := map[string]int{}
	for _, node := range assignment {
		if b := pl.d.Broker(node); b != nil {
			racks[b.Rack]++
		}
	}
	best, bestRank := messages.NoNode, [6]int{}
	for i, b := range pl.d.Brokers {
		if slices.Contains(assignment, b.ID) || pl.d.decommissioned(b.ID) {
			continue
		}
		// Ties are broken round-robin, from a start that moves with each of the leader's partitions.
		// Otherwise the same brokers would always be paired.
		tiebreak := (i + pl.cluster.replicas[assignment[0]]) % len(pl.d.Brokers)
		rank := [6]int{racks[b.Rack], 1, 0, pl.topic.replicas[b.ID], pl.cluster.replicas[b.ID], tiebreak}
		if b.Active() && b.DiskState == metadata.DiskSound {
			rank[1] = 0
		}
		if b.Dead {
			rank[0] = len(assignment) + 1
		}
		if varyPairs {
			rank[2] = pl.follows[pair{assignment[0], b.ID}]
		}
		if best == messages.NoNode || slices.Compare(rank[:], bestRank[:]) < 0 {
			best, bestRank = b.ID, rank
		}
	}
	return best
}

func (d *Draft) acceptingBrokers() nodes { return filter(d.registered(), d.acceptsReplicas) }

// maxDefaultReplication is how far topics with the default replication factor grow.
const maxDefaultReplication = 3

// DefaultReplication returns the replication factor of a topic that leaves it to the cluster.
func (d *Draft) DefaultReplication() int { return min(d.commissioned(), maxDefaultReplication) }

// growTopics gives topics with the default replication factor the replicas that
// they lack, and the new replicas their share of the preferred leaderships.
func (d *Draft) growTopics() {
	factor := d.DefaultReplication()
	lacksReplicas := func(p *metadata.Partition) bool { return len(p.Replicas)-len(p.Removing) < factor }
	for t := range d.Topics.All() {
		if !t.DefaultReplication || !slices.ContainsFunc(t.Partitions, lacksReplicas) {
			continue
		}
		pl := d.placer(t.Partitions)
		for index, p := range partitions(t) {
			if !lacksReplicas(p) {
				continue
			}
			assignment := p.Target()
			for len(assignment) < factor {
				node := pl.follower(assignment, true)
				if led := pl.topic.preferred[assignment[0]]; led > len(t.Partitions)/factor && led > pl.topic.preferred[node]+1 {
					pl.replace(&assignment, with(nodes{node}, assignment...))
				} else {
					pl.extend(&assignment, node)
				}
			}
			d.update(messages.PartitionID{Topic: t.ID, Index: index}, func(r *partitionEdit) { r.reassign(assignment) })
		}
	}
}

// Place returns the assignments for count more partitions of a topic that has the existing ones.
func (d *Draft) Place(existing []*metadata.Partition, count, factor int) ([]nodes, *Refusal) {
	switch {
	case factor > d.commissioned():
		return nil, Refuse(kerr.InvalidReplicationFactor, "A replication factor of %d needs as many brokers, but the cluster has %d.", factor, d.commissioned())
	case len(d.acceptingBrokers()) == 0:
		return nil, Refuse(kerr.InvalidReplicationFactor, "Every broker is fenced, stopping or decommissioned.")
	}
	return d.refine(existing, d.placer(existing).place(count, factor)), nil
}

// refine adjusts the assignments of new partitions to what the balancer would choose. Otherwise the balancer
// might correct the imbalance by copying an old and large partition.
func (d *Draft) refine(existing []*metadata.Partition, assignments []nodes) []nodes {
	var c balance.Cluster
	for _, b := range d.Brokers {
		switch {
		case b.Dead || d.decommissioned(b.ID):
		case !b.Active() || b.DiskState != metadata.DiskSound:
			return assignments // The balancer would count on this broker, which cannot lead yet.
		default:
			c.Brokers = append(c.Brokers, balance.Broker{ID: b.ID, Rack: b.Rack})
		}
	}
	others := d.totals.clone()
	for _, p := range existing {
		others.add(p.Target(), -1)
		c.Partitions = append(c.Partitions, balance.Partition{Index: -1, Replicas: p.Target(), Pinned: true})
	}
	for i, replicas := range assignments {
		c.Partitions = append(c.Partitions, balance.Partition{Index: int32(i), Replicas: replicas})
	}
	for _, m := range balance.Refine(c, balance.Load{Replicas: others.replicas, Leaders: others.preferred}) {
		if m.Index >= 0 {
			assignments[m.Index] = m.To
		}
	}
	return assignments
}
