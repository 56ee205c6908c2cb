package settings

import (
	"math"
	"time"
)

// key is one row of the table, bound to the field that it sets.
type key struct {
	// topic is the key's name on a topic and name its name on a broker. Either may be empty.
	topic, name string
	// def is the default. It is empty if there is none, or if an alias gives it.
	def string
	parser
	// aliases are other broker names for the key, in falling order of precedence.
	aliases []alias
	scope   scope
	doc     string
}

// alias is another name for a key. Its value is multiplied by factor, unless that is 0.
type alias struct {
	name   string
	factor int64
	def    string
}

// scope says where a broker key may be changed while the cluster runs.
type scope uint8

const (
	readOnly scope = iota
	// clusterWide keys are the controller's to apply, so brokers may not differ.
	clusterWide
	perBroker
)

// section is a run of keys under one heading of the reference page.
type section struct {
	title string
	keys  []key
}

const (
	maxInt   = "2147483647"
	maxLong  = "9223372036854775807"
	minuteMs = 60_000
	hourMs   = 60 * minuteMs
	ms       = time.Millisecond

	// MinSegmentBytes is the least value of segment.bytes. internal.segment.bytes may go lower.
	MinSegmentBytes = 1 << 20
)

func topicKeys(t *Topic) []key {
	return []key{
		{topic: "cleanup.policy", name: "log.cleanup.policy", def: "delete", parser: cleanupPolicy(t), scope: perBroker,
			doc: "`delete` drops old segments, `compact` keeps the last record of each key. Both may be given; an empty list keeps everything."},
		{topic: "retention.ms", name: "log.retention.ms", parser: integer(&t.RetentionMs, -1), scope: perBroker,
			aliases: []alias{{"log.retention.minutes", minuteMs, ""}, {"log.retention.hours", hourMs, "168"}},
			doc:     "A segment is deleted once its newest record is this old. -1 is no limit."},
		{topic: "retention.bytes", name: "log.retention.bytes", def: "-1", parser: integer(&t.RetentionBytes, math.MinInt64), scope: perBroker,
			doc: "A partition's oldest segment is deleted while the others hold at least this much. -1 is no limit."},
		{topic: "segment.bytes", name: "log.segment.bytes", def: "1073741824", parser: integer(&t.SegmentBytes, MinSegmentBytes), scope: perBroker,
			doc: "The size at which a segment is closed. Smaller segments let retention and compaction act sooner, and make more files."},
		{topic: "internal.segment.bytes", parser: integer(&t.SegmentBytes, 1),
			doc: "Overrides `segment.bytes` with no lower limit, for tests."},
		{topic: "segment.ms", name: "log.roll.ms", parser: integer(&t.SegmentMs, 1), scope: perBroker,
			aliases: []alias{{"log.roll.hours", hourMs, "168"}},
			doc:     "The age at which a segment is closed even though it is not full."},
		{topic: "segment.jitter.ms", name: "log.roll.jitter.ms", parser: integer(&t.SegmentJitterMs, 0), scope: perBroker,
			aliases: []alias{{"log.roll.jitter.hours", hourMs, "0"}},
			doc:     "Up to this much is taken off `segment.ms`, so that partitions do not all roll together."},
		{topic: "segment.index.bytes", name: "log.index.size.max.bytes", def: "10485760", parser: integer(&t.SegmentIndexBytes, 4), scope: perBroker,
			doc: "A segment is closed when one of its indexes reaches this size."},
		{topic: "index.interval.bytes", name: "log.index.interval.bytes", def: "4096", parser: integer(&t.IndexIntervalBytes, 0), scope: perBroker,
			doc: "Log bytes between index entries. Fewer shorten a lookup's scan and enlarge the index."},
		{topic: "flush.messages", name: "log.flush.interval.messages", def: maxLong, parser: integer(&t.FlushMessages, 1), scope: perBroker,
			doc: "Sync to disk after this many records. At 1 every answer waits for an fsync, so even a lone broker survives a power cut."},
		{topic: "flush.ms", name: "log.flush.interval.ms", parser: duration[int64](&t.FlushInterval, ms, 0), scope: perBroker,
			aliases: []alias{{"log.flush.scheduler.interval.ms", 1, maxLong}},
			doc:     "Sync to disk when a record has been unsynced for this long."},
		{topic: "delete.retention.ms", name: "log.cleaner.delete.retention.ms", def: "86400000", parser: integer(&t.DeleteRetentionMs, 0), scope: perBroker,
			doc: "How long compaction keeps a tombstone. A reader that takes longer over the log may miss a deletion."},
		{topic: "min.cleanable.dirty.ratio", name: "log.cleaner.min.cleanable.ratio", def: "0.5", parser: ratio(&t.MinCleanableDirtyRatio), scope: perBroker,
			doc: "The share of a log that must be uncompacted before compaction runs. Lower saves disk space and costs more I/O."},
		{topic: "min.compaction.lag.ms", name: "log.cleaner.min.compaction.lag.ms", def: "0", parser: integer(&t.MinCompactionLagMs, 0), scope: perBroker,
			doc: "Compaction leaves records younger than this alone."},
		{topic: "max.compaction.lag.ms", name: "log.cleaner.max.compaction.lag.ms", def: maxLong, parser: integer(&t.MaxCompactionLagMs, 1), scope: perBroker,
			doc: "A record this old makes its log due for compaction, whatever the dirty ratio."},
		{topic: "max.message.bytes", name: "message.max.bytes", def: "1048588", parser: integer(&t.MaxMessageBytes, 0), scope: perBroker,
			doc: "The largest record batch accepted, as compressed."},
		{topic: "max.decompressed.message.bytes", name: "max.decompressed.message.bytes", def: "2147483639",
			parser: integer(&t.MaxDecompressedBytes, 1), scope: perBroker,
			doc: "The most that one record of a compressed batch may expand to. Above 64 MiB none is accepted."},
		{topic: "compression.type", name: "compression.type", def: "producer", scope: perBroker,
			parser: choice(&t.Compression, "producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"),
			doc:    "The codec of stored batches. `producer` stores them as sent; any other value re-encodes those that differ, at a cost in CPU."},
		{topic: "message.timestamp.type", name: "log.message.timestamp.type", def: "CreateTime", parser: toggle(&t.LogAppendTime, "LogAppendTime", "CreateTime", "one of CreateTime, LogAppendTime"), scope: perBroker,
			doc: "Whether a record carries the producer's time or the leader's."},
		{topic: "message.timestamp.before.max.ms", name: "log.message.timestamp.before.max.ms", def: maxLong, parser: integer(&t.TimestampBeforeMaxMs, 0), scope: perBroker,
			doc: "Under `CreateTime`, a record further behind the broker's clock is refused."},
		{topic: "message.timestamp.after.max.ms", name: "log.message.timestamp.after.max.ms", def: "3600000", parser: integer(&t.TimestampAfterMaxMs, 0), scope: perBroker,
			doc: "Under `CreateTime`, a record further ahead of the broker's clock is refused."},
		{topic: "min.insync.replicas", name: "min.insync.replicas", def: "1", parser: integer(&t.MinInsyncReplicas, 1), scope: clusterWide,
			doc: "With fewer in-sync replicas, `acks=all` is refused and the high watermark stands still. It is capped at the replication factor."},
		{topic: "unclean.leader.election.enable", name: "unclean.leader.election.enable", def: "false", parser: boolean(&t.UncleanLeaderElection), scope: clusterWide,
			doc: "When no replica known to be complete is running, elect one that may lack committed records rather than wait."},
	}
}

