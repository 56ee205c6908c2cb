//go:build !race

package streams_test

import (
	"testing"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/client/streams"
	"github.com/troupe-mq/troupe/client/streams/streamstest"
)

func TestCountingAllocatesNothingForARecord(t *testing.T) {
	const records = 10_000
	var topology streams.Topology
	streams.Count(streams.FlatMapValues(texts(&topology, "in"), func(_, _ string, emit func(client.None)) error {
		for range records {
			emit(client.None{})
		}
		return nil
	}), "n").To("out")
	in := streamstest.NewTopic[string, string](streamstest.New(t, &topology, streams.Config{}), "in", nil, nil)
	if n := testing.AllocsPerRun(3, func() { in.Send("key", "") }); n > records/100 {
		t.Fatalf("%v allocations for %d records", n, records)
	}
}
