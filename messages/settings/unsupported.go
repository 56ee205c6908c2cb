package settings

import (
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// unsupportedKeys is a family of Kafka's keys that do nothing in Troupe.
type unsupportedKeys struct {
	// names holds keys, and prefixes that end in a star.
	names string
	why   string
	// unsafe keys are refused, because whoever set them relies on their effect,
	// unless their value is one of harmless.
	unsafe   bool
	harmless []string
}

// unsupportedBrokerKeys is searched in order, so an exception comes before its prefix.
var unsupportedBrokerKeys = []unsupportedKeys{
	{why: "brokers reach each other on the peer port",
		names: `sasl.mechanism.inter.broker.protocol sasl.mechanism.controller.protocol early.start.listeners controller.socket.timeout.ms
		request.timeout.ms socket.connection.setup.timeout.ms socket.connection.setup.timeout.max.ms`},
	{why: "Kerberos, OAuth and delegation tokens are not supported", unsafe: true, harmless: []string{""},
		names: `sasl.kerberos.* sasl.oauthbearer.* delegation.token.*`},
	{why: "Java key stores and encrypted keys are not supported, only plain PEM", unsafe: true, harmless: []string{""},
		names: `ssl.keystore.password ssl.truststore.password ssl.key.password`},
	{why: "users are kept in the cluster's metadata, also for PLAIN: make them with `troupe user`", names: `sasl.jaas.config`},
	{why: "Go's TLS has no such control",
		names: `ssl.protocol ssl.provider ssl.keymanager.algorithm ssl.trustmanager.algorithm ssl.secure.random.implementation ssl.allow.dn.changes ssl.allow.san.changes`},
	{why: "Troupe loads no Java classes", unsafe: true, harmless: []string{""},
		names: `alter.config.policy.class.name create.topic.policy.class.name client.quota.callback.class config.providers config.providers.*
		principal.builder.class security.providers ssl.engine.factory.class sasl.server.callback.handler.class sasl.client.callback.handler.class sasl.login.*`},
	{why: "Troupe has no tiered storage", unsafe: true, harmless: []string{"false"}, names: `remote.log.storage.system.enable`},
	{why: "Troupe has no two-phase commit", unsafe: true, harmless: []string{"false"}, names: `transaction.two.phase.commit.enable`},
	{why: "compaction is always on", unsafe: true, harmless: []string{"true"}, names: `log.cleaner.enable`},
	{why: "Troupe has no tiered storage",
		names: `remote.* rsm.config.* rlmm.config.* log.local.retention.bytes log.local.retention.ms log.remote.* follower.fetch.last.tiered.offset.enable`},
	{why: "Troupe keeps its metadata in Consul or in the data folder",
		names: `process.roles controller.quorum.* controller.performance.* metadata.log.* metadata.max.* internal.metadata.* zookeeper.*
		broker.heartbeat.interval.ms initial.broker.registration.timeout.ms server.max.startup.time.ms unclean.leader.election.interval.ms
		broker.id.generation.enable reserved.broker.max.id inter.broker.protocol.version leader.imbalance.per.broker.percentage unstable.*`},
	{why: "Troupe sizes its own threads, queues and buffers",
		names: `num.io.threads num.network.threads num.recovery.threads.per.data.dir num.replica.fetchers num.replica.alter.log.dirs.threads
		background.threads queued.max.requests socket.send.buffer.bytes socket.receive.buffer.bytes socket.listen.backlog.size
		replica.socket.receive.buffer.bytes log.cleaner.threads log.cleaner.io.buffer.size log.cleaner.io.buffer.load.factor group.coordinator.*
		offsets.load.buffer.size transaction.state.log.load.buffer.size add.partitions.to.txn.* fetch.purgatory.purge.interval.requests
		producer.purgatory.purge.interval.requests delete.records.purgatory.purge.interval.requests`},
	{why: "Troupe's log has no such control",
		names: `log.preallocate log.segment.delete.delay.ms log.initial.task.delay.ms log.dir.failure.timeout.ms cordoned.log.dirs
		log.flush.start.offset.checkpoint.interval.ms replica.high.watermark.checkpoint.interval.ms offsets.topic.compression.codec
		compression.gzip.level compression.lz4.level compression.zstd.level log.message.format.version log.message.downconversion.enable
		producer.id.expiration.check.interval.ms`},
	{why: "Troupe has no such limit",
		names: `controller.quota.* replication.quota.* alter.log.dirs.replication.quota.* max.connection.creation.rate
		max.connections.per.ip.overrides log.cleaner.io.max.bytes.per.second replica.alter.log.dirs.io.max.bytes.per.second`},
	{why: "Troupe has no share groups or streams groups", names: `group.share.* share.* group.streams.* errors.deadletterqueue.*`},
	{why: "groups have no settings of their own, and are assigned as soon as they change",
		names: `group.consumer.min.* group.consumer.max.session.timeout.ms group.consumer.max.heartbeat.interval.ms group.consumer.max.assignment.interval.ms
		group.consumer.assignment.interval.ms group.consumer.assignor.offload.enable group.consumer.regex.refresh.interval.ms`},
	{why: "a partition is always checked with the coordinator before a transaction writes to it", names: `transaction.partition.verification.enable`},
	{why: "a transaction is aborted as soon as it times out", names: `transaction.abort.timed.out.transaction.cleanup.interval.ms`},
	{why: "consumers always read from the leader", names: `replica.selector.class`},
	{why: "Troupe has no JMX or metrics plug-ins", names: `metric.reporters metrics.* kafka.metrics.* telemetry.max.bytes auto.include.jmx.reporter`},
}

// unsupportedTopicKeys that are not refused are stored, so that a topic copied from
// Kafka keeps its settings on the way back.
var unsupportedTopicKeys = []unsupportedKeys{
	{why: "Troupe has no tiered storage", unsafe: true, harmless: []string{"false"}, names: `remote.storage.enable`},
	{why: "every replica that a move adds is throttled, and no other",
		names: `leader.replication.throttled.replicas follower.replication.throttled.replicas`},
	{why: "Troupe has no tiered storage",
		names: `local.retention.bytes local.retention.ms remote.copy.lag.bytes remote.copy.lag.ms remote.log.copy.disable remote.log.delete.on.disable`},
	{why: "Troupe's log has no such control",
		names: `preallocate file.delete.delay.ms compression.gzip.level compression.lz4.level compression.zstd.level`},
	{why: "Troupe has no share groups or streams groups", names: `errors.deadletterqueue.group.enable`},
}

func findUnsupported(families []unsupportedKeys, name string) *unsupportedKeys {
	for i := range families {
		for pattern := range strings.FieldsSeq(families[i].names) {
			if prefix, open := strings.CutSuffix(pattern, "*"); pattern == name || open && strings.HasPrefix(name, prefix) {
				return &families[i]
			}
		}
	}
	return nil
}

// check gives a warning or an error. Neither shows the value, which may be a password.
func (f *unsupportedKeys) check(name, value string) (warning string, err error) {
	value = strings.TrimSpace(value)
	if f.unsafe && !slices.ContainsFunc(f.harmless, func(h string) bool { return strings.EqualFold(h, value) }) {
		return "", fmt.Errorf("%s cannot be honoured, and ignoring it would be unsafe: %s; remove it", name, f.why)
	}
	return fmt.Sprintf("%s has no effect: %s", name, f.why), nil
}

// unknown gives the error for a name that is no key, and suggests the nearest one.
func unknown(kind, name string, known []string, families []unsupportedKeys) error {
	name = truncate(name)
	for _, f := range families {
		for pattern := range strings.FieldsSeq(f.names) {
			if !strings.HasSuffix(pattern, "*") {
				known = append(known, pattern)
			}
		}
	}
	nearest := slices.MinFunc(known, func(a, b string) int {
		return levenshtein.ComputeDistance(name, a) - levenshtein.ComputeDistance(name, b)
	})
	return fmt.Errorf("unknown %s setting %q; the nearest is %s", kind, name, nearest)
}

// truncate bounds text that came from outside before it goes into a message.
func truncate(s string) string {
	const most = 120
	if len(s) > most {
		return s[:most] + "..."
	}
	return s
}
