// Package health decides whether a cluster is healthy, for "troupe cluster status",
// the console and the metrics alike. A broker gathers the [Observations], and [Evaluate]
// turns them into a [Report]. Whatever could not be shown to work counts as a problem.
//
// This package is the broker's own and may change in any release.
package health

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
)

// Failover says whether the cluster could survive the loss of a broker, the controller included.
type Failover string

const (
	// Possible means that the controller can write, and another broker could take its place.
	Possible Failover = "possible"
	// Impossible comes with a problem that names the cause.
	Impossible Failover = "impossible"
	// SingleBroker means that the controller can write, and that there is no other broker.
	SingleBroker Failover = "single_broker"
	// Untested means that nothing is known against a failover, and that the brokers
	// on which it would depend are Kafka's, or too old to test themselves.
	Untested Failover = "untested"
)

// Kind names a kind of problem, for programs and for the metric's label.
type Kind string

// The kinds of problem. docs/monitoring.md explains each.
const (
	RegistryLost        Kind = "registry_lost"
	RegistryUnusable    Kind = "registry_unusable"
	NoController        Kind = "no_controller"
	NoSuccessor         Kind = "no_successor"
	StaleView           Kind = "stale_view"
	PartitionsOffline   Kind = "partitions_offline"
	DataLost            Kind = "data_lost"
	UnderReplicated     Kind = "under_replicated"
	ReplicasUnusable    Kind = "replicas_unusable"
	BrokerDown          Kind = "broker_down"
	BrokerStopping      Kind = "broker_stopping"
	BrokerFailing       Kind = "broker_failing"
	DiskFull            Kind = "disk_full"
	CheckDidNotComplete Kind = "check_incomplete"
)

// Kinds lists those that a broker can find.
func Kinds() []Kind {
	return []Kind{
		RegistryLost, RegistryUnusable, NoController, NoSuccessor, StaleView, PartitionsOffline, DataLost,
		UnderReplicated, ReplicasUnusable, BrokerDown, BrokerStopping, BrokerFailing, DiskFull,
	}
}

// Problem is one reason why a cluster is not healthy.
type Problem struct {
	Kind Kind `json:"kind" msgpack:"kind"`
	// Brokers is those that have the problem, if it is not the whole cluster's.
	Brokers []messages.NodeID `json:"brokers,omitempty" msgpack:"brokers"`
	// Summary is a few words that fit in a list. Detail, which may be empty, and Next,
	// which says what to do, are sentences. Only they and Waits may name topics and addresses.
	Summary string `json:"summary" msgpack:"summary"`
	Detail  string `json:"detail,omitempty" msgpack:"detail"`
	Next    string `json:"next" msgpack:"next"`
	// Waits explains the first few of the offline partitions that the problem is about.
	Waits []Wait `json:"waits,omitempty" msgpack:"waits"`
	// Urgent means that clients are refused, or would be after one more fault.
	Urgent bool `json:"urgent" msgpack:"urgent"`
}

// Report is a cluster's health at one moment.
type Report struct {
	// Broker is the one that gathered the observations, or NoNode.
	Broker   messages.NodeID `msgpack:"broker"`
	Failover Failover        `msgpack:"failover"`
	// Untested is the live brokers that are too old to test themselves.
	Untested []messages.NodeID `msgpack:"untested"`
	Problems []Problem         `msgpack:"problems"`
	// Level is the cluster's feature level, and SupportedLevel the highest that Broker
	// knows. Both are zero without a broker.
	Level          metadata.FeatureLevel `msgpack:"level"`
	SupportedLevel metadata.FeatureLevel `msgpack:"supported"`
	// NoSpare counts the partitions that go offline, or refuse writes with acks=all, while
	// one replica is down. Their topics were configured that way, so it is not a problem.
	NoSpare int `msgpack:"no_spare"`
}

// Healthy reports whether any one broker may be restarted now, at the cost only of the
// partitions that [Report.NoSpare] counts.
func (r Report) Healthy() bool { return len(r.Problems) == 0 }

// Summary lists the problems in one line.
func (r Report) Summary() string {
	summaries := make([]string, len(r.Problems))
	for i, p := range r.Problems {
		summaries[i] = p.Summary
	}
	return strings.Join(summaries, ", ")
}

// FailoverText puts Failover into words.
func (r Report) FailoverText() string {
	text := map[Failover]string{Possible: "possible", SingleBroker: "none, with a single broker", Untested: "not tested"}[r.Failover]
	switch {
	case text == "":
		return "NOT POSSIBLE: do not stop or restart a broker"
	case r.Failover == Untested && r.Broker == messages.NoNode:
		return text + " (the broker that answered is Kafka, or an older Troupe)"
	case len(r.Untested) > 0:
		return text + " (an older release, which cannot test itself, runs on " + brokers(r.Untested) + ")"
	}
	return text
}

// LevelText puts the feature level into words.
func (r Report) LevelText() string {
	if r.Level < r.SupportedLevel {
		return fmt.Sprintf("%d (it rises to %d once every registered broker is up and supports that)", r.Level, r.SupportedLevel)
	}
	return fmt.Sprint(r.Level)
}

// Merge adds another report's problems, except of a broker or a kind that r already names.
func (r *Report) Merge(other Report) {
	for _, p := range other.Problems {
		repeats := func(known Problem) bool {
			return slices.Equal(known.Brokers, p.Brokers) && (len(p.Brokers) > 0 || known.Kind == p.Kind)
		}
		if !slices.ContainsFunc(r.Problems, repeats) {
			r.Problems = append(r.Problems, p)
		}
	}
}

// Redacted gives the report for a user who may not describe the cluster: the same
// result, without the names of topics, their numbers, or addresses.
func (r Report) Redacted() Report {
	r.Problems, r.NoSpare = slices.Clone(r.Problems), 0
	uncounted := map[Kind]string{PartitionsOffline: "partitions offline", DataLost: "partitions waiting for an operator", UnderReplicated: "partitions under-replicated"}
	for i := range r.Problems {
		p := &r.Problems[i]
		p.Detail, p.Waits, p.Next = "", nil, "A user who may Describe the cluster sees the cause and the next step."
		p.Summary = cmp.Or(uncounted[p.Kind], p.Summary)
	}
	return r
}
