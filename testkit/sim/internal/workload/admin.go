package workload

import (
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/settings"
	"github.com/troupe-mq/troupe/testkit/internal/sched"
)

const (
	adminTimeout  = 2 * time.Second
	maxPartitions = 4
)

// changeCluster makes one change to the cluster.
func (c *client) changeCluster() {
	p := sched.Pick(c.Loop, c.live()...)
	switch c.Loop.Rand.IntN(6) {
	case 0:
		c.growTopic(p.topic)
	case 1, 2:
		if !c.movesHeld {
			c.reassign(p)
		}
	case 3:
		c.elect()
	case 4:
		c.deleteRecords(sched.Pick(c.Loop, c.permanent()...))
	default:
		if i := slices.IndexFunc(c.topics, func(t *topic) bool { return t.Transient && !t.deleted }); i >= 0 {
			c.deleteTopic(c.topics[i])
			c.createTopic(c.topics[i].TopicPlan)
		}
	}
}

// HoldMoves says whether the admin is kept from starting or cancelling moves. Each cancellation restarts a
// throttled copy, so no time could be set within which a dead broker must be rebuilt.
func (w *Workload) HoldMoves(held bool) { w.movesHeld = held }

// expectAdmin is expect, but also counts a success.
func (c *client) expectAdmin(api kmsg.Key, subject string, code messages.Code, allowed ...*kerr.Error) bool {
	ok := c.expect(api, subject, code, allowed...)
	if ok {
		c.failures = 0
		c.Count("clients", api.Name()+" succeeded")
		c.Note(c.name, "%s %s: done", api.Name(), subject)
	}
	return ok
}

// createTopic retries until some broker shows the topic under an ID that the workload has not seen before.
func (c *client) createTopic(plan TopicPlan) {
	asked := kmsg.NewCreateTopicsRequestTopic()
	asked.Topic, asked.NumPartitions, asked.ReplicationFactor = plan.Name, plan.Partitions, plan.Replicas
	for _, setting := range plan.Config {
		asked.Configs = append(asked.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: setting[0], Value: &setting[1]})
	}
	for ; ; c.backOff() {
		request := versioned(c, 2, kmsg.NewPtrCreateTopicsRequest())
		request.TimeoutMillis = millis(adminTimeout)
		request.Topics = []kmsg.CreateTopicsRequestTopic{asked}
		if response := call[*kmsg.CreateTopicsResponse](c, c.anyBroker(), request, adminTimeout); response != nil {
			c.expectAdmin(kmsg.CreateTopics, plan.Name, response.Topics[0].ErrorCode, kerr.TopicAlreadyExists, kerr.InvalidReplicationFactor)
		}
		found := c.metadata(plan.Name)
		if found != nil && !slices.ContainsFunc(c.topics, func(t *topic) bool { return t.id == found.TopicID }) {
			t := &topic{TopicPlan: plan, id: found.TopicID}
			c.grow(t, len(found.Partitions))
			c.topics = append(c.topics, t)
			return
		}
	}
}

// deleteTopic tries until a broker says that the topic is gone.
func (c *client) deleteTopic(t *topic) {
	t.deleted = true
	for _, p := range t.partitions {
		p.Deleted()
	}
	request := versioned(c, 6, kmsg.NewPtrDeleteTopicsRequest())
	request.TimeoutMillis = millis(adminTimeout)
	request.Topics = []kmsg.DeleteTopicsRequestTopic{{TopicID: t.id}}
	for ; ; c.backOff() {
		if response := call[*kmsg.DeleteTopicsResponse](c, c.anyBroker(), request, adminTimeout); response != nil {
			if code := response.Topics[0].ErrorCode; c.expectAdmin(kmsg.DeleteTopics, t.Name, code) || code == kerr.UnknownTopicID.Code {
				return
			}
		}
	}
}

func (c *client) growTopic(t *topic) {
	if len(t.partitions) >= maxPartitions {
		return
	}
	request := versioned(c, 0, kmsg.NewPtrCreatePartitionsRequest())
	request.TimeoutMillis = millis(adminTimeout)
	request.Topics = []kmsg.CreatePartitionsRequestTopic{{Topic: t.Name, Count: int32(len(t.partitions) + 1)}}
	if response := call[*kmsg.CreatePartitionsResponse](c, c.anyBroker(), request, adminTimeout); response != nil {
		c.expectAdmin(kmsg.CreatePartitions, t.Name, response.Topics[0].ErrorCode, kerr.InvalidPartitions, kerr.InvalidReplicationFactor)
	}
	if found := c.metadata(t.Name); found != nil && found.TopicID == t.id {
		c.grow(t, len(found.Partitions))
	}
}

