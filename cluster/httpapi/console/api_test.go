package console_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/testkit"
)

func TestAnyBrokerShowsTheClusterAndNamesOneThatIsSilent(t *testing.T) {
	cluster := newCluster(t, testkit.Brokers(3))
	cluster.CreateTopic("orders", 3)
	cluster.CreateTopic("other", 1)
	for p := range int32(3) {
		cluster.MoveLeader("orders", p, cluster.Broker(p+1))
	}
	for id := int32(1); id <= 3; id++ {
		c := newCaller(t, cluster, id)
		c.await("topics/orders/records", http.StatusOK, "unavailable", "[]")
		for p := range id {
			c.post("topics/orders/records", fmt.Sprintf(`{"partition": %d, "value": {"text": "via %d"}}`, p, id)).want(http.StatusCreated)
		}
	}
	for id := int32(1); id <= 3; id++ {
		c := newCaller(t, cluster, id)
		c.await("topics/orders/partitions", http.StatusOK, "items.*.leader", "[1,2,3]", "items.*.highWatermark", `["3","2","1"]`,
			"items.*.logEndOffset", `["3","2","1"]`, "items.0.isr", "[1,2,3]", "items.0.replicas.*.logEndOffset", `["3","3","3"]`)
		c.get("topics/orders/records?partition=0").want(http.StatusOK, "items.*.value.text", `["via 1","via 2","via 3"]`)
		c.get("topics/orders").want(http.StatusOK, "records", `"6"`, "replicationFactor", "3", "sizeBytes", "438")
		c.get("cluster").want(http.StatusOK, "answeredBy", fmt.Sprint(id), "topics", "2", "partitions", "4", "unreachable", "[]",
			"brokers.*.replicas", "[4,4,4]", "brokers.*.status.recordsIn", `["3","2","1"]`, "health.underReplicated", "0")
	}

	// The controller will not give up on it for a long time, so it still leads.
	cut := cluster.Controller().ID()%3 + 1
	cluster.Broker(cut).Isolate()
	c, missing := newCaller(t, cluster, cluster.Controller().ID()), fmt.Sprintf("[%d]", cut)
	c.get("cluster").want(http.StatusOK, "unreachable.*.broker", missing, fmt.Sprintf("brokers.%d.status", cut-1), "null")
	c.get("topics").want(http.StatusOK, "unreachable.*.broker", missing, "items.0.records", "null")
	tail := c.get("topics/orders/records").want(http.StatusOK, "unavailable.*.partition", fmt.Sprintf("[%d]", cut-1))
	c.get(fmt.Sprintf("brokers/%d/actors", cut)).refused(http.StatusServiceUnavailable, "unavailable", fmt.Sprintf("Broker %d does not answer", cut))
	cluster.Broker(cut).Reconnect()
	// A tail that began meanwhile takes the partition up.
	tail = c.await("topics/orders/records?after="+tail.text("newer"), http.StatusOK, "unavailable", "[]", "items", "[]")
	c.post("topics/orders/records", fmt.Sprintf(`{"partition": %d, "value": null}`, cut-1)).want(http.StatusCreated)
	c.get("topics/orders/records?after="+tail.text("newer")).want(http.StatusOK, "items.*.partition", fmt.Sprintf("[%d]", cut-1))

	cluster.Broker(cut).Kill()
	c.await("cluster", http.StatusOK, "health.underReplicated", "4", fmt.Sprintf("brokers.%d.state", cut-1), `"fenced"`, "unreachable.*.broker", missing)
	c.await("topics?unhealthy=true", http.StatusOK, "items.*.name", `["orders","other"]`, "items.0.records", `"7"`)
}

func TestTopicsAreCreatedAndPaged(t *testing.T) {
	c := newCaller(t, newCluster(t), 1)
	c.get("topics").want(http.StatusOK, "items", "[]", "page", `{"next":null,"previous":null,"skipped":0,"total":0}`)
	for _, name := range []string{"e", "b", "d", "Bc"} {
		c.post("topics", `{"name": "`+name+`"}`).want(http.StatusCreated, "name", `"`+name+`"`)
	}
	c.post("topics", `{"name": "c", "partitions": 12, "settings": {"retention.ms": "60000"}}`).want(http.StatusCreated)
	if settings := c.get("topics/c/settings").want(http.StatusOK).body; !strings.Contains(settings, `{"name":"retention.ms","value":"60000","source":"topic"}`) {
		t.Errorf("the settings lack the topic's own: %s", settings)
	}

	first := c.get("topics?limit=2").want(http.StatusOK, "items.*.name", `["Bc","b"]`, "page.total", "5", "page.previous", "null")
	c.post("topics", `{"name": "a"}`).want(http.StatusCreated)
	second := c.get("topics?limit=2&after="+first.text("page.next")).want(http.StatusOK, "items.*.name", `["c","d"]`, "page.skipped", "3")
	c.get("topics?limit=2&after="+second.text("page.next")).want(http.StatusOK, "items.*.name", `["e"]`, "page.next", "null")
	c.get("topics?limit=2&after="+second.text("page.previous")).want(http.StatusOK, "items.*.name", `["a","b"]`)
	c.get("topics?search=B").want(http.StatusOK, "items.*.name", `["Bc","b"]`)
	c.get("topics?unhealthy=true").want(http.StatusOK, "items", "[]")
	nine := c.get("topics/c/partitions?limit=9").want(http.StatusOK)
	c.get("topics/c/partitions?after="+nine.text("page.next")).want(http.StatusOK, "items.*.partition", "[9,10,11]")
}

