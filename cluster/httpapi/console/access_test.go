package console_test

import (
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/troupe-mq/troupe/cluster/httpapi/console"
	"github.com/troupe-mq/troupe/testkit"
)

func TestOtherSitesAreRefusedWithNoSignIn(t *testing.T) {
	c := newCaller(t, newCluster(t, testkit.Setting("http.allowed.hosts", "Console.test, *.kafka.test")), 1)
	for _, host := range []string{"localhost:1", "[::1]:1", "[::1]", "192.0.2.1", "console.test", "CONSOLE.test.:443", "b1.kafka.test"} {
		c.with("Host", host).get("cluster").want(http.StatusOK)
	}
	for _, host := range []string{"other.test", "127.0.0.1.other.test", "localhost.other.test", "console.test.other.test", "notkafka.test", "kafka.test"} {
		rebound := c.with("Host", host)
		rebound.get("cluster").refused(http.StatusForbidden, "unexpected_host", "http.allowed.hosts")
		for path, status := range map[string]int{"/": 403, "/static/app.js": 403, "/metrics": 403, "/debug/pprof/": 403, "/healthz": 200, "/readyz": 200} {
			rebound.get(path).want(status)
		}
	}

	for _, headers := range [][]string{{"Origin", "http://other.test"}, {"Origin", "null"}, {"Origin", "http://127.0.0.1:1"}, {"Sec-Fetch-Site", "cross-site"}, {"Sec-Fetch-Site", "same-site"}} {
		c.with(headers...).post("topics", `{"name": "t"}`).refused(http.StatusForbidden, "cross_site", "another site")
	}
	c.with("Content-Type", "text/plain").post("topics", `{"name": "t"}`).refused(http.StatusUnsupportedMediaType, "not_json", "Content-Type")
	if preflight := c.with("Origin", "http://other.test").do(http.MethodOptions, "topics", ""); preflight.header.Get("Access-Control-Allow-Origin") != "" {
		t.Error("another site is allowed to read")
	}
	c.with("Origin", c.url).post("topics", `{"name": "t"}`).want(http.StatusCreated)
	c.get("session").want(http.StatusOK, "required", "false", "principal", `"User:ANONYMOUS"`)

	page := c.get("/").want(http.StatusOK)
	if policy := page.header.Get("Content-Security-Policy"); !strings.HasPrefix(policy, "default-src 'none'") || strings.Contains(policy, "unsafe") {
		t.Errorf("the policy is %q", policy)
	}
	c.with("If-None-Match", page.header.Get("ETag")).get("/").want(http.StatusNotModified)
	for _, path := range []string{"/static/", "/static/lib", "/static/%2e%2e%2fpages.go", "/other"} {
		c.get(path).want(http.StatusNotFound)
	}
}

// secured has the super user admin, and the user billing, who may do nothing.
func secured(t *testing.T, options ...testkit.Option) (*testkit.Cluster, *kadm.Client) {
	cluster := newCluster(t, append(options, testkit.SASL("admin", "admin-secret"))...)
	client := []kgo.Opt{kgo.SASL(plain.Auth{User: "admin", Pass: "admin-secret"}.AsMechanism())}
	if config := cluster.TLSConfig(); config != nil {
		client = append(client, kgo.DialTLSConfig(config))
	}
	admin := kadm.NewClient(connect(t, cluster, client...))
	setPassword(t, admin, "billing-secret")
	return cluster, admin
}

func setPassword(t *testing.T, admin *kadm.Client, password string) {
	t.Helper()
	altered, err := admin.AlterUserSCRAMs(t.Context(), nil, []kadm.UpsertSCRAM{{User: "billing", Mechanism: kadm.ScramSha256, Iterations: 4096, Password: password}})
	check(t, err)
	check(t, altered.Error())
}