func sections(b *Broker) []section {
	return []section{
		{"Topics", topicKeys(&b.Topic)},
		{"Identity and listeners", identityKeys(b)},
		{"Access control", accessKeys(&b.Access)},
		{"TLS and sign-in", transportKeys(&b.Transport)},
		{"Connections and requests", requestKeys(b)},
		{"Limits", limitKeys(&b.Limits)},
		{"Creating and deleting topics", creationKeys(b)},
		{"Log upkeep", upkeepKeys(b)},
		{"Replication and elections", replicationKeys(b)},
		{"Balancing", balancerKeys(&b.Balancer)},
		{"Groups and offsets", groupKeys(b)},
		{"Transactions", transactionKeys(b)},
		{"Monitoring", monitoringKeys(&b.Monitoring)},
		{"Web console", consoleKeys(b)},
	}
}

func identityKeys(b *Broker) []key {
	return []key{
		{name: "node.id", def: "1", parser: integer(&b.NodeID, 0), aliases: []alias{{name: "broker.id"}},
			doc: "The broker's ID, unique in its cluster. `--node-id` sets it."},
		{name: "broker.rack", parser: text(&b.Rack),
			doc: "The broker's failure domain. A partition's replicas are spread over as many racks as possible. `--rack` sets it."},
		{name: "log.dirs", def: "./troupe-data", parser: folder(&b.DataDir), aliases: []alias{{name: "log.dir"}},
			doc: "The data folder. There is only one. `--data-dir` sets it."},
		{name: "listeners", def: "PLAINTEXT://127.0.0.1:9092", parser: listeners(&b.Listeners),
			doc: "Where to accept Kafka clients. An empty host is every interface. `--listen` sets it."},
		{name: "advertised.listeners", parser: listeners(&b.AdvertisedListeners),
			doc: "The addresses that clients are told to use, where they differ from `listeners`. `--advertise` sets it."},
		{name: "listener.security.protocol.map", parser: list(&b.listenerProtocols),
			doc: "`NAME:PROTOCOL` for each listener with a name of its own. The protocols are `PLAINTEXT`, `SSL`, `SASL_PLAINTEXT` and `SASL_SSL`. For a listener's own settings, see [security](security.md)."},
		{name: "controller.listener.names", parser: list(&b.controllerListeners),
			doc: "Listeners with these names are not opened: they serve Kafka's own controller quorum."},
	}
}

