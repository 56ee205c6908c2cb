// Package metrics shows one broker to Prometheus. It keeps no state: each scrape
// reads the counters of the actors and of the Kafka handlers.
//
// This package is the broker's own and may change in any release.
package metrics

import (
	"cmp"
	"log/slog"
	"net/http"
	"slices"
	"strconv"

	"github.com/klauspost/compress/gzhttp"
	"github.com/klauspost/compress/gzip"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/troupe-mq/troupe/cluster/broker"
	"github.com/troupe-mq/troupe/cluster/kafkaapi"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/health"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/stats"
)

const (
	// maxScrapes bounds the scrapes under way. One more is answered 503.
	maxScrapes = 4
	// compressAbove is the least that is compressed. For a small answer that would be much of the cost.
	compressAbove = 128 << 10
)

// Config is where the metrics come from. Its functions are called at each scrape.
type Config struct {
	// Broker gives nil until the broker is ready.
	Broker func() *broker.Broker
	// Ready reports whether clients should be sent to the broker.
	Ready func() bool
	// Connections counts the clients' open connections.
	Connections func() int
	Logger      *slog.Logger
}

// Handler serves the metrics in Prometheus's formats.
func Handler(config Config) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector(config), collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	compress, err := gzhttp.NewWrapper(gzhttp.MinSize(compressAbove), gzhttp.CompressionLevel(gzip.BestSpeed))
	if err != nil {
		panic(err) // The options are constants.
	}
	return compress(promhttp.HandlerFor(registry, promhttp.HandlerOpts{
		ErrorHandling:       promhttp.ContinueOnError,
		ErrorLog:            slog.NewLogLogger(config.Logger.Handler(), slog.LevelWarn),
		MaxRequestsInFlight: maxScrapes,
		DisableCompression:  true,
	}))
}

// collector implements [prometheus.Collector].
type collector Config

func (collector) Describe(out chan<- *prometheus.Desc) {
	for _, f := range families {
		out <- f.desc
	}
}

func (c collector) Collect(out chan<- prometheus.Metric) {
	s := scrape{out: out, broker: c.Broker()}
	s.put(ready, oneIf(c.Ready()))
	s.put(connections, int64(c.Connections()))
	if s.broker == nil {
		return
	}
	s.view = s.broker.View()
	// The check runs beside the rest, since both may wait for a silent broker.
	checked := make(chan health.Report, 1)
	s.broker.Health(false, func(report health.Report) { checked <- report })
	s.requests()
	s.status()
	s.cluster()
	s.groups()
	s.health(<-checked)
}

func oneIf(b bool) int64 {
	if b {
		return 1
	}
	return 0
}

// scrape is one reading of a broker.
type scrape struct {
	out    chan<- prometheus.Metric
	broker *broker.Broker
	view   *metadata.View
}

func (s *scrape) put(f *family, value int64, labels ...string) {
	kind := prometheus.GaugeValue
	if f.kind == counter {
		kind = prometheus.CounterValue
	}
	s.out <- prometheus.MustNewConstMetric(f.desc, kind, float64(value), labels...)
}

func (s *scrape) requests() {
	for _, api := range s.broker.Gateway().Stats() {
		s.put(requests, api.Requests, api.Name)
		// Codes that have no name share one, and a series may appear only once.
		byName := make(map[string]int64)
		for _, e := range api.Errors {
			byName[messages.CodeName(e.Code)] += e.Count
		}
		for name, count := range byName {
			s.put(failures, count, api.Name, name)
		}
		var timed uint64
		buckets := make(map[float64]uint64, len(kafkaapi.LatencyBounds))
		for i, count := range api.Latency {
			timed += uint64(count)
			if i < len(kafkaapi.LatencyBounds) {
				buckets[kafkaapi.LatencyBounds[i].Seconds()] = timed
			}
		}
		s.out <- prometheus.MustNewConstHistogram(latency.desc, timed, api.LatencySum.Seconds(), buckets, api.Name)
	}
}

// ask starts to get a broker's status. The channel gives nil if the broker does not.
func (s *scrape) ask(id messages.NodeID, ask *stats.Request) <-chan *stats.Broker {
	answer := make(chan *stats.Broker, 1)
	s.broker.StatusOf(id, ask, func(status *stats.Broker, _ error) { answer <- status })
	return answer
}