// A new route is covered here without being named.
func TestEveryRouteNeedsASignInAndARight(t *testing.T) {
	cluster, admin := secured(t, testkit.Setting("http.pprof.enable", "true"))
	cluster.CreateTopic("secret", 1)
	var offsets kadm.Offsets
	offsets.AddOffset("secret", 0, 0, -1)
	check(t, admin.CommitAllOffsets(t.Context(), "secret", offsets))
	stranger := newCaller(t, cluster, 1)
	billing := stranger.as("billing", "billing-secret")
	names := strings.NewReplacer("{topic}", "secret", "{group}", "secret")
	for _, route := range append(console.Routes(), "GET /metrics", "GET /debug/pprof/heap") {
		method, path, _ := strings.Cut(regexp.MustCompile(`\{\w+\}`).ReplaceAllString(names.Replace(route), "1"), " ")
		if path == "session" {
			continue
		}
		body := map[string]string{"POST topics": `{"name": "new"}`, "POST topics/{topic}/records": `{"value": null}`}[route]
		if a := stranger.do(method, path, body).want(http.StatusUnauthorized); !strings.HasPrefix(a.header.Get("WWW-Authenticate"), "Basic") {
			t.Errorf("%s has no challenge", route)
		}
		switch a := billing.do(method, path, body); route {
		case "GET topics", "GET groups":
			a.want(http.StatusOK, "items", "[]", "page.total", "0")
		case "GET cluster":
			a.want(http.StatusOK, "topics", "0", "partitions", "0", "brokers.*.replicas", "[0]", "brokers.*.status", "[null]")
		default:
			a.want(http.StatusForbidden)
		}
	}
	for _, path := range []string{"/", "/static/app.js", "/healthz", "/readyz"} {
		stranger.get(path).want(http.StatusOK)
	}
	billing.get("topics/absent").want(http.StatusForbidden)
	stranger.as("admin", "admin-secret").get("/debug/pprof/heap").want(http.StatusOK)
}

func TestTheVerdictIsForAllAndItsCausesForThoseWhoMayDescribeTheCluster(t *testing.T) {
	cluster, _ := secured(t, testkit.Brokers(2))
	cluster.CreateTopic("secret", 3)
	c := newCaller(t, cluster, cluster.Controller().ID())
	admin, billing := c.as("admin", "admin-secret"), c.as("billing", "billing-secret")
	billing.await("cluster", http.StatusOK, "check.healthy", "true", "check.failover", `"possible"`, "check.problems", "[]")

	cluster.Broker(3 - cluster.Controller().ID()).Stop()
	const kinds = `["under_replicated","broker_down","no_successor"]`
	admin.await("cluster", http.StatusOK, "check.problems.*.kind", kinds, "check.problems.0.summary", `"3 partitions under-replicated"`)
	a := billing.await("cluster", http.StatusOK, "check.healthy", "false", "check.failover", `"impossible"`, "check.problems.*.kind", kinds,
		"check.problems.0.summary", `"partitions under-replicated"`)
	if strings.Contains(a.body, `"detail"`) {
		t.Errorf("a user without rights got details: %s", a.body)
	}
}

func TestACLsHoldOnEveryBroker(t *testing.T) {
	cluster, admin := secured(t, testkit.Brokers(2))
	for _, topic := range []string{"invoices", "secret"} {
		cluster.CreateTopic(topic, 1)
		cluster.MoveLeader(topic, 0, cluster.Broker(2))
	}
	var offsets kadm.Offsets
	offsets.AddOffset("invoices", 0, 0, -1)
	offsets.AddOffset("secret", 0, 0, -1)
	check(t, admin.CommitAllOffsets(t.Context(), "both", offsets))
	allow := func(acl *kadm.ACLBuilder, op kadm.ACLOperation) {
		results, err := admin.CreateACLs(t.Context(), acl.Allow("User:billing").AllowHosts("127.0.0.1").Operations(op).ResourcePatternType(kadm.ACLPatternLiteral))
		check(t, err)
		check(t, results[0].Err)
	}
	c := newCaller(t, cluster, 1).as("billing", "billing-secret")

	allow(kadm.NewACLs().Topics("invoices").Groups("both"), kadm.OpDescribe)
	c.await("topics", http.StatusOK, "items.*.name", `["invoices"]`, "items.0.records", `"0"`, "items.0.sizeBytes", "null")
	c.await("groups/both/partitions", http.StatusOK, "items.*.topic", `["invoices"]`)
	c.get("topics/invoices/records").refused(http.StatusForbidden, "forbidden", "READ")
	c.get("topics/invoices/settings").want(http.StatusForbidden, "error.kafka", `"TOPIC_AUTHORIZATION_FAILED"`)
	// It is the other broker that refuses this.
	c.post("topics/invoices/records", `{"value": null}`).want(http.StatusForbidden, "error.kafka", `"TOPIC_AUTHORIZATION_FAILED"`)

	allow(kadm.NewACLs().Topics("invoices"), kadm.OpAll)
	newCaller(t, cluster, 2).as("billing", "billing-secret").await("topics/invoices/records", http.StatusOK)
	c.await("topics/invoices/records", http.StatusOK)
	c.post("topics/invoices/records", `{"value": {"text": "paid"}}`).want(http.StatusCreated)
	c.get("topics/invoices/records").want(http.StatusOK, "items.*.value.text", `["paid"]`)

	allow(kadm.NewACLs().Clusters(), kadm.OpDescribe)
	c.await("/metrics", http.StatusOK)
	c.get("moves").want(http.StatusOK)
	c.get("topics").want(http.StatusOK, "items.*.sizeBytes", "[72]")
	c.get("/debug/pprof/").want(http.StatusForbidden)
}