func requestKeys(b *Broker) []key {
	return []key{
		{name: "socket.request.max.bytes", def: "104857600", parser: integer(&b.RequestMaxBytes, 1),
			doc: "A larger request closes its connection."},
		{name: "queued.max.request.bytes", def: "-1", parser: integer(&b.QueuedMaxRequestBytes, -1),
			doc: "Sockets are not read while unhandled requests hold this many bytes. -1 is 128 MiB. Decoding and large answers get half as much again."},
		{name: "connections.max.idle.ms", def: "600000", parser: duration[int64](&b.ConnectionsMaxIdle, ms, -1),
			doc: "A client connection that is idle for this long is closed. -1 is no limit."},
		{name: "max.connections", def: "50000", parser: integer(&b.MaxConnections, 0),
			doc: "The most client connections at one time. Unless it is set, half of the process's limit on open files caps it."},
		{name: "max.connections.per.ip", def: "20000", parser: integer(&b.MaxConnectionsPerIP, 0),
			doc: "The most client connections from one address. Unless it is set, a quarter of the limit on open files caps it."},
		{name: "fetch.max.bytes", def: "57671680", parser: integer(&b.FetchMaxBytes, 1024),
			doc: "The most record bytes in a Fetch response, whatever the client asks. A first batch that is larger is still sent."},
		{name: "max.incremental.fetch.session.cache.slots", def: "1000", parser: integer(&b.FetchSessionSlots, 0),
			doc: "The most fetch sessions kept. A client without one names every partition in every Fetch."},
		{name: "max.request.partition.size.limit", def: "2000", parser: integer(&b.MaxRequestPartitions, 1),
			doc: "The most partitions in one page of DescribeTopicPartitions."},
	}
}

func creationKeys(b *Broker) []key {
	return []key{
		{name: "auto.create.topics.enable", def: "true", parser: boolean(&b.AutoCreateTopics),
			doc: "Create a missing topic when a client that allows it asks for its metadata."},
		{name: "delete.topic.enable", def: "true", parser: boolean(&b.DeleteTopics),
			doc: "Whether topics may be deleted."},
		{name: "num.partitions", def: "1", parser: integer(&b.NumPartitions, 1), scope: clusterWide,
			doc: "The partitions of a topic that is created without a count."},
		{name: "default.replication.factor", def: "-1", parser: positiveOrMinusOne(&b.DefaultReplicationFactor), scope: clusterWide,
			doc: "The replicas of a topic that is created without a count. -1 is the number of registered brokers up to 3, and such topics gain replicas as brokers join."},
		{name: "cluster.max.partitions", def: "200000", parser: integer(&b.MaxPartitions, 1), scope: clusterWide,
			doc: "Troupe's own. A request that would take the cluster past this many partitions is refused. Internal topics are always created."},
	}
}

