package placement

import (
	"slices"

	"github.com/troupe-mq/troupe/cmd/troupe/internal/display"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/balance"
)

// report is what balance and decommission print: the plan before, or the outcome after.
type report struct {
	Brokers []brokerShare `json:"brokers"`
	// Moves have yet to begin, and Moving are under way.
	Moves  []plannedMove `json:"moves"`
	Moving int           `json:"moving"`
	Pinned int           `json:"pinned"`
	// Automatic says whether the cluster balances itself.
	Automatic bool `json:"automatic"`
}

// brokerShare counts replicas and preferred leaders, now and once all moves are over.
type brokerShare struct {
	ID              int32  `json:"id"`
	Rack            string `json:"rack"`
	State           string `json:"state"`
	Replicas        int    `json:"replicas"`
	Leaders         int    `json:"leaders"`
	PlannedReplicas int    `json:"planned_replicas"`
	PlannedLeaders  int    `json:"planned_leaders"`
}

type plannedMove struct {
	Topic     string         `json:"topic"`
	Partition int32          `json:"partition"`
	From      []int32        `json:"from"`
	To        []int32        `json:"to"`
	Reason    balance.Reason `json:"reason"`
	Obstacle  string         `json:"obstacle,omitempty"`
}

func stateOf(b balance.Broker) string {
	switch {
	case b.Decommissioned:
		return "decommissioned"
	case b.Dead:
		return "dead"
	case b.LowSpace:
		return "cramped"
	case b.Down:
		return "down"
	}
	return "up"
}

func (c *planRunner) report() report {
	r := report{Brokers: []brokerShare{}, Moves: []plannedMove{}, Automatic: c.now.Automatic}
	share := func(id int32) *brokerShare {
		i := slices.IndexFunc(r.Brokers, func(b brokerShare) bool { return b.ID == id })
		if i < 0 {
			b, _ := c.now.Broker(id)
			i, r.Brokers = len(r.Brokers), append(r.Brokers, brokerShare{ID: id, Rack: b.Rack, State: stateOf(b)})
		}
		return &r.Brokers[i]
	}
	count := func(replicas []int32, now, planned int) {
		for i, id := range replicas {
			b := share(id)
			b.Replicas, b.PlannedReplicas = b.Replicas+now, b.PlannedReplicas+planned
			if i == 0 {
				b.Leaders, b.PlannedLeaders = b.Leaders+now, b.PlannedLeaders+planned
			}
		}
	}
	for _, b := range c.now.Brokers {
		share(b.ID)
	}
	for _, p := range c.now.Partitions {
		count(p.Replicas, 0, 1)
		count(slices.DeleteFunc(slices.Concat(p.Replicas, p.Removing), func(id int32) bool { return slices.Contains(p.Adding, id) }), 1, 0)
		if p.Moving() {
			r.Moving++
		}
		if p.Pinned {
			r.Pinned++
		}
	}
	for _, m := range c.plan.Left(c.now.Cluster) {
		count(m.From, 0, -1)
		count(m.To, 0, 1)
		r.Moves = append(r.Moves, plannedMove{m.Topic, m.Index, m.From, m.To, m.Reason, c.plan.Obstacle(c.now.Cluster, m)})
	}
	return r
}

func (r report) draw(page *display.Page) {
	if len(r.Moves) > 0 {
		table := page.Table("PARTITION", "FROM", "TO", "REASON", "WAITS BECAUSE")
		for _, m := range r.Moves {
			table.Row(messages.PartitionName(m.Topic, m.Partition), m.From, m.To, string(m.Reason), m.Obstacle)
		}
		page.Gap()
	}
	if len(r.Moves)+r.Moving > 0 {
		table := page.Table("BROKER", "RACK", "STATE", "REPLICAS", "PLANNED", "LEADERS", "PLANNED")
		for _, b := range r.Brokers {
			table.Row(b.ID, b.Rack, b.State, b.Replicas, b.PlannedReplicas, b.Leaders, b.PlannedLeaders)
		}
		page.Gap()
		page.Linef("Moves planned: %d. Under way: %d.", len(r.Moves), r.Moving)
	} else {
		table := page.Table("BROKER", "RACK", "STATE", "REPLICAS", "LEADERS")
		for _, b := range r.Brokers {
			table.Row(b.ID, b.Rack, b.State, b.Replicas, b.Leaders)
		}
		page.Gap()
		page.Linef("Nothing needs to move.")
	}
	if r.Pinned > 0 {
		page.Linef("Partitions pinned where they were put by hand: %d. 'troupe cluster balance --unpin TOPIC' frees them.", r.Pinned)
	}
}
