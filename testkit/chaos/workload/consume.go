package workload

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/troupe-mq/troupe/testkit/history"
)

// position is how far a lone consumer, or the members of a group together, have read.
type position struct {
	name      string
	topics    []string
	isolation history.Isolation

	mu   sync.Mutex
	next map[Partition]int64
}

func newPosition(name string, isolation history.Isolation, topics ...string) *position {
	return &position{name: name, topics: topics, isolation: isolation, next: map[Partition]int64{}}
}

func (p *position) at(partition Partition) int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.next[partition]
}

// deliver tells the history of a poll. A new pass over a partition may repeat what
// earlier ones have read, but must not start beyond it.
func (l *Load) deliver(who string, p *position, readers map[Partition]*history.Reader, records []Record) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, r := range records {
		if readers[r.Partition] == nil {
			readers[r.Partition] = l.partition(r.Partition).history.Reader(who, p.isolation, min(r.Offset, p.next[r.Partition]))
		}
		readers[r.Partition].Poll(l.seen(r))
		p.next[r.Partition] = max(p.next[r.Partition], r.Offset+1)
	}
}

type group struct {
	*position
	protocol Protocol
	history  *history.Group
}

func (l *Load) newGroup(name string, protocol Protocol, topics ...string) *group {
	g := &group{newPosition(name, history.ReadCommitted, topics...), protocol, l.History.Group(name, history.Settings{MinISR: minISR})}
	l.groups = append(l.groups, g)
	return g
}

// startConsumers starts a lone consumer at each isolation level, and a group on each protocol.
func (l *Load) startConsumers() {
	for _, p := range []*position{
		newPosition("read_uncommitted consumer", history.ReadUncommitted, orders, ledger, stock),
		newPosition("read_committed consumer", history.ReadCommitted, ledger, stock),
	} {
		l.tails = append(l.tails, p)
		l.readers.hire(func(ctx context.Context, _ *rand.Rand) { l.tail(ctx, p) })
	}
	for _, g := range []*group{
		l.newGroup("eager", Eager, ledger),
		l.newGroup("cooperative", Cooperative, ledger, stock),
		l.newGroup("incremental", Incremental, orders, ledger),
	} {
		l.tails = append(l.tails, g.position)
		for seat := range 3 {
			life := 0
			l.readers.hire(func(ctx context.Context, random *rand.Rand) {
				life++
				l.takeSeat(ctx, random, g, fmt.Sprintf("%s-%d.%d", g.name, seat, life))
				rest(ctx, between(random, 0, 10*time.Second))
			})
		}
	}
}

func (l *Load) tail(ctx context.Context, p *position) {
	client, err := l.config.Client.Consumer(ConsumerConfig{Connection: l.connection(p.name), Topics: p.topics, ReadCommitted: p.isolation == history.ReadCommitted})
	if err != nil {
		l.fail(p.name, err)
		return
	}
	defer client.Close()
	for readers := map[Partition]*history.Reader{}; rest(ctx, pace); {
		records, err := client.Poll(ctx)
		if err != nil {
			l.fail(p.name, err)
			return
		}
		l.deliver(p.name, p, readers, records)
	}
}

// member is one life of a group's consumer.
type member struct {
	*Load
	group *group
	name  string

	mu      sync.Mutex
	held    map[Partition]*history.Partition
	readers map[Partition]*history.Reader
}

// takeSeat joins a group, reads and commits for a while, and then leaves or dies.
func (l *Load) takeSeat(ctx context.Context, random *rand.Rand, g *group, name string) {
	m := &member{Load: l, group: g, name: name, held: map[Partition]*history.Partition{}, readers: map[Partition]*history.Reader{}}
	connection := l.connection(name)
	plug := newPlug(connection.Dial)
	connection.Dial = plug.dial
	client, err := l.config.Client.Consumer(ConsumerConfig{
		Connection: connection, Topics: g.topics, ReadCommitted: true, Group: g.name, Protocol: g.protocol, Gained: m.gained, Lost: m.lost,
	})
	if err != nil {
		l.fail(name, err)
		return
	}
	defer func() {
		if plug.power.Err() != nil {
			go client.Close() // It tries for long to say goodbye.
			return
		}
		client.Close()
	}()

	life, cancel := context.WithTimeout(ctx, between(random, 3*time.Second, 40*time.Second))
	defer cancel()
	for rest(life, 3*pace) {
		records, err := client.Poll(life)
		if err != nil {
			l.fail(name, err)
			return
		}
		m.mu.Lock()
		l.deliver(name, g.position, m.readers, records)
		m.mu.Unlock()
		m.commit(ctx, client, records)
	}
	if ctx.Err() == nil && random.IntN(4) == 0 {
		plug.pull()
		l.count("group members that died")
		return
	}
	l.count("group members that left")
}

func (m *member) commit(ctx context.Context, client Consumer, records []Record) {
	if len(records) == 0 {
		return
	}
	offsets := map[Partition]int64{}
	for _, r := range records {
		offsets[r.Partition] = r.Offset + 1
	}
	asked := m.History.Now()
	var commits []*history.Commit
	for p, offset := range offsets {
		commits = append(commits, m.group.history.Commit(m.partition(p).history, offset, nil))
	}
	ctx, cancel := context.WithTimeout(ctx, sessionTimeout/2)
	defer cancel()
	if client.Commit(ctx, offsets) != nil {
		return
	}
	for _, c := range commits {
		c.Acknowledge()
	}
	m.group.history.Confirmed(m.name, asked)
	m.count("offset commits, " + string(m.group.protocol) + " group")
}

func (m *member) gained(generation int32, partitions []Partition) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, p := range partitions {
		m.held[p] = m.partition(p).history
	}
	if held := slices.Collect(maps.Values(m.held)); m.group.protocol == Incremental {
		m.group.history.Holds(m.name, held...)
	} else {
		m.group.history.Assigned(m.name, generation, held...)
	}
}

func (m *member) lost(partitions []Partition) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, p := range partitions {
		delete(m.held, p)
		delete(m.readers, p)
	}
	if m.group.protocol == Incremental {
		m.group.history.Holds(m.name, slices.Collect(maps.Values(m.held))...)
	}
}