func upkeepKeys(b *Broker) []key {
	return []key{
		{name: "log.retention.check.interval.ms", def: "300000", parser: duration[int64](&b.RetentionCheckInterval, ms, 1),
			doc: "Retention acts when a segment falls due, without polling. A segment stays for this long after its last append, or for `retention.ms` if less, however old its timestamps."},
		{name: "log.flush.offset.checkpoint.interval.ms", def: "60000", parser: duration[int32](&b.CheckpointInterval, ms, 1),
			doc: "How often a log that has changed records its recovery point. A restart checks only what lies past it."},
		{name: "log.cleaner.backoff.ms", def: "15000", parser: duration[int64](&b.CleanerBackoff, ms, 0), scope: perBroker,
			doc: "How long compaction rests when it finds nothing to do."},
		{name: "log.cleaner.dedupe.buffer.size", def: "134217728", parser: integer(&b.CleanerBufferBytes, 1024),
			doc: "The most memory for compaction's table of keys. With less, a log with many keys takes more passes."},
		{name: "log.scrub.bytes.per.second", def: "4194304", parser: integer(&b.ScrubBytesPerSecond, 0),
			doc: "Troupe's own. How fast stored batches are re-read in the background to find damage. 0 turns the scrub off."},
		{name: "log.scrub.interval.ms", def: "604800000", parser: duration[int64](&b.ScrubInterval, ms, 1), scope: perBroker,
			doc: "Troupe's own. The pause between two scrubs of one log."},
		{name: "producer.id.expiration.ms", def: "86400000", parser: duration[int32](&b.ProducerIDExpiration, ms, 1), scope: perBroker,
			doc: "A partition forgets a producer that has been silent for this long, and can no longer spot its duplicates."},
	}
}

func replicationKeys(b *Broker) []key {
	return []key{
		{name: "replica.lag.time.max.ms", def: "30000", parser: duration[int64](&b.ReplicaLagTimeMax, ms, 1),
			doc: "A follower leaves the ISR this long after the first append that it still lacks. Until then `acks=all` waits for it."},
		{name: "replica.fetch.wait.max.ms", def: "500", parser: duration[int32](&b.ReplicaFetchWaitMax, ms, 0),
			doc: "How long a follower's Fetch waits at the leader for data."},
		{name: "replica.fetch.min.bytes", def: "1", parser: integer(&b.ReplicaFetchMinBytes, 0),
			doc: "How much data ends that wait. More makes fewer fetches and delays `acks=all`."},
		{name: "replica.fetch.max.bytes", def: "1048576", parser: integer(&b.ReplicaFetchMaxBytes, 0),
			doc: "The most that a follower fetches of one partition at a time. A first batch that is larger is still sent."},
		{name: "replica.fetch.response.max.bytes", def: "10485760", parser: integer(&b.ReplicaFetchResponseMaxBytes, 0),
			doc: "The most that a follower fetches from one broker at a time."},
		{name: "replica.fetch.backoff.ms", def: "1000", parser: duration[int32](&b.ReplicaFetchBackoff, ms, 0),
			doc: "The longest that a follower waits after a failed fetch."},
		{name: "replica.socket.timeout.ms", def: "30000", parser: duration[int32](&b.ReplicaSocketTimeout, ms, 1),
			doc: "A follower gives up on a Fetch that has had no answer for this long."},
		{name: "broker.session.timeout.ms", def: "2000", parser: duration[int32](&b.BrokerSessionTimeout, ms, 1),
			doc: "The controller fences a broker that is silent for this long. Shorter fails over sooner and mistakes more pauses for deaths."},
		{name: "unclean.recovery.wait.ms", def: "300000", parser: duration[int64](&b.UncleanRecoveryWait, ms, 0), scope: clusterWide,
			doc: "Troupe's own. When no replica of a partition is known to be complete, how long to wait for all of them before settling for the last known candidates."},
		{name: "auto.leader.rebalance.enable", def: "true", parser: boolean(&b.AutoLeaderRebalance),
			doc: "Hand leadership back to each partition's first replica once that is in sync."},
		{name: "leader.imbalance.check.interval.seconds", def: "300", parser: duration[int64](&b.LeaderImbalanceCheckInterval, time.Second, 1),
			doc: "How often to do so."},
		{name: "controlled.shutdown.enable", def: "true", parser: boolean(&b.ControlledShutdown),
			doc: "Hand leadership to other brokers before stopping."},
	}
}

