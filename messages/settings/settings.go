// Package settings holds the one table of config keys. The table feeds the typed
// [Broker] and [Topic] structs, validation, DescribeConfigs and the reference page.
//
// A value comes from the last of these layers that has one: the default, the
// static settings of the process, the cluster's dynamic settings, the broker's own
// dynamic settings, the topic's.
//
// This package is the broker's own and may change in any release.
package settings

import "time"

// Forever caps every duration here, so that adding one to a clock cannot overflow.
const Forever = 100 * 365 * 24 * time.Hour

// AutoReplication as a replication factor means the number of registered brokers,
// up to three.
const AutoReplication = -1

// Topic is the settings of one topic. It is immutable once shared, and comparable.
// Spans that are measured against record timestamps are in milliseconds, and may be
// as large as math.MaxInt64: subtract timestamps rather than add to them.
type Topic struct {
	// Delete and Compact are the two parts of cleanup.policy.
	Delete, Compact bool
	// RetentionMs and RetentionBytes are negative for no limit.
	RetentionMs    int64
	RetentionBytes int64

	SegmentBytes       int32
	SegmentMs          int64
	SegmentJitterMs    int64
	SegmentIndexBytes  int32
	IndexIntervalBytes int32

	// FlushMessages is math.MaxInt64, and FlushInterval is [Forever], unless set.
	FlushMessages int64
	FlushInterval time.Duration

	DeleteRetentionMs      int64
	MinCleanableDirtyRatio float64
	MinCompactionLagMs     int64
	MaxCompactionLagMs     int64

	MaxMessageBytes      int32
	MaxDecompressedBytes int32
	// Compression is "producer", "uncompressed", "gzip", "snappy", "lz4" or "zstd".
	Compression string

	LogAppendTime        bool
	TimestampBeforeMaxMs int64
	TimestampAfterMaxMs  int64

	// MinInsyncReplicas is for the controller. A leader obeys the partition's MinISR.
	MinInsyncReplicas     int32
	UncleanLeaderElection bool
}

// Broker is the settings of one broker. It is immutable once shared. The table
// says which key sets each field, and what it means.
type Broker struct {
	// Topic holds what a topic gets unless it says otherwise.
	Topic Topic

	NodeID  int32
	Rack    string
	DataDir string
	// Listeners and AdvertisedListeners leave out Kafka's controller listeners.
	Listeners           []Listener
	AdvertisedListeners []Listener
	Transport           Transport

	Access Access

	RequestMaxBytes       int32
	QueuedMaxRequestBytes int64
	ConnectionsMaxIdle    time.Duration
	MaxConnections        int32
	MaxConnectionsPerIP   int32
	FetchMaxBytes         int32
	FetchSessionSlots     int32
	MaxRequestPartitions  int32

	Limits Limits

	AutoCreateTopics         bool
	DeleteTopics             bool
	NumPartitions            int32
	DefaultReplicationFactor int16
	MaxPartitions            int32

	RetentionCheckInterval time.Duration
	CheckpointInterval     time.Duration
	CleanerBackoff         time.Duration
	CleanerBufferBytes     int64
	ScrubBytesPerSecond    int64
	ScrubInterval          time.Duration
	ProducerIDExpiration   time.Duration

	ReplicaLagTimeMax            time.Duration
	ReplicaFetchWaitMax          time.Duration
	ReplicaFetchBackoff          time.Duration
	ReplicaSocketTimeout         time.Duration
	ReplicaFetchMinBytes         int32
	ReplicaFetchMaxBytes         int32
	ReplicaFetchResponseMaxBytes int32

	BrokerSessionTimeout         time.Duration
	UncleanRecoveryWait          time.Duration
	AutoLeaderRebalance          bool
	LeaderImbalanceCheckInterval time.Duration
	ControlledShutdown           bool

	Balancer Balancer

	GroupInitialRebalanceDelay time.Duration
	GroupMinSessionTimeout     time.Duration
	GroupMaxSessionTimeout     time.Duration
	GroupMaxSize               int32
	ConsumerSessionTimeout     time.Duration
	ConsumerHeartbeatInterval  time.Duration
	ConsumerMaxSize            int32
	// ConsumerAssignors is never empty, and its first is the default.
	ConsumerAssignors []string
	// ConsumerMigrationPolicy is "bidirectional", "upgrade", "downgrade" or "disabled".
	ConsumerMigrationPolicy string

	OffsetMetadataMaxBytes        int32
	OffsetsCommitTimeout          time.Duration
	OffsetsRetention              time.Duration
	OffsetsRetentionCheckInterval time.Duration
	OffsetsTopic                  InternalTopic

	TransactionMaxTimeout      time.Duration
	TransactionalIDExpiration  time.Duration
	TransactionCleanupInterval time.Duration
	TransactionsMinISR         int32
	TransactionsTopic          InternalTopic

	Monitoring Monitoring
	// HTTPAllowedHosts is in lower case.
	HTTPAllowedHosts []string

	controllerListeners []string
	listenerProtocols   []string

	static, cluster, node map[string]string
	// base is these settings without the dynamic layers, or nil if there are none.
	base *Broker
}

// InternalTopic says how to create a topic in which coordinators keep their state.
type InternalTopic struct {
	Partitions        int32
	ReplicationFactor int16
	SegmentBytes      int32
}