func TestBadInputIsRefusedWithAReason(t *testing.T) {
	cluster := newCluster(t)
	cluster.CreateTopic("t", 2, "max.message.bytes=1000")
	cluster.CreateTopic("wide", 129)
	c := newCaller(t, cluster, 1)
	c.await("topics/t/records", http.StatusOK, "unavailable", "[]")
	codes := map[int]string{400: "invalid", 404: "not_found", 405: "method_not_allowed", 409: "exists", 413: "too_large"}
	for _, bad := range []struct {
		request, body string
		status        int
		words         string
	}{
		{"GET nothing", "", 404, "no such route"},
		{"DELETE topics", "", 405, "GET, POST"},
		{"GET topics?limit=0", "", 400, "from 1 to 1000"},
		{"GET topics?limit=1001", "", 400, "from 1 to 1000"},
		{"GET topics?limit=1&limit=2", "", 400, "twice"},
		{"GET topics?name=x", "", 400, "takes after, limit, search"},
		{"GET topics?internal=yes", "", 400, "true or false"},
		{"GET topics?after=orders", "", 400, "page.next"},
		{"GET topics?search=%zz", "", 400, "cannot be read"},
		{"GET topics/absent", "", 404, "no topic"},
		{"GET topics/t/records?partition=2", "", 404, "its last is 1"},
		{"GET topics/t/records?offset=-1", "", 400, "whole number"},
		{"GET topics/t/records?offset=9223372036854775808", "", 400, "whole number"},
		{"GET topics/t/records?offset=1&time=1", "", 400, "only one"},
		{"GET topics/t/records?after=0-x", "", 400, "earlier answer"},
		{"GET topics/wide/records", "", 400, "choose one"},
		{"GET topics/t/partitions/0/records/9223372036854775807", "", 404, "no record"},
		{"GET groups/absent", "", 404, "no group"},
		{"GET groups/~!", "", 400, "base64url"},
		{"GET brokers/7/actors", "", 404, "no broker 7"},
		{"POST topics", `{"name": "t"}`, 409, "exists"},
		{"POST topics", `{"name": "<b>"}`, 400, ""},
		{"POST topics", `{"name": "n", "replicationFactor": 2}`, 400, ""},
		{"POST topics", `{"name": "n", "partitions": 0}`, 400, ""},
		{"POST topics", `{"name": "n", "partitions": "3"}`, 400, ".partitions"},
		{"POST topics", `{"name": "n", "replicas": 1}`, 400, "unknown field"},
		{"POST topics", `{"name": "n", "settings": {"retention": "1"}}`, 400, "retention"},
		{"POST topics", `{"name": "n"} {}`, 400, "follows"},
		{"POST topics", `{"name": "` + strings.Repeat("n", 40_000) + `"}`, 413, "at most"},
		{"POST topics/absent/records", `{"value": null}`, 404, "no topic"},
		{"POST topics/t/records", `{}`, 400, "needs a value"},
		{"POST topics/t/records", `{"value": {}}`, 400, "base64"},
		{"POST topics/t/records", `{"value": {"base64": "!"}}`, 400, "base64"},
		{"POST topics/t/records", `{"value": {"text": "a", "truncated": true}}`, 400, "truncated"},
		{"POST topics/t/records", `{"value": null, "partition": -1}`, 400, "whole number"},
		{"POST topics/t/records", `{"value": {"text": "` + strings.Repeat("v", 2000) + `"}}`, 413, ""},
	} {
		method, path, _ := strings.Cut(bad.request, " ")
		c.do(method, path, bad.body).refused(bad.status, codes[bad.status], bad.words)
	}
	c.get("topics").want(http.StatusOK, "items.*.name", `["t","wide"]`, "items.0.records", `"0"`)
}

