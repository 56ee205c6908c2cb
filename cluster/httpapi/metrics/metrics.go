// Package metrics shows one broker to Prometheus. It keeps no state: each scrape
// reads the counters of the actors and of the Kafka handlers.
//
// This package is the broker's own and may change in any release.
package metrics

import (
	"log/slog"
	"net/http"

	"github.com/klauspost/compress/gzhttp"
	"github.com/klauspost/compress/gzip"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/troupe-mq/troupe/cluster/broker"
	"github.com/troupe-mq/troupe/messages/health"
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
