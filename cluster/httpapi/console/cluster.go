package console

import (
	"net"
	"slices"
	"strconv"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/coordination"
	"github.com/troupe-mq/troupe/messages/health"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/stats"
)

// partitionCounts counts the partitions in each state. One partition may be in several.
type partitionCounts struct {
	Offline         int `json:"offline"`
	UnderMinISR     int `json:"underMinIsr"`
	UnderReplicated int `json:"underReplicated"`
	Moving          int `json:"moving"`
}

func (h *partitionCounts) add(t *metadata.Topic) {
	for _, p := range t.Partitions {
		if p.Leader == messages.NoNode {
			h.Offline++
		}
		if len(p.ISR) < int(p.MinISR) {
			h.UnderMinISR++
		}
		if health.Lagging(p) {
			h.UnderReplicated++
		}
		if p.Reassigning() {
			h.Moving++
		}
	}
}

// clusterAnswer counts only the topics that the caller may describe.
type clusterAnswer struct {
	ID           string                `json:"id"`
	AnsweredBy   messages.NodeID       `json:"answeredBy"`
	Controller   *messages.NodeID      `json:"controller"`
	FeatureLevel metadata.FeatureLevel `json:"featureLevel"`
	Topics       int                   `json:"topics"`
	Partitions   int                   `json:"partitions"`
	Health       partitionCounts       `json:"health"`
	Check        checkAnswer           `json:"check"`
	Brokers      []*brokerAnswer       `json:"brokers"`
	Unreachable  []unreachableBroker   `json:"unreachable"`
}

// checkAnswer is the health of the whole cluster, whichever topics the caller may describe.
type checkAnswer struct {
	Healthy      bool             `json:"healthy"`
	Failover     health.Failover  `json:"failover"`
	FailoverText string           `json:"failoverText"`
	Problems     []health.Problem `json:"problems"`
}

type brokerAnswer struct {
	ID             messages.NodeID  `json:"id"`
	Rack           string           `json:"rack"`
	State          string           `json:"state"`
	DiskState      string           `json:"diskState"`
	Decommissioned bool             `json:"decommissioned"`
	Listeners      []listenerAnswer `json:"listeners"`
	Leaders        int              `json:"leaders"`
	Replicas       int              `json:"replicas"`
	Status         *statusAnswer    `json:"status"`
}

type listenerAnswer struct {
	Name    string `json:"name"`
	Address string `json:"address"`
}

// statusAnswer has counters that start at zero when StartedAt changes.
type statusAnswer struct {
	Time          int64       `json:"time"`
	StartedAt     int64       `json:"startedAt"`
	BytesIn       int64String `json:"bytesIn"`
	BytesOut      int64String `json:"bytesOut"`
	RecordsIn     int64String `json:"recordsIn"`
	Requests      int64String `json:"requests"`
	ActorRestarts int64       `json:"actorRestarts"`
	Disk          *diskAnswer `json:"disk"`
}

type diskAnswer struct {
	TotalBytes  int64 `json:"totalBytes"`
	UsableBytes int64 `json:"usableBytes"`
}

func brokerState(b *metadata.Broker) string {
	switch {
	case b.Fenced:
		return "fenced"
	case b.Draining:
		return "stopping"
	}
	return "active"
}

func describeCluster(c *call) (any, error) {
	checked := make(chan health.Report, 1)
	c.Broker.Health(false, func(report health.Report) { checked <- report })
	answer := clusterAnswer{ID: c.View.ClusterID, AnsweredBy: c.View.Self, Controller: nodeOrNull(c.View.Controller), FeatureLevel: c.View.Level.OrFirst()}
	byID := make(map[messages.NodeID]*brokerAnswer)
	answer.Brokers = mapped(c.View.Brokers, func(b *metadata.Broker) *brokerAnswer {
		byID[b.ID] = &brokerAnswer{
			ID: b.ID, Rack: b.Rack, State: brokerState(b), DiskState: b.DiskState.String(),
			Decommissioned: slices.Contains(c.View.Settings.Balancer.Decommissioned, b.ID),
			Listeners: mapped(b.Endpoints, func(e metadata.Endpoint) listenerAnswer {
				return listenerAnswer{e.Listener, net.JoinHostPort(e.Host, strconv.Itoa(int(e.Port)))}
			}),
		}
		return byID[b.ID]
	})
	for t := range c.View.Topics.All() {
		if !c.seesTopic(t.Name) {
			continue
		}
		if !coordination.IsInternalTopic(t.Name) {
			answer.Topics++
		}
		answer.Partitions += len(t.Partitions)
		answer.Health.add(t)
		for _, p := range t.Partitions {
			for _, id := range p.Replicas {
				if b := byID[id]; b != nil {
					b.Replicas++
					if id == p.Leader {
						b.Leaders++
					}
				}
			}
		}
	}
	answer.Unreachable = c.eachBroker(func(id messages.NodeID) error {
		s, err := c.statusOf(id, stats.Request{})
		if err != nil || !c.seesCluster() {
			return err
		}
		byID[id].Status = &statusAnswer{
			Time: s.UnixMilli, StartedAt: s.StartedAt, ActorRestarts: s.Restarts, Requests: int64String(s.Requests),
			BytesIn: int64String(s.Traffic.BytesIn), BytesOut: int64String(s.Traffic.BytesOut), RecordsIn: int64String(s.Traffic.RecordsIn),
		}
		if s.Disk.Error == "" {
			byID[id].Status.Disk = &diskAnswer{s.Disk.TotalBytes, s.Disk.UsableBytes}
		}
		return nil
	})
	report := <-checked
	if !c.seesCluster() {
		report = report.Redacted()
	}
	answer.Check = checkAnswer{report.Healthy(), report.Failover, report.FailoverText(), report.Problems}
	return answer, nil
}
