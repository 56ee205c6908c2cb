package metrics

import "github.com/prometheus/client_golang/prometheus"

// family is one metric. This list feeds the scrape and the reference page.
type family struct {
	name, kind, help string
	labels           []string
	desc             *prometheus.Desc
}

const (
	counter   = "counter"
	gauge     = "gauge"
	histogram = "histogram"
)

var families []*family

func define(kind, name, help string, labels ...string) *family {
	f := &family{name: "troupe_" + name, kind: kind, help: help, labels: labels}
	f.desc = prometheus.NewDesc(f.name, help, labels, nil)
	families = append(families, f)
	return f
}

var (
	info         = define(gauge, "broker_info", "Always 1. The labels say who the broker is.", "cluster_id", "node", "rack")
	ready        = define(gauge, "ready", "1 while /readyz answers 200.")
	connections  = define(gauge, "connections", "Open connections of Kafka clients.")
	controller   = define(gauge, "controller", "1 on the broker that last took the controller lock.")
	featureLevel = define(gauge, "feature_level", "The cluster's feature level, as this broker knows it.")
	brokers      = define(gauge, "brokers", "The cluster's registered brokers that are active, draining or fenced. Every broker reports it.", "state")

	healthy  = define(gauge, "healthy", "1 if the cluster passes the check of `troupe cluster status --check`, as this broker sees it.")
	failover = define(gauge, "failover_possible", "1 if the controller can write to the registry and another broker, unless there is only one, could take its place. Absent while older brokers keep that from being tested.")
	problems = define(gauge, "health_problem", "1 while the check finds a problem of the kind.", "kind")

	recordsIn      = define(counter, "records_in_total", "Records appended as the leader. A transaction's marker counts as one.", "topic")
	bytesIn        = define(counter, "bytes_in_total", "Bytes of batches appended as the leader, as stored.", "topic")
	bytesOut       = define(counter, "bytes_out_total", "Bytes of batches sent to consumers.", "topic")
	replicationIn  = define(counter, "replication_bytes_in_total", "Bytes of batches copied from leaders.")
	replicationOut = define(counter, "replication_bytes_out_total", "Bytes of batches sent to followers.")

	requests = define(counter, "requests_total", "Kafka requests served.", "api")
	latency  = define(histogram, "request_duration_seconds", "Time from the start of a request until its answer is ready.", "api")
	failures = define(counter, "request_errors_total", "Error codes in answers: one for each partition, topic or group that has one.", "api", "error")

	replicas        = define(gauge, "replicas", "Replicas on this broker that are leader, follower, waiting for a leader, or offline.", "role")
	underReplicated = define(gauge, "under_replicated_partitions", "Partitions led here that have a replica out of sync. One that a move is adding does not count.")
	underMinISR     = define(gauge, "under_min_isr_partitions", "Partitions led here that have fewer in-sync replicas than min.insync.replicas, and so refuse acks=all.")
	offline         = define(gauge, "offline_partitions", "The cluster's partitions that have no leader. Every broker reports it.")
	moving          = define(gauge, "moving_partitions", "Partitions led here whose replicas are being moved.")
	isrShrinks      = define(counter, "isr_shrinks_total", "Replicas that left the ISR of a partition led here. One that a move takes away does not count.")
	isrExpands      = define(counter, "isr_expands_total", "Replicas that joined the ISR of a partition led here. One that a move is adding does not count.")
	elections       = define(counter, "leader_elections_total", "Times that this broker took over a partition.")
	unclean         = define(counter, "unclean_leader_elections_total", "Times that it did so without being known to hold all committed records.")

	logSize    = define(gauge, "log_size_bytes", "Size of this broker's replicas of the topic.", "topic")
	diskUp     = define(gauge, "disk_up", "1 if the data folder's file system told its size within a second.")
	diskState  = define(gauge, "disk_state", "1 for the one of sound, full and failing that it is. Only a sound disk takes clients' records.", "state")
	diskSize   = define(gauge, "disk_size_bytes", "Size of that file system.")
	diskUsable = define(gauge, "disk_usable_bytes", "Room on it that the broker can use.")

	actors        = define(gauge, "actors", "Actors of the kind.", "kind")
	mailbox       = define(gauge, "mailbox_messages", "Messages waiting for actors of the kind.", "kind")
	deepest       = define(gauge, "mailbox_deepest_messages", "Messages waiting for the one of them that has most.", "kind")
	actorRestarts = define(counter, "actor_restarts_total", "Failures of actors of the kind, each followed by a restart.", "kind")

	groupMembers = define(gauge, "group_members", "Members of a group that this broker coordinates.", "group")
	groupLag     = define(gauge, "group_lag", "Offsets that the group has left to read in the partition. With no commit, all that are kept.", "group", "topic", "partition")
	lagUnknown   = define(gauge, "group_lag_unknown_partitions", "Partitions of the group's topics that have no lag series in this scrape.", "group")
)
