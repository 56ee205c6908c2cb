package group

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/group/record"
	"github.com/troupe-mq/troupe/actors/journal"
	"github.com/troupe-mq/troupe/messages"
)

// maxQueue bounds the tasks that wait for one group's write.
const maxQueue = 1 << 14

// smallRequest is the size up to which a request may wait in a queue even when memory is short.
const smallRequest = 16 << 10

// group is all that the coordinator has under one group ID.
type group struct {
	id string
	// exists is false for a placeholder, which only holds the queue of requests about a group that has not
	// been created.
	exists bool

	// These four change only by applying records. The group is on the consumer
	// protocol if consumer is set, and is otherwise classic.
	offsets  map[topicPartition]offset
	pending  map[int64]map[topicPartition]offset
	consumer *consumerGroup
	stored   *kmsg.GroupMetadataValue
	// These are the sizes of offsets, pending and stored.
	offsetBytes, pendingBytes, storedBytes int

	// classic is the live state of a classic group. It starts from stored, and runs ahead of it during a
	// rebalance.
	classic classicGroup
	// These describe the last rebalance under this coordinator. They are only shown to operators, and are not stored.
	rebalancedAt    int64
	rebalanceReason string

	queue []task
	// writes counts those under way, and late those of them that are overdue.
	writes, late int
	// locked is set while a write that is not shared is under way. No task runs until it has finished.
	locked   bool
	draining bool

	// reserved is the memory that the queued requests and the writes under way hold.
	reserved usage
	// counted is the group's part of the broker's memory, and peak the most that it has
	// been since the maps were made.
	counted usage
	peak    int
}

// empty reports whether the group has no member.
func (g *group) empty() bool {
	if g.consumer != nil {
		return len(g.consumer.members) == 0
	}
	return g.classic.state == empty
}

func (g *group) memberCount() int {
	if g.consumer != nil {
		return len(g.consumer.members)
	}
	return len(g.classic.members)
}

// task is something that may change a group.
type task struct {
	run func(*group)
	// refuse is called instead of run if the group cannot get its writes committed.
	refuse func(messages.Code)
	// exclusive makes the task wait for shared writes too, so that it sees every offset.
	exclusive bool
	// joinCall is set if the task serves a JoinGroup.
	joinCall *joinCall
	// bytes is reserved while the task waits.
	bytes int
}

// write is a batch of records that is under way, and what to do when it has finished.
type write struct {
	// group is nil for a marker.
	group *group
	// shared is set for a write that lets other tasks run meanwhile.
	shared bool
	// then runs when the records have been applied. For an overdue write, refuse has run before.
	then func()
	// refuse answers the waiting clients when the write has failed or is overdue.
	refuse func(messages.Code)
	// failed runs after refuse, when it is certain that the write will never commit.
	failed func()
	// cause, unless empty, is why the records start a rebalance.
	cause string
	// reserved is the memory that the records will add to the group. It counts from the start of the
	// write, so that overlapping writes cannot together pass a limit.
	reserved usage
	late     bool
}

func validID(id string) bool { return id != "" && len(id) <= record.MaxString }

// existing gives a group, or nil.
func (c *coordinator) existing(id string) *group {
	if g := c.groups[id]; g != nil && g.exists {
		return g
	}
	return nil
}

// entry gives a group, and makes a placeholder if there is none.
func (c *coordinator) entry(id string) *group {
	g := c.groups[id]
	if g == nil {
		g = &group{id: id}
		c.groups[id] = g
	}
	return g
}

// forgetIfUnused updates a group's counted memory, and drops a placeholder that has no work left. It must
// be called after each change to a group.
func (c *coordinator) forgetIfUnused(g *group) {
	c.updateMemory(g)
	if !g.exists && g.writes == 0 && len(g.queue) == 0 && !g.draining {
		c.timers.Remove(g)
		delete(c.groups, g.id)
	}
}

// submit runs a task after those before it.
func (c *coordinator) submit(id string, t task) {
	g := c.entry(id)
	if g.locked || len(g.queue) > 0 || t.exclusive && g.writes > 0 {
		t.bytes = c.callBytes
	}
	c.callBytes = 0
	if len(g.queue) >= maxQueue || t.bytes > smallRequest && c.checkMemberBytes(g, growth{bytes: t.bytes, large: t.bytes > largeBytes}) != nil {
		t.refuse(kerr.CoordinatorNotAvailable.Code)
		return
	}
	g.reserved.members += t.bytes
	g.queue = append(g.queue, t)
	c.drain(g)
}