func TestSessionEndsWithSignOutPasswordOrUser(t *testing.T) {
	cluster, admin := secured(t, testkit.TLS(), testkit.Setting("http.tls", "true"))
	c := newCaller(t, cluster, 1)
	signIn := func(password string) caller {
		a := c.post("session", `{"user": "billing", "password": "`+password+`"}`).want(http.StatusOK, "principal", `"User:billing"`)
		cookie, err := http.ParseSetCookie(a.header.Get("Set-Cookie"))
		check(t, err)
		if !cookie.HttpOnly || !cookie.Secure || cookie.SameSite != http.SameSiteStrictMode {
			t.Errorf("the cookie is %s", cookie)
		}
		c.with("Cookie", cookie.Name+"=made-up").get("topics").want(http.StatusUnauthorized)
		session := c.with("Cookie", cookie.Name+"="+cookie.Value)
		session.get("topics").want(http.StatusOK)
		return session
	}
	c.get("session").want(http.StatusOK, "required", "true", "principal", "null")
	c.post("session", `{"user": "billing", "password": "`+strings.Repeat("x", 9000)+`"}`).want(http.StatusRequestEntityTooLarge)

	one, other := signIn("billing-secret"), signIn("billing-secret")
	one.do(http.MethodDelete, "session", "").want(http.StatusOK)
	one.get("topics").want(http.StatusUnauthorized)
	other.get("session").want(http.StatusOK, "principal", `"User:billing"`)

	setPassword(t, admin, "changed")
	other.get("topics").want(http.StatusUnauthorized)

	last := signIn("changed")
	_, err := admin.AlterUserSCRAMs(t.Context(), []kadm.DeleteSCRAM{{User: "billing", Mechanism: kadm.ScramSha256}}, nil)
	check(t, err)
	last.get("topics").want(http.StatusUnauthorized)
}

func TestWrongGuessesAreBounded(t *testing.T) {
	cluster, _ := secured(t)
	c := newCaller(t, cluster, 1)
	same(t, "the answers for a wrong password and an unknown user", c.as("admin", "wrong").get("topics").body, c.as("nobody", "wrong").get("topics").body)

	statuses := make([]int, 12)
	var guessing sync.WaitGroup
	for i := range statuses {
		guessing.Go(func() { statuses[i] = c.as("billing", fmt.Sprint(i)).get("topics").status })
	}
	guessing.Wait()
	// One more than five is allowed for each ten seconds that a slow machine takes.
	if told := strings.Count(fmt.Sprint(statuses), "401"); told < 5 || told > 6 || !strings.Contains(fmt.Sprint(statuses), "429") {
		t.Errorf("guesses sent together got %v", statuses)
	}
	c.as("admin", "admin-secret").get("topics").want(http.StatusOK)
}

func TestQuotaHoldsReadsBack(t *testing.T) {
	cluster := newCluster(t)
	cluster.CreateTopic("t", 1)
	client, c := connect(t, cluster, kgo.ProducerBatchCompression(kgo.NoCompression())), newCaller(t, cluster, 1)
	check(t, client.ProduceSync(t.Context(), &kgo.Record{Topic: "t", Value: make([]byte, 100_000)}).FirstErr())
	altered, err := kadm.NewClient(client).AlterClientQuotas(t.Context(), []kadm.AlterClientQuotaEntry{{
		Entity: kadm.ClientQuotaEntity{{Type: "client-id", Name: new("troupe-console")}},
		Ops:    []kadm.AlterClientQuotaOp{{Key: "consumer_byte_rate", Value: 10}},
	}})
	check(t, err)
	check(t, altered[0].Err)
	c.get("topics/t/records").want(http.StatusOK, "items.*.value.size", "[100000]")
	c.get("topics/t/records").refused(http.StatusServiceUnavailable, "unavailable", "quota")
}