func TestGroupsShowLagOwnersAndAnyName(t *testing.T) {
	cluster := newCluster(t, testkit.Brokers(2))
	cluster.CreateTopic("t", 2)
	client, c := connect(t, cluster), newCaller(t, cluster, 2)
	c.get("groups").want(http.StatusOK, "items", "[]", "unreachable", "[]")
	for i := range 10 {
		check(t, client.ProduceSync(t.Context(), &kgo.Record{Topic: "t", Partition: int32(i % 2)}).FirstErr())
	}
	commit := func(group string, partition int32, offset int64) {
		var offsets kadm.Offsets
		offsets.AddOffset("t", partition, offset, -1)
		check(t, kadm.NewClient(client).CommitAllOffsets(t.Context(), group, offsets))
	}
	names := []string{"..", "<i>/?#", "billing", "~x", "\xff\x00"}
	for i, name := range names {
		commit(name, 0, int64(i))
	}
	commit("billing", 1, 1<<53+1)

	// Only billing has committed in the second partition, so its five records count for the others.
	listed := c.await("groups", http.StatusOK, "items.*.lag", `["10","9","3","7","6"]`, "items.2.id", `"billing"`, "items.2.topics", `["t"]`, "items.2.state", `"Empty"`)
	for i := range names {
		c.get("groups/"+listed.text(fmt.Sprintf("items.%d.id", i))).want(http.StatusOK, "lag", listed.at(fmt.Sprintf("items.%d.lag", i)))
	}
	c.get("groups/%3Ci%3E%2F%3F%23").want(http.StatusOK, "name", `"<i>/?#"`)
	c.get("groups/absent").refused(http.StatusNotFound, "not_found", "no group")
	c.get("groups/billing/partitions").want(http.StatusOK, "items.*.committedOffset", `["2","9007199254740993"]`, "items.*.lag", `["3","0"]`, "items.*.owner", "[null,null]")

	for kind, options := range map[string][]kgo.Opt{"classic": nil, "consumer": {kgo.ServerSideBalancer()}} {
		connect(t, cluster, slices.Concat(options, []kgo.Opt{kgo.ConsumerGroup(kind), kgo.ConsumeTopics("t"), kgo.ClientID("worker"), kgo.DisableAutoCommit(), kgo.FetchMaxWait(10 * time.Millisecond)})...)
		c.await("groups/"+kind+"/partitions", http.StatusOK, "items.*.owner.clientId", `["worker","worker"]`, "items.*.lag", `["5","5"]`)
		c.get("groups/"+kind+"/members").want(http.StatusOK, "items.*.partitions", "[2]", "items.0.host", `"127.0.0.1"`)
		if a := c.get("groups/"+kind).want(http.StatusOK, "type", `"`+kind+`"`, "members", "1", "lag", `"10"`); !strings.Contains(a.at("lastRebalance.reason"), "join") {
			t.Errorf("the reason for the rebalance is not the join: %s", a.body)
		}
	}
}

func TestMovesAndActors(t *testing.T) {
	cluster := newCluster(t, testkit.Brokers(3), testkit.Setting("default.replication.factor", "1"))
	cluster.CreateTopic("t", 1)
	from := cluster.Leader("t", 0).ID()
	c := newCaller(t, cluster, from)
	c.get("moves").want(http.StatusOK, "items", "[]")

	actors := fmt.Sprintf("brokers/%d/actors", from)
	c.await(actors+"?kind=replica", http.StatusOK, "items.*.name", `["replica t-0"]`, "items.0.restarts", "0", "items.*.parent", `["partitions"]`)
	cluster.Broker(from).PanicReplica("t", 0)
	failed := newCaller(t, cluster, from%3+1).await(actors+"?troubled=true&search=T-0", http.StatusOK, "items.*.restarts", "[1]")
	if !strings.Contains(failed.at("items.0.lastFailure"), "injected panic") || !strings.Contains(failed.at("branches.*.kind"), `"metadata"`) {
		t.Errorf("the tree lacks the failure or a branch: %s", failed.body)
	}

	// A move to a broker that is cut off cannot end.
	to := from%3 + 1
	if to == cluster.Controller().ID() {
		to = to%3 + 1
	}
	cluster.Broker(to).Isolate()
	move := kmsg.NewPtrAlterPartitionAssignmentsRequest()
	move.Topics = []kmsg.AlterPartitionAssignmentsRequestTopic{{Topic: "t", Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{{Replicas: []int32{to}}}}}
	_, err := connect(t, cluster, kgo.SeedBrokers(cluster.Controller().Addr())).SeedBrokers()[0].Request(t.Context(), move)
	check(t, err)
	c.await("moves", http.StatusOK, "items.*.topic", `["t"]`, "items.0.adding", fmt.Sprintf("[%d]", to), "items.0.removing", fmt.Sprintf("[%d]", from), "items.0.byBalancer", "false")
	c.get("cluster").want(http.StatusOK, "health.moving", "1", "health.underReplicated", "0")
	cluster.Broker(to).Reconnect()
	c.await("moves", http.StatusOK, "items", "[]")
}
