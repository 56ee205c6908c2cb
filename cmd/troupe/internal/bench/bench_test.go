package bench_test

import (
	"math"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/cmd/troupe/internal/bench"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/cli"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/clitest"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/topic"
	"github.com/troupe-mq/troupe/testkit"
)

func TestBenchAddsUpAndLeavesNothing(t *testing.T) {
	cluster := testkit.NewCluster(t)
	sh := clitest.New(t, cluster.Bootstrap(), bench.Command, topic.Command)
	type phase struct {
		Seconds float64
		Bytes   float64 `json:"bytes_per_second"`
	}
	var r struct {
		Write, Read phase
		RoundTrip   map[string]float64 `json:"round_trip"`
	}
	sh.JSON(&r, "bench", "--records", "1000", "--size", "100", "--round-trips", "5")
	for _, p := range []phase{r.Write, r.Read} {
		if math.Abs(p.Seconds*p.Bytes-100_000) > 100 {
			t.Errorf("%+v is not 100 kB", p)
		}
	}
	if l := r.RoundTrip; l["records"] != 5 || l["median_ms"] <= 0 || l["median_ms"] > l["worst_ms"] {
		t.Errorf("got %v", l)
	}
	cluster.FailNext(kmsg.Produce, kerr.InvalidRecord)
	sh.Fails(cli.ExitFailure, "INVALID_RECORD", "bench", "--records", "10")
	sh.Fails(cli.ExitUsage, "--size", "bench", "--size", "0")
	sh.Shows("[]", "topic", "list", "--json")
}
