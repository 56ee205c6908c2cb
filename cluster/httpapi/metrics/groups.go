package metrics

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/consumer"
	"github.com/troupe-mq/troupe/messages/coordination"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/stats"
)

const (
	// coordinatorTimeout is how long a scrape waits for this broker's coordinators.
	coordinatorTimeout = 2 * time.Second
	// maxGroups and maxLagSeries bound a scrape, as any client can make groups. Further
	// groups have no series, and further partitions count as unknown.
	maxGroups    = 20_000
	maxLagSeries = 100_000
	// maxLabelBytes bounds a name, which may have 32 KiB and is repeated in every series.
	maxLabelBytes = 255
)

// groups gives the lag of the groups that this broker coordinates, so that each series
// comes from one broker. It reads the commits before the high watermarks, so that no
// commit seems to lie beyond its partition's end.
func (s *scrape) groups() {
	groups := s.committedOffsets()
	groups = groups[:min(len(groups), maxGroups)]
	topics := make([][]*metadata.Topic, len(groups))
	for i, g := range groups {
		topics[i] = s.topicsOf(g)
	}
	leaders, left := s.leaders(slices.Concat(topics...)), maxLagSeries
	for i, g := range groups {
		name, unknown := label(g.Group), 0
		for _, t := range topics[i] {
			n := min(len(t.Partitions), left)
			left, unknown = left-n, unknown+len(t.Partitions)-n
			for index := range int32(n) {
				id := messages.PartitionID{Topic: t.ID, Index: index}
				committed, has := g.Offsets[id]
				if !has {
					committed = consumer.NoCommit
				}
				if leader := leaders[id]; leader != nil {
					s.put(groupLag, consumer.Lag(committed, leader.LogStartOffset, leader.HighWatermark), name, t.Name, strconv.Itoa(int(index)))
				} else {
					unknown++
				}
			}
		}
		s.put(groupMembers, int64(g.Members), name)
		s.put(lagUnknown, int64(unknown), name)
	}
}

// topicsOf gives, in order of name, the topics that a group has committed to or is assigned.
func (s *scrape) topicsOf(g coordination.GroupOffsets) []*metadata.Topic {
	topics := make(map[*metadata.Topic]bool)
	for id := range g.Assigned {
		topics[s.view.TopicByID(id)] = true
	}
	for id, offset := range g.Offsets {
		if offset >= 0 { // Some clients commit -1 for no position.
			topics[s.view.TopicByID(id.Topic)] = true
		}
	}
	delete(topics, nil) // The coordinator's view may have topics that the scrape's lacks.
	return slices.SortedFunc(maps.Keys(topics), func(a, b *metadata.Topic) int { return strings.Compare(a.Name, b.Name) })
}

// committedOffsets leaves out the groups of a coordinator that does not answer in time.
func (s *scrape) committedOffsets() (groups []coordination.GroupOffsets) {
	topic := s.view.Topic(coordination.Groups.Topic)
	if topic == nil {
		return nil
	}
	answers, asked := make(chan []coordination.GroupOffsets, len(topic.Partitions)), 0
	for index := range int32(len(topic.Partitions)) {
		if coordinator := s.broker.Coordinator(coordination.Groups, index); coordinator != nil {
			asked++
			coordinator.Send(&coordination.ListCommittedOffsets{Reply: func(some []coordination.GroupOffsets) { answers <- some }})
		}
	}
	timeout := time.After(coordinatorTimeout)
	for ; asked > 0; asked-- {
		select {
		case some := <-answers:
			groups = append(groups, some...)
		case <-timeout:
			asked = 0
		}
	}
	slices.SortFunc(groups, func(a, b coordination.GroupOffsets) int { return strings.Compare(a.Group, b.Group) })
	return groups
}

// leaders asks the leaders of the topics' partitions for their offsets, all at once.
func (s *scrape) leaders(topics []*metadata.Topic) map[messages.PartitionID]*stats.Replica {
	led, seen := make(map[messages.NodeID][]messages.UUID), make(map[*metadata.Topic]bool)
	for _, t := range topics {
		for i := 0; i < len(t.Partitions) && !seen[t]; i++ {
			led[t.Partitions[i].Leader] = append(led[t.Partitions[i].Leader], t.ID)
		}
		seen[t] = true
	}
	delete(led, messages.NoNode)
	var answers []<-chan *stats.Broker
	for leader, ids := range led {
		answers = append(answers, s.ask(leader, &stats.Request{Replicas: true, Topics: slices.Compact(ids)}))
	}
	leaders := make(map[messages.PartitionID]*stats.Replica)
	for _, answer := range answers {
		status := cmp.Or(<-answer, new(stats.Broker))
		for i, r := range status.Replicas {
			if p := s.view.Partition(r.Partition); p != nil && p.Leader == status.Node && r.Role == stats.RoleLeader {
				leaders[r.Partition] = &status.Replicas[i]
			}
		}
	}
	return leaders
}

// label turns a name of any bytes into a label value, which must be UTF-8. No two names get the same one.
func label(name string) string {
	if len(name) > maxLabelBytes {
		digest := sha256.Sum256([]byte(name))
		return fmt.Sprintf("%q...%x", name[:maxLabelBytes/2], digest[:16])
	}
	if !utf8.ValidString(name) || strings.HasPrefix(name, `"`) {
		return strconv.Quote(name)
	}
	return name
}
