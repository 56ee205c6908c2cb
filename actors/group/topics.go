package group

import (
	"cmp"
	"encoding/binary"
	"hash/fnv"
	"regexp"
	"slices"

	"github.com/troupe-mq/troupe/actors/group/assign"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
)

// maxMatchBytes bounds the cache of pattern matches, which is emptied once it is past that.
const maxMatchBytes = 1 << 20

// topics is what the coordinator has worked out about the cluster's topics.
type topics struct {
	image *metadata.Image
	// version is not 0, and changes when a topic is made, grown or deleted, or rights change.
	version    uint64
	matches    map[string][]*metadata.Topic
	matchBytes int
}

// noticeTopics catches up with the view.
func (c *coordinator) noticeTopics() {
	before := c.topics.image
	if before == c.view.Image {
		return
	}
	c.topics.image = c.view.Image
	changed, deleted := before == nil || len(c.groups) == 0 || c.view.Access.RightsDiffer(&before.Access), false
	if before != nil && len(c.groups) > 0 {
		for old, now := range c.view.ChangedTopics(before) {
			gone := old != nil && (now == nil || now.ID != old.ID)
			deleted = deleted || gone
			changed = changed || gone || old == nil || len(old.Partitions) != len(now.Partitions)
		}
	}
	if changed {
		c.topics.version++
		c.topics.matches = nil
	}
	if deleted {
		c.sweep(false)
	}
}

// subscribed gives the existing topics that a member names or matches, in order of name.
func (c *coordinator) subscribed(m *consumer) []*metadata.Topic {
	all := c.visible(m, slices.Clone(c.matching(m.Pattern)))
	for _, name := range m.Topics {
		if topic := c.topics.image.Topic(name); topic != nil {
			all = append(all, topic)
		}
	}
	slices.SortFunc(all, byName)
	return slices.CompactFunc(all, func(a, b *metadata.Topic) bool { return a.Name == b.Name })
}

func byName(a, b *metadata.Topic) int { return cmp.Compare(a.Name, b.Name) }

// matching gives the topics whose whole name matches an RE2 pattern, in order of name.
func (c *coordinator) matching(pattern string) []*metadata.Topic {
	found, known := c.topics.matches[pattern]
	if known || pattern == "" {
		return found
	}
	// A heartbeat with a pattern that does not compile is refused.
	if re, err := regexp.Compile(pattern); err == nil {
		re.Longest()
		for topic := range c.topics.image.Topics.All() {
			if at := re.FindStringIndex(topic.Name); at != nil && at[1]-at[0] == len(topic.Name) {
				found = append(found, topic)
			}
		}
	}
	if c.topics.matches == nil || c.topics.matchBytes > maxMatchBytes {
		c.topics.matches, c.topics.matchBytes = map[string][]*metadata.Topic{}, 0
	}
	c.topics.matchBytes += entryBytes + len(pattern) + 8*cap(found)
	c.topics.matches[pattern] = found
	return found
}

// hashTopics sums up the partitions that there are to deal.
func hashTopics(members []assign.Member) int64 {
	var sum uint64
	seen := map[messages.UUID]bool{}
	for _, m := range members {
		for _, topic := range m.Topics {
			if !seen[topic.ID] {
				seen[topic.ID] = true
				id, hash := topic.ID, fnv.New64a()
				_, _ = hash.Write(binary.BigEndian.AppendUint32(id[:], uint32(len(topic.Partitions)))) // A hash takes all.
				sum += hash.Sum64()
			}
		}
	}
	return int64(sum)
}