func (s *scrape) status() {
	status := <-s.ask(s.view.Self, &stats.Request{Replicas: true, Actors: true})
	for _, topic := range status.Topics {
		s.put(recordsIn, topic.Traffic.RecordsIn, topic.Name)
		s.put(bytesIn, topic.Traffic.BytesIn, topic.Name)
		s.put(bytesOut, topic.Traffic.BytesOut, topic.Name)
		s.put(logSize, topic.SizeBytes, topic.Name)
	}
	s.put(replicationIn, status.Traffic.ReplicationIn)
	s.put(replicationOut, status.Traffic.ReplicationOut)
	s.put(isrShrinks, status.Changes.ISRShrinks)
	s.put(isrExpands, status.Changes.ISRExpands)
	s.put(elections, status.Changes.Elections)
	s.put(unclean, status.Changes.UncleanElections)

	s.put(diskUp, oneIf(status.Disk.Error == ""))
	for _, state := range []metadata.DiskState{metadata.DiskSound, metadata.DiskFull, metadata.DiskFailing} {
		s.put(diskState, oneIf(status.Disk.State == state), state.String())
	}
	if status.Disk.Error == "" {
		s.put(diskSize, status.Disk.TotalBytes)
		s.put(diskUsable, status.Disk.UsableBytes)
	}

	byRole := map[stats.Role]int64{stats.RoleLeader: 0, stats.RoleFollower: 0, stats.RoleWaiting: 0, stats.RoleOffline: 0}
	for _, r := range status.Replicas {
		byRole[r.Role]++
	}
	for role, count := range byRole {
		s.put(replicas, count, role.String())
	}
	s.actors(status.Actors)
}

func (s *scrape) actors(all []stats.Actor) {
	type sum struct{ actors, mail, deepest, restarts int64 }
	byKind := make(map[string]sum)
	for kind, restarts := range s.broker.Stage().Restarts() {
		byKind[kind] = sum{restarts: restarts}
	}
	for _, a := range all {
		k, mail := byKind[a.Kind], int64(a.Mailbox)
		byKind[a.Kind] = sum{k.actors + 1, k.mail + mail, max(k.deepest, mail), k.restarts}
	}
	for kind, k := range byKind {
		s.put(actors, k.actors, kind)
		s.put(mailbox, k.mail, kind)
		s.put(deepest, k.deepest, kind)
		s.put(actorRestarts, k.restarts, kind)
	}
}

// cluster gives what the metadata says.
func (s *scrape) cluster() {
	view := s.view
	self := cmp.Or(view.Broker(view.Self), new(metadata.Broker))
	s.put(info, 1, view.ClusterID, strconv.Itoa(int(view.Self)), label(self.Rack))
	s.put(controller, oneIf(view.Controller == view.Self))
	s.put(featureLevel, int64(view.Level.OrFirst()))
	var active, draining, fenced int64
	for _, b := range view.Brokers {
		switch {
		case b.Fenced:
			fenced++
		case b.Draining:
			draining++
		default:
			active++
		}
	}
	s.put(brokers, active, "active")
	s.put(brokers, draining, "draining")
	s.put(brokers, fenced, "fenced")

	var leaderless, short, belowMin, moves int64
	for topic := range view.Topics.All() {
		for _, p := range topic.Partitions {
			switch p.Leader {
			case messages.NoNode:
				leaderless++
			case view.Self:
				short += oneIf(health.Lagging(p))
				belowMin += oneIf(len(p.ISR) < int(p.MinISR))
				moves += oneIf(p.Reassigning())
			}
		}
	}
	s.put(offline, leaderless)
	s.put(underReplicated, short)
	s.put(underMinISR, belowMin)
	s.put(moving, moves)
}

func (s *scrape) health(report health.Report) {
	s.put(healthy, oneIf(report.Healthy()))
	if report.Failover != health.Untested {
		s.put(failover, oneIf(report.Failover != health.Impossible))
	}
	for _, kind := range health.Kinds() {
		s.put(problems, oneIf(slices.ContainsFunc(report.Problems, func(p health.Problem) bool { return p.Kind == kind })), string(kind))
	}
}
