package placement

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/cli"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/display"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/balance"
)

const (
	pollEvery = 200 * time.Millisecond
	// kafkaLag is how long Kafka's brokers get to catch up with its controller, before a
	// snapshot that does not fit the plan is believed.
	kafkaLag = 5 * time.Second
	// noneChosen in place of a broker or a partition means all of them.
	noneChosen = -1
)

// planRunner carries out a plan. Where the controller makes the moves, it only watches.
type planRunner struct {
	*cli.Session
	// emptying is the broker that is being decommissioned, or noneChosen for a balancing.
	emptying int32

	now  snapshot
	plan *balance.Plan
	// mismatchSince is when snapshots stopped fitting the plan.
	mismatchSince time.Time
}

// refresh takes a snapshot, and reports whether there is a plan that fits it.
func (c *planRunner) refresh(ctx context.Context) (fits bool, err error) {
	if c.now, err = takeSnapshot(ctx, c.Admin); err != nil {
		return false, err
	}
	goal := balance.Even
	if c.emptying != noneChosen {
		c.now.Decommission(c.emptying)
		if !c.now.Automatic {
			goal = balance.Drain
		}
	}
	if c.plan.Fits(c.now.Cluster, goal) {
		c.mismatchSince = time.Time{}
		return true, nil
	}
	if !c.now.troupe {
		if c.mismatchSince.IsZero() {
			c.mismatchSince = time.Now()
		}
		if c.plan != nil && time.Since(c.mismatchSince) < kafkaLag {
			return false, nil
		}
		if absent, found := c.now.unlisted(); found && goal == balance.Even {
			return false, fmt.Errorf("broker %d has replicas and is down: start it, or decommission it", absent)
		}
	}
	c.plan, c.mismatchSince = balance.NewPlan(c.now.Cluster, goal), time.Time{}
	return true, nil
}

// unlisted finds a broker that has a replica and is not among the brokers.
func (s *snapshot) unlisted() (int32, bool) {
	for _, p := range s.Partitions {
		for _, id := range p.Replicas {
			if _, listed := s.Broker(id); !listed {
				return id, true
			}
		}
	}
	return 0, false
}

// outstanding counts the partitions that are still to move. If none of them can, it
// says what holds one up.
func (c *planRunner) outstanding() (count int, blocked error) {
	planned := map[client.TopicPartition]balance.Move{}
	for _, m := range c.plan.Left(c.now.Cluster) {
		planned[client.TopicPartition{Topic: m.Topic, Partition: m.Index}] = m
	}
	anyCanMove := false
	for i := range c.now.Partitions {
		p := &c.now.Partitions[i]
		m, due := planned[client.TopicPartition{Topic: p.Topic, Partition: p.Index}]
		var obstacle string
		switch {
		case c.emptying != noneChosen && !holds(p, c.emptying):
			continue
		case p.Moving():
			obstacle = c.now.Stall(p)
		case due:
			obstacle = c.plan.Obstacle(c.now.Cluster, m)
		case c.emptying != noneChosen:
			obstacle = "no other broker can take its replica"
		default:
			continue
		}
		count, anyCanMove = count+1, anyCanMove || obstacle == ""
		if blocked == nil {
			blocked = fmt.Errorf("%s cannot move: %s", messages.PartitionName(p.Topic, p.Index), obstacle)
		}
	}
	if anyCanMove {
		return count, nil
	}
	return count, blocked
}

// startsMoves reports whether this command must start the moves, because the controller does not.
func (c *planRunner) startsMoves() bool {
	return !c.now.troupe || !c.now.Automatic && c.emptying == noneChosen
}

// finish returns when nothing is left to move, or when nothing could for --timeout.
func (c *planRunner) finish(ctx context.Context) error {
	bar := c.Progress("Moving partitions", display.InItems)
	defer bar.Done()
	total, watch := 0, stallWatch{limit: c.Timeout}
	err := poll(ctx, func() (done bool, err error) {
		if fits, err := c.refresh(ctx); !fits {
			return false, err
		}
		left, blocked := c.outstanding()
		total = max(total, left)
		if left == 0 {
			return true, nil
		}
		bar.Set(int64(total-left), int64(total))
		if err := watch.check(blocked); err != nil {
			return false, fmt.Errorf("gave up waiting with %d of %d partitions to go: %w", left, total, err)
		}
		if c.startsMoves() {
			return false, assign(ctx, c.Admin, c.plan.Next(c.now.Cluster))
		}
		return false, nil
	})
	switch {
	case ctx.Err() != nil && c.startsMoves():
		return errors.New("interrupted: the moves under way go on, and running this again makes the rest")
	case ctx.Err() != nil:
		return errors.New("interrupted: the cluster carries on by itself")
	}
	return err
}

// returnLeaders has preferred replicas lead wherever they are in sync.
func returnLeaders(ctx context.Context, admin *client.Admin, partitions ...client.TopicPartition) error {
	if err := admin.ElectPreferredLeaders(ctx, partitions...); !errors.Is(err, kerr.PreferredLeaderNotAvailable) {
		return err
	}
	return nil
}

// stallWatch reports an obstacle only once it has lasted for limit, so that a broker
// that restarts does not fail the command.
type stallWatch struct {
	limit time.Duration
	since time.Time
}

func (w *stallWatch) check(obstacle error) error {
	switch {
	case obstacle == nil:
		w.since = time.Time{}
	case w.since.IsZero():
		w.since = time.Now()
	case time.Since(w.since) >= w.limit:
		return obstacle
	}
	return nil
}

// poll calls step until it is done or fails. It looks often at first, since moves of
// little data take moments.
func poll(ctx context.Context, step func() (done bool, err error)) error {
	for pause := pollEvery / 16; ; pause = min(2*pause, pollEvery) {
		if done, err := step(); done || err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pause):
		}
	}
}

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
