//go:build integration

package differential

import (
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/cluster/kafkaapi"
	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

// scenario is a script that runs against each broker in turn.
type scenario struct {
	name string
	run  func(*session)
}

var oneBroker = []scenario{
	{"api versions", apiVersions},
	{"needless sign-in", needlessSignIn},
	{"create topics", createTopics},
	{"delete topics", deleteTopics},
	{"create partitions", createPartitions},
	{"metadata", metadata},
	{"describe topic partitions", describeTopicPartitions},
	{"describe cluster", describeCluster},
	{"configs", configs},
	{"alter configs", alterConfigs},
	{"leadership admin", leadershipAdmin},
	{"produce", produce},
	{"bad batches", badBatches},
	{"idempotence", idempotence},
	{"fetch", fetch},
	{"fetch sessions", fetchSessions},
	{"list offsets", listOffsets},
	{"leader epochs", leaderEpochs},
	{"delete records", deleteRecords},
	{"log dirs", logDirs},
	{"find coordinator", findCoordinator},
	{"classic group", classicGroup},
	{"rebalance", rebalance},
	{"static members", staticMembers},
	{"offsets", offsets},
	{"group admin", groupAdmin},
	{"consumer group", consumerGroup},
	{"older epochs", olderEpochs},
	{"patterns", patterns},
	{"migration", migration},
	{"transactions", transactions},
	{"transaction admin", transactionAdmin},
}

var threeBrokers = []scenario{
	{"wrong broker", wrongBroker},
	{"reassignment", reassignment},
}

// secured run on one broker that has a SASL listener and ACLs in force.
var secured = []scenario{
	{"user admin", userAdmin},
	{"quota admin", quotaAdmin},
	{"acl admin", aclAdmin},
	{"partial rights", partialRights},
	{"rights", withRights},
}

// settings go to both. The first is Troupe's default, and the rest save time.
var settings = []string{
	"group.initial.rebalance.delay.ms=0",
	"group.consumer.assignment.interval.ms=0",
	"group.consumer.assignor.offload.enable=false",
	"offsets.topic.num.partitions=3",
	"transaction.state.log.num.partitions=3",
}

func TestSameAnswersAsKafka(t *testing.T) {
	seen := &coverage{versions: map[apiVersion]bool{}, differences: map[*difference]bool{}}
	ran := 0
	for _, site := range []struct {
		name      string
		brokers   int
		secure    bool
		scenarios []scenario
	}{{"one broker", 1, false, oneBroker}, {"three brokers", 3, false, threeBrokers}, {"secured", 1, true, secured}} {
		t.Run(site.name, func(t *testing.T) {
			kafka := rig.NewKafka(t, rig.KafkaConfig{Nodes: site.brokers, Settings: settings})
			troupe := rig.NewTroupe(t, rig.TroupeConfig{Brokers: site.brokers, Settings: settings})
			for _, cluster := range []*rig.Cluster{kafka, troupe} {
				if site.secure {
					cluster.Secure(t, []string{"SASL_PLAINTEXT"}, securedSettings...)
				}
				cluster.Start()
			}
			for _, scenario := range site.scenarios {
				t.Run(scenario.name, func(t *testing.T) {
					want := record(t, "Kafka", kafka, scenario)
					got := record(t, "Troupe", troupe, scenario)
					seen.compare(t, got, want)
					ran++
				})
			}
		})
	}
	if ran == len(oneBroker)+len(threeBrokers)+len(secured) { // unless -run chose some
		seen.checkComplete(t)
	}
}

type apiVersion struct {
	key     kmsg.Key
	version int16
}

// coverage is what the comparisons have met so far.
type coverage struct {
	versions    map[apiVersion]bool
	differences map[*difference]bool
}

func (c *coverage) compare(t *testing.T, got, want []step) {
	if len(got) != len(want) {
		t.Fatalf("the script took %d steps with Troupe and %d with Kafka", len(got), len(want))
	}
	reported := map[string]bool{} // a mismatch is shown for one version only
	for i, g := range got {
		c.versions[g.apiVersion] = true
		fields := maps.Clone(g.fields)
		maps.Copy(fields, want[i].fields)
		if g.fields["connection"] != want[i].fields["connection"] {
			fields = map[string]string{"connection": ""}
		}
		for _, path := range slices.Sorted(maps.Keys(fields)) {
			m := mismatch{api: g.key, label: g.label, path: path, troupe: g.fields[path], kafka: want[i].fields[path]}
			if m.troupe == m.kafka {
				continue
			}
			if known := explain(m); known != nil {
				c.differences[known] = true
				continue
			}
			// The fields of an element that only one side has would add nothing.
			if parent := path[:max(strings.LastIndex(path, "]"), 0)] + "]"; parent != path && g.fields[parent] != want[i].fields[parent] {
				continue
			}
			if kind := g.key.Name() + g.label + versioned.ReplaceAllString(path, "") + m.troupe + m.kafka; !reported[kind] {
				reported[kind] = true
				t.Errorf("%s v%d, %s: %s is %q, and Kafka's is %q", g.key.Name(), g.version, g.label, path, m.troupe, m.kafka)
			}
		}
	}
}

func (c *coverage) checkComplete(t *testing.T) {
	for _, api := range kafkaapi.APIs() {
		for version := api.AdvertisedMin(); version <= api.Max; version++ {
			if !c.versions[apiVersion{api.Key, version}] {
				t.Errorf("%s v%d is advertised, and no scenario sends it", api.Key.Name(), version)
			}
		}
	}
	page, err := os.ReadFile("../../../docs/compatibility.md")
	rig.Check(t, err)
	for i := range differences {
		d := &differences[i]
		if !c.differences[d] {
			t.Errorf("the difference %q no longer shows: remove it", d.title)
		}
		if !strings.Contains(string(page), "| "+d.title+" |") {
			t.Errorf("docs/compatibility.md does not explain %q", d.title)
		}
	}
}
