package balance

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

// drawCluster gives any placement at all. Unless plain, it has racks, pins and brokers that leave.
func drawCluster(t *rapid.T, plain bool, brokers, partitions int) Cluster {
	c := Cluster{MaxMoves: rapid.IntRange(1, 6).Draw(t, "max moves")}
	var ids []int32
	racks := rapid.IntRange(1, 3).Draw(t, "racks")
	for id := range int32(rapid.IntRange(1, brokers).Draw(t, "brokers")) {
		b := Broker{ID: id * 2}
		if !plain {
			b.Rack = fmt.Sprint(rapid.IntRange(1, racks).Draw(t, "rack"))
			state := rapid.IntRange(0, 9).Draw(t, "state")
			b.Decommissioned, b.Dead, b.Down = state == 8, state == 9, state == 9
		}
		c.Brokers, ids = append(c.Brokers, b), append(ids, b.ID)
	}
	factor := rapid.IntRange(1, min(len(ids), 4))
	common := factor.Draw(t, "factor")
	for topic := range rapid.IntRange(1, partitions).Draw(t, "topics") {
		replicas := common
		if !plain {
			replicas = factor.Draw(t, "factor")
		}
		old := ids[:rapid.IntRange(replicas, len(ids)).Draw(t, "brokers then")]
		for index := range int32(rapid.IntRange(1, partitions).Draw(t, "partitions")) {
			p := Partition{Topic: fmt.Sprint("t", topic), Index: index, Replicas: rapid.Permutation(old).Draw(t, "replicas")[:replicas]}
			p.ISR, p.Pinned = p.Replicas, !plain && rapid.IntRange(0, 9).Draw(t, "pin") == 9
			c.Partitions = append(c.Partitions, p)
		}
	}
	return c
}

// after gives the cluster once the moves have ended.
func after(c Cluster, moves []Move) Cluster {
	c.Partitions = slices.Clone(c.Partitions)
	for _, m := range moves {
		p := &c.Partitions[m.position]
		p.Replicas, p.ISR, p.Adding, p.Removing = m.To, m.To, nil, nil
	}
	return c
}

func copies(moves []Move) (n int) {
	for _, m := range moves {
		n += len(without(m.To, m.From))
	}
	return n
}

// counts gives, for each topic and for "" as all of them, each broker's replicas among the first places.
func counts(c Cluster, places int) map[string]map[int32]int {
	all := map[string]map[int32]int{}
	for _, p := range c.Partitions {
		for _, topic := range []string{"", p.Topic} {
			if all[topic] == nil {
				all[topic] = map[int32]int{}
				for _, b := range c.Brokers {
					all[topic][b.ID] = 0
				}
			}
			for _, id := range p.Replicas[:min(places, len(p.Replicas))] {
				all[topic][id]++
			}
		}
	}
	return all
}

func TestReplicasAndLeadersEndWithinOneOfEven(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c := drawCluster(t, true, 8, 12)
		end := after(c, NewPlan(c, Even).Moves)
		for _, places := range []int{1, 4} {
			for topic, shares := range counts(end, places) {
				if n := slices.Collect(maps.Values(shares)); slices.Max(n)-slices.Min(n) > 1 {
					t.Fatalf("in the first %d places of topic %q the brokers have %v", places, topic, shares)
				}
			}
		}
	})
}

func TestPlansKeepTheRules(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c := drawCluster(t, false, 8, 8)
		plan := NewPlan(c, Even)
		if again := NewPlan(c, Even); !reflect.DeepEqual(plan.Moves, again.Moves) {
			t.Fatalf("one cluster gave %v, and then %v", plan.Moves, again.Moves)
		}
		staying := slices.DeleteFunc(slices.Clone(c.Brokers), func(b Broker) bool { return plan.leaving(b.ID) })
		racks := map[string]bool{}
		for _, b := range staying {
			racks[b.Rack] = true
		}
		for i, p := range after(c, plan.Moves).Partitions {
			was := c.Partitions[i].Replicas
			kept, used := slices.DeleteFunc(slices.Clone(p.Replicas), plan.leaving), map[string]bool{}
			for _, id := range p.Replicas {
				used[c.broker(id).Rack] = true
			}
			switch {
			case len(slices.Compact(slices.Sorted(slices.Values(p.Replicas)))) != len(was) || len(p.Replicas) != len(was):
				t.Fatalf("%v became %v", was, p.Replicas)
			case len(kept) != min(len(was), len(staying)):
				t.Fatalf("%v became %v, though brokers %v stay", was, p.Replicas, staying)
			case !p.Pinned && len(kept) == len(was) && len(used) != min(len(was), len(racks)):
				t.Fatalf("%v is in %d of %d racks", p.Replicas, len(used), len(racks))
			}
			for place, id := range was {
				if p.Pinned && !plan.leaving(id) && p.Replicas[place] != id {
					t.Fatalf("the pinned %v became %v", was, p.Replicas)
				}
			}
		}
		for _, m := range NewPlan(c, Drain).Moves {
			if slices.ContainsFunc(without(m.From, m.To), func(id int32) bool { return !c.broker(id).Decommissioned }) || m.Reason == Lead || c.anyDown(without(m.To, m.From)) {
				t.Fatalf("draining makes the move %+v", m)
			}
		}
	})
}

