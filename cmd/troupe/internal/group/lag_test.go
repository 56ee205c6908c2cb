package group_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/clitest"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/group"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/records"
	"github.com/troupe-mq/troupe/testkit"
)

func TestEverySurfaceShowsTheSameLag(t *testing.T) {
	t.Parallel()
	cluster, ctx := testkit.NewCluster(t, testkit.HTTP()), t.Context()
	cluster.CreateTopic("t", 4)
	sh := clitest.New(t, cluster.Bootstrap(), group.Command, records.ProduceCommand)
	admin := sh.Client().Admin()
	other, err := kgo.NewClient(kgo.SeedBrokers(cluster.Addrs()...))
	sh.Check(err)
	defer other.Close()

	// Each partition keeps the offsets from 4 to 9.
	var starts kadm.Offsets
	for p := range int32(4) {
		sh.Input("0\n1\n2\n3\n4\n5\n6\n7\n8\n9\n").OK("produce", "t", "--partition", fmt.Sprint(p))
		starts.AddOffset("t", p, 4, -1)
	}
	deleted, err := kadm.NewClient(other).DeleteRecords(ctx, starts)
	sh.Check(err)
	sh.Check(deleted.Error())
	sh.Check(admin.SetGroupOffsets(ctx, "g", map[client.TopicPartition]client.Offset{
		{Topic: "t", Partition: 0}: {Next: 7},  // within the log
		{Topic: "t", Partition: 1}: {Next: 1},  // below its start
		{Topic: "t", Partition: 2}: {Next: 99}, // past its end; partition 3 has no commit
	}))

	get := func(path string) []byte {
		response, err := http.Get(cluster.Broker(1).URL() + path)
		sh.Check(err)
		body, err := io.ReadAll(response.Body)
		sh.Check(err)
		sh.Check(response.Body.Close())
		return body
	}
	type lag struct{ Lag json.Number }
	expect := func(name string, byPartition []string, totals ...lag) {
		t.Helper()
		for _, total := range totals {
			if total.Lag != "15" {
				t.Errorf("%s: the totals are %v, want 15", name, totals)
			}
		}
		if fmt.Sprint(byPartition) != "[3 6 0 6]" {
			t.Errorf("%s: the partitions lag by %v, want [3 6 0 6]", name, byPartition)
		}
	}
	each := func(lags []lag) (all []string) {
		for _, l := range lags {
			all = append(all, string(l.Lag))
		}
		return all
	}

	lags, err := admin.Lag(ctx, "g")
	sh.Check(err)
	var fromSDK []string
	for _, l := range lags {
		fromSDK = append(fromSDK, fmt.Sprint(l.Records))
	}
	expect("the SDK", fromSDK)

	var described struct {
		lag
		Partitions []lag
	}
	var listed []lag
	sh.JSON(&described, "group", "describe", "g")
	sh.JSON(&listed, "group", "list")
	expect("the command line", each(described.Partitions), described.lag, listed[0])

	var one lag
	var groups, partitions struct{ Items []lag }
	sh.Check(json.Unmarshal(get("/api/v1/groups/g"), &one))
	sh.Check(json.Unmarshal(get("/api/v1/groups"), &groups))
	sh.Check(json.Unmarshal(get("/api/v1/groups/g/partitions"), &partitions))
	expect("the console", each(partitions.Items), one, groups.Items[0])

	var fromMetrics []string
	for _, series := range regexp.MustCompile(`(?m)^troupe_group_lag\{group="g",.*\} (\d+)$`).FindAllSubmatch(get("/metrics"), -1) {
		fromMetrics = append(fromMetrics, string(series[1]))
	}
	expect("the metrics", fromMetrics)
}
