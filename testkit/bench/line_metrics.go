package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/google/pprof/profile"
	"golang.org/x/sync/errgroup"

	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

// measureMetrics gives the share of a saturated broker's CPU that goes to its metrics.
// Two rates differ by more than 2% from noise alone, so it reads the share from a
// profile, which counts the kernel's time too.
func measureMetrics(b *bench) {
	for _, s := range b.systemsOf(troupe) {
		g := s.start(b.t, 1, "http.pprof.enable=true")
		for _, c := range []struct {
			batchShape
			producers int
		}{{smallRecords, b.Clients}, {batchShape{name: "one record a request", recordBytes: 100, onePartition: true}, 64}} {
			// One long profile, as a share near 1% takes thousands of samples to measure.
			p := g.profile(min(max(time.Duration(6*b.Rounds)*b.Round, time.Second), 5*time.Minute), func() {
				b.fill(g, c.batchShape, load{partitions: ratePartitions, producers: c.producers, bytes: b.RoundBytes})
			})
			b.report.add(s, g.label(c.name)+"CPU for metrics, scraped every second", "%", 100*metricsShare(b.t, p), atMost(2, absolute))
		}
	}
}

// profile repeats a load, and scrapes the broker, for as long as its CPU is profiled.
func (g *target) profile(length time.Duration, load func()) (p *profile.Profile) {
	get := func(path string) ([]byte, error) {
		response, err := http.Get("http://" + g.Brokers[0].HTTP + path)
		if err != nil {
			return nil, err
		}
		defer func() { _ = response.Body.Close() }() // It is only read.
		if response.StatusCode != http.StatusOK {
			return nil, fmt.Errorf("%s: %s", path, response.Status)
		}
		return io.ReadAll(response.Body)
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	var background errgroup.Group
	background.Go(func() error {
		defer cancel()
		data, err := get(fmt.Sprintf("/debug/pprof/profile?seconds=%.0f", length.Seconds()))
		if err == nil {
			p, err = profile.ParseData(data)
		}
		return err
	})
	repeatDuring(g.t, func() {
		for ctx.Err() == nil {
			load()
		}
	}, func() error {
		time.Sleep(time.Second)
		_, err := get("/metrics")
		return err
	})
	rig.Check(g.t, background.Wait())
	return p
}

// metricsShare counts the samples that have, anywhere in their stack, code that counts
// or that serves a scrape. The counting on the data path is all in files named meter.go.
func metricsShare(t rig.T, p *profile.Profile) float64 {
	ofMetrics := func(line profile.Line) bool {
		return slices.ContainsFunc([]string{"/meter.go", "/cluster/httpapi/metrics/", "/cluster/status/", "/partitions/stats.go", "/prometheus/", "net/http/"}, func(part string) bool {
			return strings.Contains(line.Function.Filename, part)
		})
	}
	var all, ours int64
	for _, sample := range p.Sample {
		all += sample.Value[0]
		if slices.ContainsFunc(sample.Location, func(l *profile.Location) bool { return slices.ContainsFunc(l.Line, ofMetrics) }) {
			ours += sample.Value[0]
		}
	}
	if all == 0 {
		t.Fatalf("the broker's profile is empty")
	}
	return float64(ours) / float64(all)
}