// reassign moves a partition to at least min.insync.replicas random brokers, or cancels a move.
func (c *client) reassign(p *partition) {
	var replicas []int32
	if !c.Loop.OneIn(5) {
		least := c.plan.Guarantees.MinISR
		for _, i := range c.Loop.Rand.Perm(int(c.plan.Brokers))[:least+c.Loop.Rand.IntN(min(int(c.plan.Brokers), 4)-least+1)] {
			replicas = append(replicas, int32(i+1))
		}
	}
	c.Note(c.name, "asks to move %s to %v", p.name, replicas)
	request := versioned(c, 0, kmsg.NewPtrAlterPartitionAssignmentsRequest())
	request.TimeoutMillis = millis(adminTimeout)
	request.Topics = []kmsg.AlterPartitionAssignmentsRequestTopic{{
		Topic: p.topic.Name, Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{{Partition: p.index, Replicas: replicas}},
	}}
	response := call[*kmsg.AlterPartitionAssignmentsResponse](c, c.anyBroker(), request, adminTimeout)
	if response != nil && c.expect(kmsg.AlterPartitionAssignments, p.name, response.ErrorCode) {
		c.expectAdmin(kmsg.AlterPartitionAssignments, p.name, response.Topics[0].Partitions[0].ErrorCode,
			kerr.NoReassignmentInProgress, kerr.InvalidReplicaAssignment)
	}
}

// elect asks for the preferred leader of every partition.
func (c *client) elect() {
	request := versioned(c, 1, kmsg.NewPtrElectLeadersRequest())
	request.TimeoutMillis = millis(adminTimeout)
	if response := call[*kmsg.ElectLeadersResponse](c, c.anyBroker(), request, adminTimeout); response != nil {
		c.expectAdmin(kmsg.ElectLeaders, "everywhere", response.ErrorCode)
	}
}

func (c *client) deleteRecords(p *partition) {
	l, known := c.leaderOf(p)
	if !known || p.topic.Compacted {
		return
	}
	offset := c.Loop.Rand.Int64N(p.knownCommitted + 1)
	p.Trim(offset)
	p.trimmed = max(p.trimmed, offset)
	c.Note(c.name, "asks to delete the records of %s before offset %d", p.name, offset)
	request := versioned(c, 0, kmsg.NewPtrDeleteRecordsRequest())
	request.TimeoutMillis = millis(adminTimeout)
	request.Topics = []kmsg.DeleteRecordsRequestTopic{{
		Topic: p.topic.Name, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Partition: p.index, Offset: offset}},
	}}
	response := call[*kmsg.DeleteRecordsResponse](c, l.node, request, adminTimeout)
	if response == nil || !c.expectAdmin(kmsg.DeleteRecords, p.name, response.Topics[0].Partitions[0].ErrorCode, kerr.OffsetOutOfRange) {
		c.forgetLeader(p)
	}
}

// Decommission starts a client that asks, until it is answered, for a broker to be
// decommissioned or for that to be undone.
func (w *Workload) Decommission(node int32, undo bool) {
	op := kmsg.IncrementalAlterConfigOpAppend
	if undo {
		op = kmsg.IncrementalAlterConfigOpSubtract
	}
	w.spawn("operator", func(c *client) {
		request := versioned(c, 0, kmsg.NewPtrIncrementalAlterConfigsRequest())
		request.Resources = []kmsg.IncrementalAlterConfigsRequestResource{{
			ResourceType: kmsg.ConfigResourceTypeBroker,
			Configs:      []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: settings.DecommissionedKey, Op: op, Value: new(fmt.Sprint(node))}},
		}}
		for ; !c.ending; c.backOff() {
			if response := call[*kmsg.IncrementalAlterConfigsResponse](c, c.anyBroker(), request, adminTimeout); response != nil {
				code := response.Resources[0].ErrorCode
				if c.expectAdmin(kmsg.IncrementalAlterConfigs, fmt.Sprint("broker ", node), code, kerr.InvalidConfig) || code == kerr.InvalidConfig.Code {
					return
				}
			}
		}
	})
}