func groupKeys(b *Broker) []key {
	return []key{
		{name: "group.initial.rebalance.delay.ms", def: "0", parser: duration[int32](&b.GroupInitialRebalanceDelay, ms, 0),
			doc: "How long an empty classic group waits for more members before its first rebalance."},
		{name: "group.min.session.timeout.ms", def: "6000", parser: duration[int32](&b.GroupMinSessionTimeout, ms, 0),
			doc: "The shortest session that a member of a classic group may ask for."},
		{name: "group.max.session.timeout.ms", def: "1800000", parser: duration[int32](&b.GroupMaxSessionTimeout, ms, 0),
			doc: "The longest session that a member of a classic group may ask for."},
		{name: "group.max.size", def: "10000", parser: integer(&b.GroupMaxSize, 1),
			doc: "The most members of a classic group."},
		{name: "group.consumer.session.timeout.ms", def: "45000", parser: duration[int32](&b.ConsumerSessionTimeout, ms, 1),
			doc: "Under `group.protocol=consumer`, a member that is silent for this long is removed."},
		{name: "group.consumer.heartbeat.interval.ms", def: "5000", parser: duration[int32](&b.ConsumerHeartbeatInterval, ms, 1),
			doc: "How often such members send heartbeats, and so how soon they learn of a new assignment."},
		{name: "group.consumer.max.size", def: "10000", parser: integer(&b.ConsumerMaxSize, 1),
			doc: "The most members of such a group."},
		{name: "group.consumer.assignors", def: "uniform,range", parser: someOf(&b.ConsumerAssignors, "", "uniform", "range"),
			doc: "The assignors that such members may ask for. The first is the default."},
		{name: "group.consumer.migration.policy", def: "bidirectional",
			parser: anyCase(choice(&b.ConsumerMigrationPolicy, "bidirectional", "upgrade", "downgrade", "disabled")),
			doc:    "Which way a live group may move between the classic protocol and the consumer protocol."},
		{name: "offset.metadata.max.bytes", def: "4096", parser: integer(&b.OffsetMetadataMaxBytes, 0),
			doc: "The longest metadata string in an offset commit."},
		{name: "offsets.commit.timeout.ms", def: "5000", parser: duration[int32](&b.OffsetsCommitTimeout, ms, 1),
			doc: "How long a group's write waits to be replicated before its request fails."},
		{name: "offsets.retention.minutes", def: "10080", parser: duration[int32](&b.OffsetsRetention, time.Minute, 1),
			doc: "How long offsets are kept once their group is empty or no longer reads their topic."},
		{name: "offsets.retention.check.interval.ms", def: "600000", parser: duration[int64](&b.OffsetsRetentionCheckInterval, ms, 1),
			doc: "How often to look for such offsets."},
		{name: "offsets.topic.num.partitions", def: "50", parser: integer(&b.OffsetsTopic.Partitions, 1),
			doc: "The partitions with which `__consumer_offsets` is created."},
		{name: "offsets.topic.replication.factor", def: "-1", parser: positiveOrMinusOne(&b.OffsetsTopic.ReplicationFactor),
			doc: "Its replicas. -1 is as for `default.replication.factor`. With a number, groups wait until that many brokers have registered."},
		{name: "offsets.topic.segment.bytes", def: "104857600", parser: integer(&b.OffsetsTopic.SegmentBytes, 1),
			doc: "Its segment size. Smaller segments are compacted sooner, so a coordinator loads faster."},
	}
}

func transactionKeys(b *Broker) []key {
	return []key{
		{name: "transaction.max.timeout.ms", def: "900000", parser: duration[int32](&b.TransactionMaxTimeout, ms, 1),
			doc: "The longest timeout that a producer may ask for. An open transaction holds `read_committed` consumers back for as long."},
		{name: "transactional.id.expiration.ms", def: "604800000", parser: duration[int32](&b.TransactionalIDExpiration, ms, 1),
			doc: "A transactional ID that is unused for this long is forgotten."},
		{name: "transaction.remove.expired.transaction.cleanup.interval.ms", def: "3600000", parser: duration[int32](&b.TransactionCleanupInterval, ms, 1),
			doc: "How often to look for transactional IDs that have expired."},
		{name: "transaction.state.log.num.partitions", def: "50", parser: integer(&b.TransactionsTopic.Partitions, 1),
			doc: "The partitions with which `__transaction_state` is created."},
		{name: "transaction.state.log.replication.factor", def: "-1", parser: positiveOrMinusOne(&b.TransactionsTopic.ReplicationFactor),
			doc: "Its replicas. -1 is as for `default.replication.factor`."},
		{name: "transaction.state.log.min.isr", def: "2", parser: integer(&b.TransactionsMinISR, 1),
			doc: "Its `min.insync.replicas`."},
		{name: "transaction.state.log.segment.bytes", def: "104857600", parser: integer(&b.TransactionsTopic.SegmentBytes, 1),
			doc: "Its segment size."},
	}
}
