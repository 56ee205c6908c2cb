package main

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"

	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

var (
	producerSummary = regexp.MustCompile(`(?m)^(\d+) records sent, ([\d.]+) records/sec.* 99th`)
	// The columns taken are data.consumed.in.nMsg and fetch.nMsg.sec.
	consumerSummary = regexp.MustCompile(`(?m)^(?:[^,\n]+, ){4}(\d+), .*, ([\d.]+)$`)
)

// measureJavaTools runs Kafka's own load tools. They take more CPU than either
// broker, so on few cores they show mostly themselves.
func measureJavaTools(b *bench) {
	records := strconv.FormatInt(b.RoundBytes/8000+1, 10)
	hasDefaults := slices.DeleteFunc(b.brokers(), func(g *target) bool { return !g.hasDefaults() })
	b.compare(hasDefaults, func(g *target) {
		topic := g.newTopic(ratePartitions)
		g.awaitWritable(topic)
		tool := func(class string, summary *regexp.Regexp, args ...string) {
			args = append(args, "--bootstrap-server", g.Bootstrap(), "--topic", topic, "--num-records", records)
			before := g.usage()
			rate, err := parseSummary(rig.Output(b.t, "", rig.Tool(b.t, class, args...)...), summary, records)
			rig.Check(b.t, err)
			b.report.add(g.system, class+", 1 KB records", "records/s", rate)
			b.report.add(g.system, class+": the broker's CPU", "s", (g.usage().cpu - before.cpu).Seconds())
		}
		tool("ProducerPerformance", producerSummary, "--record-size", "1000", "--throughput", "-1")
		tool("ConsumerPerformance", consumerSummary, "--group", topic)
		g.deleteTopic(topic)
	})
}

func parseSummary(output string, summary *regexp.Regexp, records string) (rate float64, err error) {
	match := summary.FindStringSubmatch(output)
	if match == nil || match[1] != records {
		return 0, fmt.Errorf("no summary of %s records in:\n%s", records, output)
	}
	return strconv.ParseFloat(match[2], 64)
}
