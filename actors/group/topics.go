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

// The cache of pattern matches is emptied when it passes either of these bounds.
const (
	maxMatchBytes   = 1 << 20
	maxTopicChanges = 1024
)

// topicCache is what the coordinator has worked out about the cluster's topics. Keeping it
// up to date costs the size of each change, whatever the number of topics and groups.
type topicCache struct {
	// image is the metadata that the other fields describe, or nil if they are empty.
	image *metadata.Image
	// version rises when a topic is created, grown or deleted, or when ACLs change.
	version uint64
	// changed names those topics, oldest first.
	changed    []string
	matches    map[string]patternMatches
	matchBytes int
}

type patternMatches struct {
	topics []*metadata.Topic
	// applied is how many of [topicCache.changed] the list reflects.
	applied int
}

func (c *coordinator) catchUpTopics() {
	cache, before := &c.topics, c.topics.image
	cache.image = c.view.Image
	if before == nil || c.view.Access.RightsDiffer(&before.Access) {
		cache.version++
	}
	if before == nil || before == cache.image {
		return
	}
	for old, now := range c.view.ChangedTopics(before) {
		if old == nil || now == nil || len(old.Partitions) != len(now.Partitions) {
			cache.version++
			cache.changed = append(cache.changed, cmp.Or(now, old).Name)
		}
	}
	if len(cache.changed) > maxTopicChanges {
		cache.changed, cache.matches = nil, nil
	}
}

// subscribed gives the existing topics that a member names or matches, in order of name.
func (c *coordinator) subscribed(m *consumer) []*metadata.Topic {
	all := c.authorizedMatches(m, slices.Clone(c.matching(m.Pattern)))
	for _, name := range m.Topics {
		if topic := c.view.Topic(name); topic != nil {
			all = append(all, topic)
		}
	}
	slices.SortFunc(all, byName)
	return slices.CompactFunc(all, func(a, b *metadata.Topic) bool { return a.Name == b.Name })
}

func byName(a, b *metadata.Topic) int { return cmp.Compare(a.Name, b.Name) }

// matching gives the topics whose whole name matches an RE2 pattern, in order of name.
func (c *coordinator) matching(pattern string) []*metadata.Topic {
	cache := &c.topics
	cached, known := cache.matches[pattern]
	if pattern == "" || known && cached.applied == len(cache.changed) {
		return cached.topics
	}
	re, err := regexp.Compile(pattern)
	if err != nil {
		return nil // A heartbeat with such a pattern is refused.
	}
	re.Longest()
	found := cached.topics
	if known {
		for _, name := range cache.changed[cached.applied:] {
			i, listed := slices.BinarySearchFunc(found, &metadata.Topic{Name: name}, byName)
			if listed {
				found = slices.Delete(found, i, i+1)
			}
			if topic := c.view.Topic(name); topic != nil && re.FindString(name) == name {
				found = slices.Insert(found, i, topic)
			}
		}
	} else {
		for topic := range c.view.Topics.All() {
			if re.FindString(topic.Name) == topic.Name {
				found = append(found, topic)
			}
		}
	}
	if cache.matches == nil || cache.matchBytes > maxMatchBytes {
		cache.matches, cache.matchBytes = map[string]patternMatches{}, 0
	}
	if old, counted := cache.matches[pattern]; counted {
		cache.matchBytes += 8 * (cap(found) - cap(old.topics))
	} else {
		cache.matchBytes += entryBytes + len(pattern) + 8*cap(found)
	}
	cache.matches[pattern] = patternMatches{found, len(cache.changed)}
	return found
}

// hashTopics gives a hash of the subscribed topics and their partition counts that does not depend on
// their order.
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

// limitedByACLs reports whether ACLs limit the topics that a member's pattern matches.
func (c *coordinator) limitedByACLs(m *consumer) bool {
	return m.Pattern != "" && c.view.Settings.Access.Enforced
}

// authorizedMatches removes, in place, the matches of a pattern that its member may not describe. A member's
// principal is not stored, so until a new coordinator gets a heartbeat from it, the member keeps just the
// topics that it has been assigned.
func (c *coordinator) authorizedMatches(m *consumer, matches []*metadata.Topic) []*metadata.Topic {
	switch {
	case !c.limitedByACLs(m):
		return matches
	case m.authorizer != nil:
		return m.authorizer.Visible(c.view, matches)
	}
	held := map[messages.UUID]bool{}
	for _, p := range m.Assigned {
		held[p.Topic] = true
	}
	return slices.DeleteFunc(matches, func(t *metadata.Topic) bool { return !held[t.ID] })
}

// hasForbiddenTarget reports whether a member's target has a topic that the member may no longer describe. If
// another member still subscribes to that topic, the topics' hash does not show the change.
func (c *coordinator) hasForbiddenTarget(cg *consumerGroup, members []*consumer, subscribers []assign.Member) bool {
	for i, m := range members {
		if !c.limitedByACLs(m) {
			continue
		}
		seen := map[messages.UUID]bool{}
		for _, t := range subscribers[i].Topics {
			seen[t.ID] = true
		}
		if slices.ContainsFunc(cg.targets[m.id], func(p messages.PartitionID) bool { return !seen[p.Topic] }) {
			return true
		}
	}
	return false
}