// A new plan is made after every few moves, as if each round had another controller.
func TestNoCopyIsUndoneOrAdded(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c := drawCluster(t, rapid.Bool().Draw(t, "plain"), 7, 6)
		first := NewPlan(c, Even)
		var made []Move
		for plan := first; len(plan.Moves) > 0; plan = NewPlan(c, Even) {
			if len(made) > 10*len(c.Partitions) {
				t.Fatalf("the moves do not end: %v", made)
			}
			some := rapid.Permutation(plan.Moves).Draw(t, "order")[:min(len(plan.Moves), c.MaxMoves)]
			for _, m := range plan.Moves {
				for _, old := range made {
					undoes := len(without(without(m.To, m.From), without(old.From, old.To))) < copies([]Move{m}) ||
						len(without(without(m.From, m.To), without(old.To, old.From))) < copies([]Move{m})
					if old.position == m.position && undoes {
						t.Fatalf("%+v undoes %+v", m, old)
					}
				}
			}
			c, made = after(c, some), append(made, some...)
			if copies(plan.Moves) == 0 && len(NewPlan(c, Even).Moves) != len(plan.Moves)-len(some) {
				t.Fatalf("after %v of %v, the leaders' plan is %v", some, plan.Moves, NewPlan(c, Even).Moves)
			}
		}
		if copies(made) != copies(first.Moves) {
			t.Fatalf("%d copies were planned, and %d made", copies(first.Moves), copies(made))
		}
	})
}

// Every placement of a small cluster is tried, and judged by the aims as the package states them.
func TestNoPlacementBeatsThePlan(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c := drawCluster(t, false, 4, 2)
		for i := range c.Partitions {
			c.Partitions[i].Pinned = false
		}
		plan := NewPlan(c, Even)
		score := func(end Cluster) []int {
			s := make([]int, 5)
			for i, p := range end.Partitions {
				for _, id := range p.Replicas {
					if plan.leaving(id) {
						s[0]++
					}
					for _, other := range p.Replicas {
						if c.broker(id).Rack == c.broker(other).Rack {
							s[1]++
						}
					}
				}
				s[4] += len(without(p.Replicas, c.Partitions[i].Replicas))
			}
			for topic, shares := range counts(end, 4) {
				for _, n := range shares {
					s[3-min(len(topic), 1)] += n * n
				}
			}
			return s
		}
		planned, trial := score(after(c, plan.Moves)), after(c, nil)
		var try func(place int)
		try = func(place int) {
			if place == len(c.Partitions) {
				if s := score(trial); slices.Compare(s, planned) < 0 {
					t.Fatalf("%v scores %v, and the plan %v", trial.Partitions, s, planned)
				}
				return
			}
			for mask := range 1 << len(c.Brokers) {
				var replicas []int32
				for i, b := range c.Brokers {
					if mask>>i&1 == 1 && (!plan.leaving(b.ID) || slices.Contains(c.Partitions[place].Replicas, b.ID)) {
						replicas = append(replicas, b.ID)
					}
				}
				trial.Partitions[place].Replicas = replicas
				if len(replicas) == len(c.Partitions[place].Replicas) {
					try(place + 1)
				}
			}
		}
		try(0)
	})
}