// next puts a task at the head of the queue, so that it runs as soon as the current write has finished.
func (g *group) next(t task) { g.queue = slices.Insert(g.queue, 0, t) }

// drain runs the tasks that can run, and refuses those that wait for an overdue write.
func (c *coordinator) drain(g *group) {
	if g.draining {
		return
	}
	g.draining = true
	for len(g.queue) > 0 {
		t := g.queue[0]
		blocked := g.locked || t.exclusive && g.writes > 0
		if blocked && g.late == 0 {
			break
		}
		if len(g.queue) == 1 {
			g.queue = nil // The array may be as long as the queue has ever been.
		} else {
			g.queue[0], g.queue = task{}, g.queue[1:]
		}
		g.reserved.members -= t.bytes
		if blocked {
			t.refuse(kerr.CoordinatorNotAvailable.Code)
		} else {
			t.run(g)
		}
	}
	g.draining = false
	c.forgetIfUnused(g)
}

// write stores records. With none to store, w.then runs at once.
func (c *coordinator) write(records []journal.Record, w *write) {
	if len(records) > 0 {
		c.start(&journal.Write{Records: records}, w)
	} else if w.then != nil {
		w.then()
	}
}

func (c *coordinator) start(batch *journal.Write, w *write) {
	if g := w.group; g != nil {
		g.writes++
		g.reserved = g.reserved.plus(w.reserved)
		g.locked = g.locked || !w.shared
	}
	batch.Purpose = w
	c.writes = append(c.writes, batch)
}

func (c *coordinator) overdue(w *write) {
	w.late = true
	if w.refuse != nil {
		w.refuse(kerr.CoordinatorNotAvailable.Code)
	}
	if g := w.group; g != nil {
		g.late++
		c.drain(g)
	}
}

func (c *coordinator) finished(w *write, code messages.Code) {
	g := w.group
	if g != nil {
		g.writes--
		g.reserved = g.reserved.minus(w.reserved)
		g.locked = g.locked && w.shared
		if w.late {
			g.late--
			// Heartbeats were refused meanwhile, through no fault of the members.
			c.restartSessions(g)
		}
		g.draining = true
	}
	if code != 0 && !w.late && w.refuse != nil {
		w.refuse(clientCode(code))
	}
	if code != 0 && w.failed != nil {
		w.failed()
	}
	if code == 0 && w.cause != "" {
		c.noteRebalance(g, w.cause)
	}
	if code == 0 && w.then != nil {
		w.then()
	}
	if code == kerr.MessageTooLarge.Code && g != nil {
		c.logLimit("max.message.bytes", g)
	}
	if code == kerr.RecordListTooLarge.Code && g != nil {
		c.logLimit("offsets.topic.segment.bytes", g)
	}
	if g != nil {
		g.draining = false
		c.drain(g)
	}
}

// clientCode gives what a client is told of a write that the replica refused.
func clientCode(code messages.Code) messages.Code {
	switch code {
	case kerr.NotEnoughReplicas.Code:
		return kerr.CoordinatorNotAvailable.Code
	case kerr.MessageTooLarge.Code, kerr.RecordListTooLarge.Code:
		return kerr.UnknownServerError.Code
	}
	return code
}

func put(key record.Key, value record.Value) journal.Record {
	return journal.Record{Key: key.Encode(), Value: value.AppendTo(make([]byte, 0, 48))}
}

func tombstone(key record.Key) journal.Record { return journal.Record{Key: key.Encode()} }

func (g *group) key(kind record.Kind) record.Key { return record.Key{Kind: kind, Group: g.id} }

func (g *group) memberKey(kind record.Kind, memberID string) record.Key {
	return record.Key{Kind: kind, Group: g.id, Member: memberID}
}

func (g *group) offsetKey(p topicPartition) record.Key {
	return record.Key{Kind: record.OffsetKind, Group: g.id, Topic: p.topic, Partition: p.index}
}
