package controller

import (
	"github.com/troupe-mq/troupe/messages/metadata"
)

// higherLevel gives the highest feature level that all these brokers support, if that is
// above the cluster's. A broker that is fenced holds the level back, because it may return
// as an earlier release.
func (t *term) higherLevel(brokers []*metadata.Broker) (metadata.FeatureLevel, bool) {
	level := metadata.SupportedLevel
	for _, b := range brokers {
		p := t.peer(b.ID)
		if p == nil || b.Fenced || p.incarnation != b.Incarnation {
			return 0, false
		}
		level = min(level, p.level)
	}
	return level, len(brokers) > 0 && level > t.image.Level.OrFirst()
}