func TestStepsAreFewSafeAndReachTheEnd(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c := drawCluster(t, false, 7, 6)
		for i := range c.Partitions {
			p := &c.Partitions[i]
			p.ISR = slices.DeleteFunc(slices.Clone(p.ISR), func(id int32) bool { return c.broker(id).Down })
		}
		plan := NewPlan(c, Even)
		var running []Move
		for {
			if !plan.Fits(c, Even) {
				t.Fatal("the plan's own moves outdated it")
			}
			c.Partitions = slices.Clone(c.Partitions)
			for _, m := range plan.Next(c) {
				p := &c.Partitions[m.position]
				if len(p.ISR) == 0 || len(without(m.To, m.From)) != len(without(m.From, m.To)) {
					t.Fatalf("%+v begins in %+v", m, *p)
				}
				p.Replicas, p.Adding, p.Removing = m.To, without(m.To, m.From), without(m.From, m.To)
				if p.Moving() {
					running = append(running, m)
				}
			}
			if len(running) > c.MaxMoves {
				t.Fatalf("%d moves run at once", len(running))
			}
			if len(running) == 0 {
				break
			}
			i := rapid.IntRange(0, len(running)-1).Draw(t, "ends")
			c, running = after(c, running[i:i+1]), slices.Delete(running, i, i+1)
		}
		for _, m := range plan.Left(c) {
			if p := c.Partitions[m.position]; len(p.ISR) == len(p.Replicas) || len(p.ISR) > 0 && m.Reason == Rebuild {
				t.Fatalf("%+v never began in %+v", m, p)
			}
		}
	})
}

// joined gives a cluster in which one more broker has just joined some that were even.
func joined(brokers, topics, partitions int) Cluster {
	c := Cluster{MaxMoves: 6}
	for id := range int32(brokers + 1) {
		c.Brokers = append(c.Brokers, Broker{ID: id})
	}
	for i := range topics * partitions {
		replicas := []int32{int32(i % brokers), int32((i + 1) % brokers), int32((i + 2) % brokers)}
		c.Partitions = append(c.Partitions, Partition{Topic: fmt.Sprint("t", i/partitions), Index: int32(i % partitions), Replicas: replicas, ISR: replicas})
	}
	return c
}

func TestTopicsTakeTurns(t *testing.T) {
	c := joined(3, 3, 12)
	plan := NewPlan(c, Even)
	begun := map[string]int{}
	for _, m := range plan.Next(c) {
		begun[m.Topic] += copies([]Move{m})
	}
	if want := map[string]int{"t0": 2, "t1": 2, "t2": 2}; copies(plan.Moves) != 27 || !maps.Equal(begun, want) {
		t.Fatalf("%d copies are planned, and %v begin", copies(plan.Moves), begun)
	}
	c = joined(3, 1, 12)
	if copies(NewPlan(c, Even).Next(c)) != 3 {
		t.Fatal("a lone topic does not take half of the moves")
	}
}

func TestABrokerThatIsDownKeepsItsShare(t *testing.T) {
	c := joined(3, 2, 8)
	c = after(c, NewPlan(c, Even).Moves)
	c.Brokers[1].Down = true
	if moves := NewPlan(c, Even).Moves; len(moves) > 0 {
		t.Fatalf("it causes %v", moves)
	}
}

// A full disk may stay so for ever, and its broker never counts as dead.
func TestEmptyingABrokerWaitsForNoOtherThatIsDown(t *testing.T) {
	for _, gone := range []Broker{{ID: 0, Down: true, Dead: true}, {ID: 0, Decommissioned: true}} {
		c := joined(5, 2, 10)
		c.Brokers[0], c.Brokers[5].Down = gone, true
		plan := NewPlan(c, Even)
		ready := slices.DeleteFunc(plan.Left(c), func(m Move) bool { return plan.Obstacle(c, m) != "" })
		if left := counts(after(c, ready), 3)[""][0]; left > 0 {
			t.Errorf("%d replicas of %+v wait for broker 5", left, gone)
		}
	}
}

func BenchmarkPlan(b *testing.B) {
	for _, size := range [][3]int{{3, 1, 10_000}, {3, 1000, 10}, {12, 1000, 10}, {30, 5000, 40}} {
		b.Run(fmt.Sprintf("%d brokers, %d topics of %d", size[0], size[1], size[2]), func(b *testing.B) {
			c := joined(size[0], size[1], size[2])
			for b.Loop() {
				NewPlan(c, Even)
			}
		})
	}
}
