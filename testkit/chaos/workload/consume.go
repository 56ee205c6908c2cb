package workload

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/testkit/history"
)

// position is how far a lone consumer, or the members of a group together, have read.
type position struct {
	name      string
	topics    []string
	isolation history.Isolation

	mu   sync.Mutex
	next map[client.TopicPartition]int64
}

func newPosition(name string, isolation history.Isolation, topics ...string) *position {
	return &position{name: name, topics: topics, isolation: isolation, next: map[client.TopicPartition]int64{}}
}

func (p *position) at(partition client.TopicPartition) int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.next[partition]
}

// deliver tells the history of a poll. A new pass over a partition may repeat what
// earlier ones have read, but must not start beyond it.
func (l *Load) deliver(who string, p *position, readers map[client.TopicPartition]*history.Reader, records []Record) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, r := range records {
		if readers[r.TopicPartition] == nil {
			readers[r.TopicPartition] = l.partition(r.TopicPartition).history.Reader(who, p.isolation, min(r.Offset, p.next[r.TopicPartition]))
		}
		readers[r.TopicPartition].Poll(l.seen(r))
		p.next[r.TopicPartition] = max(p.next[r.TopicPartition], r.Offset+1)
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
		l.readers.repeat(func(ctx context.Context, _ *rand.Rand) { l.tail(ctx, p) })
	}
	for _, g := range []*group{
		l.newGroup("eager", Eager, ledger),
		l.newGroup("cooperative", Cooperative, ledger, stock),
		l.newGroup("incremental", Incremental, orders, ledger),
	} {
		l.tails = append(l.tails, g.position)
		for slot := range 3 {
			run := 0
			l.readers.repeat(func(ctx context.Context, random *rand.Rand) {
				run++
				l.runMember(ctx, random, g, fmt.Sprintf("%s-%d.%d", g.name, slot, run))
				sleep(ctx, between(random, 0, 10*time.Second))
			})
		}
	}
}

func (l *Load) tail(ctx context.Context, p *position) {
	consumer, err := l.config.Client.Consumer(ConsumerConfig{Connection: l.connection(p.name), Topics: p.topics, ReadCommitted: p.isolation == history.ReadCommitted})
	if err != nil {
		l.fail(p.name, err)
		return
	}
	defer consumer.Close()
	for readers := map[client.TopicPartition]*history.Reader{}; sleep(ctx, pace); {
		records, err := consumer.Poll(ctx)
		if err != nil {
			l.fail(p.name, err)
			return
		}
		l.deliver(p.name, p, readers, records)
	}
}

// member is one consumer of a group, from its join until it leaves or crashes.
type member struct {
	*Load
	group *group
	name  string

	mu      sync.Mutex
	held    map[client.TopicPartition]*history.Partition
	readers map[client.TopicPartition]*history.Reader
}

// runMember joins a group, reads and commits for a while, and then leaves or crashes.
func (l *Load) runMember(ctx context.Context, random *rand.Rand, g *group, name string) {
	m := &member{Load: l, group: g, name: name, held: map[client.TopicPartition]*history.Partition{}, readers: map[client.TopicPartition]*history.Reader{}}
	connection := l.connection(name)
	alive, crash := context.WithCancel(context.Background())
	connection.Dial = dialWhile(alive, connection.Dial)
	defer crash()
	client, err := l.config.Client.Consumer(ConsumerConfig{
		Connection: connection, Topics: g.topics, ReadCommitted: true, Group: g.name, Protocol: g.protocol, Gained: m.gained, Lost: m.lost,
	})
	if err != nil {
		l.fail(name, err)
		return
	}
	defer func() {
		if alive.Err() != nil {
			go client.Close() // It spends a long time trying to leave the group.
			return
		}
		client.Close()
	}()

	run, cancel := context.WithTimeout(ctx, between(random, 3*time.Second, 40*time.Second))
	defer cancel()
	for sleep(run, 3*pace) {
		records, err := client.Poll(run)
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
		crash()
		l.count("group members that died")
		return
	}
	l.count("group members that left")
}

// dialWhile lets a client crash as a process would. When alive ends, its connections close and no new one opens.
func dialWhile(alive context.Context, dial DialFunc) DialFunc {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		if alive.Err() != nil {
			return nil, errors.New("this client has simulated a crash")
		}
		conn, err := dial(ctx, network, address)
		if err == nil {
			context.AfterFunc(alive, func() { _ = conn.Close() })
		}
		return conn, err
	}
}

func (m *member) commit(ctx context.Context, client Consumer, records []Record) {
	if len(records) == 0 {
		return
	}
	offsets, asked := nextOffsets(records), m.History.Now()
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

func (m *member) gained(generation int32, partitions []client.TopicPartition) {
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

func (m *member) lost(partitions []client.TopicPartition) {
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
