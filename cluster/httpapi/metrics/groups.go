package metrics

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/coordination"
	"github.com/troupe-mq/troupe/messages/stats"
)

const (
	// surveyTimeout is how long a scrape waits for this broker's coordinators.
	surveyTimeout = 2 * time.Second
	// maxGroups and maxLagSeries bound a scrape, as any client can make groups. Those
	// beyond the first have no series, and offsets beyond the second count as unknown.
	maxGroups    = 20_000
	maxLagSeries = 100_000
	// maxLabelBytes bounds a name, which may have 32 KiB and is repeated in every series.
	maxLabelBytes = 255
)

// groups gives the lag of the groups that this broker coordinates, so that each series
// comes from one broker. It reads the commits first and the ends after, so that no
// commit seems to lie beyond its partition's end.
func (s *scrape) groups() {
	groups := s.survey()
	groups = groups[:min(len(groups), maxGroups)]
	ends, room := s.highWatermarks(groups), maxLagSeries
	for _, g := range groups {
		name, unknown := label(g.Group), int64(0)
		for _, id := range slices.SortedFunc(maps.Keys(g.Offsets), messages.PartitionID.Compare) {
			switch end, known := ends[id]; {
			case g.Offsets[id] < 0: // Some clients commit -1 for no position.
			case !known || room == 0:
				unknown++
			default:
				room--
				s.put(groupLag, max(end-g.Offsets[id], 0), name, s.view.TopicByID(id.Topic).Name, strconv.Itoa(int(id.Index)))
			}
		}
		s.put(groupMembers, int64(g.Members), name)
		s.put(lagUnknown, unknown, name)
	}
}

// survey leaves out the groups of a coordinator that does not answer in time.
func (s *scrape) survey() (groups []coordination.GroupOffsets) {
	topic := s.view.Topic(coordination.Groups.Topic)
	if topic == nil {
		return nil
	}
	answers, asked := make(chan []coordination.GroupOffsets, len(topic.Partitions)), 0
	for index := range int32(len(topic.Partitions)) {
		if coordinator := s.node.Coordinator(coordination.Groups, index); coordinator != nil {
			asked++
			coordinator.Send(&coordination.ListCommittedOffsets{Reply: func(share []coordination.GroupOffsets) { answers <- share }})
		}
	}
	timeout := time.After(surveyTimeout)
	for ; asked > 0; asked-- {
		select {
		case share := <-answers:
			groups = append(groups, share...)
		case <-timeout:
			asked = 0
		}
	}
	slices.SortFunc(groups, func(a, b coordination.GroupOffsets) int { return strings.Compare(a.Group, b.Group) })
	return groups
}

// highWatermarks asks the leaders of the groups' partitions, all at once.
func (s *scrape) highWatermarks(groups []coordination.GroupOffsets) map[messages.PartitionID]int64 {
	topicsByLeader := make(map[messages.NodeID]map[messages.UUID]bool)
	for _, g := range groups {
		for id := range g.Offsets {
			if p := s.view.Partition(id); p != nil && p.Leader != messages.NoNode {
				if topicsByLeader[p.Leader] == nil {
					topicsByLeader[p.Leader] = make(map[messages.UUID]bool)
				}
				topicsByLeader[p.Leader][id.Topic] = true
			}
		}
	}
	var answers []<-chan *stats.Broker
	for leader, topics := range topicsByLeader {
		answers = append(answers, s.ask(leader, &stats.Request{Replicas: true, Topics: slices.Collect(maps.Keys(topics))}))
	}
	ends := make(map[messages.PartitionID]int64)
	for _, answer := range answers {
		status := <-answer
		if status == nil {
			continue
		}
		for _, r := range status.Replicas {
			if p := s.view.Partition(r.Partition); p != nil && p.Leader == status.Node && r.Role == stats.RoleLeader {
				ends[r.Partition] = r.HighWatermark
			}
		}
	}
	return ends
}

// label makes any bytes a label's value, which must be UTF-8. No two names get the same one.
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
