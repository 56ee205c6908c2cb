package policy

import (
	"cmp"
	"maps"
	"strings"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
)

// load counts partitions and, for each broker, the replicas that it is to hold and those
// that are first in their assignment.
type load struct {
	partitions          int
	replicas, preferred map[messages.NodeID]int
}

func newLoad() load {
	return load{replicas: map[messages.NodeID]int{}, preferred: map[messages.NodeID]int{}}
}

func (l *load) clone() load {
	return load{l.partitions, maps.Clone(l.replicas), maps.Clone(l.preferred)}
}

// add counts a partition that has this assignment n times. A negative n takes it away.
func (l *load) add(assignment nodes, n int) {
	l.partitions += n
	for i, node := range assignment {
		l.replicas[node] += n
		if i == 0 {
			l.preferred[node] += n
		}
	}
}

// addTopic calls add for each partition of t that is not shared with except. Either may be nil.
func (l *load) addTopic(t, except *metadata.Topic, n int) {
	for index, p := range partitions(t) {
		if p != except.Partition(index) {
			l.add(p.Target(), n)
		}
	}
}

// CollisionKey is the same for topic names that metrics systems cannot tell apart.
func CollisionKey(name string) string { return strings.ReplaceAll(name, ".", "_") }

// count brings the policy's totals up to an image, by reading only the topics that have changed.
func (p *Policy) count(im *metadata.Image) {
	for before, after := range im.ChangedTopics(p.counted) {
		p.totals.addTopic(before, after, -1)
		p.totals.addTopic(after, before, 1)
		if after != nil {
			p.names[CollisionKey(after.Name)] = after.Name
		} else if key := CollisionKey(before.Name); p.names[key] == before.Name {
			delete(p.names, key)
		}
	}
	p.counted = im
}

// PartitionCount returns the number of partitions in all topics.
func (d *Draft) PartitionCount() int { return d.totals.partitions }

// Colliding returns the topic whose name has this [CollisionKey], or nil.
func (d *Draft) Colliding(key string) *metadata.Topic {
	return cmp.Or(d.Topic(d.created[key]), d.Topic(d.policy.names[key]))
}
