package settings

import (
	"cmp"
	"strconv"
	"strings"
	"time"
)

// DecommissionedKey lists the brokers that are to hold no replica.
const DecommissionedKey = "balancer.decommissioned.brokers"

// Unthrottled as a rate means no limit.
const Unthrottled = -1

// Balancer is the settings that decide when replicas move, and how fast.
type Balancer struct {
	Enabled  bool
	Interval time.Duration
	MaxMoves int32
	// RebuildAfter is [Forever] if a dead broker's replicas wait for it.
	RebuildAfter   time.Duration
	Decommissioned []int32

	throttle int64
	// These two are 0 unless set.
	followerRate, leaderRate int64
}

// ReceiveRate gives the bytes a second at which the broker takes in replicas, or [Unthrottled].
func (b *Balancer) ReceiveRate() int64 { return cmp.Or(b.followerRate, b.throttle) }

// SendRate gives the bytes a second at which replicas are copied from the broker, or [Unthrottled].
func (b *Balancer) SendRate() int64 { return cmp.Or(b.leaderRate, Unthrottled) }

func balancerKeys(b *Balancer) []key {
	return []key{
		{name: "balancer.enable", def: "true", parser: boolean(&b.Enabled), scope: clusterWide,
			doc: "Troupe's own. Even out replicas and preferred leaders, and rebuild the replicas of dead brokers. Decommissioning works either way."},
		{name: "balancer.interval.ms", def: "5000", parser: duration[int32](&b.Interval, ms, 1), scope: clusterWide,
			doc: "Troupe's own. How often the controller checks the balance."},
		{name: "balancer.max.moves", def: "6", parser: integer(&b.MaxMoves, 1), scope: clusterWide,
			doc: "Troupe's own. The balancer begins no copy while this many partitions are being copied."},
		{name: "balancer.rebuild.after.ms", def: "1800000", parser: duration[int64](&b.RebuildAfter, ms, -1), scope: clusterWide,
			doc: "Troupe's own. The replicas of a broker that stays down for this long are rebuilt on the others. -1 is never."},
		{name: DecommissionedKey, parser: brokerIDs(&b.Decommissioned), scope: clusterWide,
			doc: "Troupe's own. These brokers are emptied, and get no new replica. `troupe cluster decommission` sets it."},
		{name: "balancer.throttle.bytes.per.second", def: "52428800", parser: positiveOrMinusOne(&b.throttle), scope: perBroker,
			doc: "Troupe's own. How fast one broker catches up on the replicas that moves add to it, whoever began them. New writes come on top. -1 is no limit."},
		{name: "follower.replication.throttled.rate", parser: integer(&b.followerRate, 1), scope: perBroker,
			doc: "Overrides `balancer.throttle.bytes.per.second`. `kafka-reassign-partitions.sh --throttle` sets this and the next."},
		{name: "leader.replication.throttled.rate", parser: integer(&b.leaderRate, 1), scope: perBroker,
			doc: "How fast all other brokers together catch up on replicas from this one. They apply it, so it must be set live, or in every broker's file."},
	}
}

func brokerIDs(field *[]int32) parser {
	return eachOf(field, "a list of node IDs", func(item string) (int32, bool) {
		// Each ID has only one spelling, so that subtracting it from the list always works.
		id, err := strconv.ParseInt(item, 10, 32)
		return int32(id), err == nil && id >= 0 && item == strconv.FormatInt(id, 10)
	})
}

// topicValueLimit bounds a topic's value of a key. Kafka's tool for moves lists
// every replica that it throttles.
func topicValueLimit(name string) int {
	if strings.HasSuffix(name, ".replication.throttled.replicas") {
		return 30 * maxValueBytes
	}
	return maxValueBytes
}
