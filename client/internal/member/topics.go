package member

import (
	"context"
	"slices"

	"github.com/troupe-mq/troupe/client/internal/cluster"
)

// subscribe returns once the topics are known, and reports false if the member was closed first.
func (m *Member) subscribe() bool {
	if m.config.Pattern == nil {
		m.config.Cluster.Track(m.config.Topics...)
		m.topics.Store(&m.config.Topics)
		return true
	}
	if !m.match() {
		return false
	}
	m.running.Go(func() {
		for open := true; open; {
			open = cluster.Sleep(m.ctx, m.config.PatternInterval) == nil && m.match()
		}
	})
	return true
}

// match subscribes to the topics that the pattern matches now.
func (m *Member) match() bool {
	for attempt := 0; ; attempt++ {
		metadata, err := m.config.Cluster.Describe(m.ctx, nil)
		if err == nil {
			topics := []string{}
			for name, topic := range metadata.Topics {
				if !topic.Internal && m.config.Pattern.MatchString(name) {
					topics = append(topics, name)
				}
			}
			slices.Sort(topics)
			m.config.Cluster.Track(topics...)
			m.topics.Store(&topics)
			return true
		}
		pause, over := m.handleError(m.ctx, err, attempt)
		if over != nil || cluster.Sleep(m.ctx, pause) != nil {
			return false
		}
	}
}

// subscription is sorted, and must not be changed.
func (m *Member) subscription() []string { return *m.topics.Load() }

// partitionCounts waits for fresh metadata, and returns each topic's number of partitions, or 0 if it is
// missing.
func (m *Member) partitionCounts(ctx context.Context, topics []string) (map[string]int32, error) {
	m.config.Cluster.Track(topics...)
	for metadata := m.config.Cluster.Metadata(); ; {
		m.config.Cluster.Refresh()
		select {
		case <-metadata.Stale:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		metadata = m.config.Cluster.Metadata()
		sizes := map[string]int32{}
		for _, name := range topics {
			if topic := metadata.Topics[name]; topic != nil {
				sizes[name] = int32(len(topic.Partitions))
			}
		}
		if len(sizes) == len(topics) {
			return sizes, nil
		}
	}
}

// countsChanged reports whether the cached metadata differs from sizes. While a topic is missing, it asks for
// a refresh.
func (m *Member) countsChanged(sizes map[string]int32) bool {
	metadata := m.config.Cluster.Metadata()
	for name, size := range sizes {
		if topic := metadata.Topics[name]; topic != nil && int32(len(topic.Partitions)) != size {
			return true
		}
		if size == 0 {
			m.config.Cluster.Refresh()
		}
	}
	return false
}
