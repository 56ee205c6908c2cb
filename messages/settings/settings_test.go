package settings

import (
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
)

// values reads "key=value key=value".
func values(text string) map[string]string {
	parsed := map[string]string{}
	for pair := range strings.FieldsSeq(text) {
		name, value, _ := strings.Cut(pair, "=")
		parsed[name] = value
	}
	return parsed
}

func wantError(t *testing.T, input string, err error, want string) {
	t.Helper()
	if want == "" && err != nil || want != "" && (err == nil || !strings.Contains(err.Error(), want)) {
		t.Errorf("%s: got error %v, want %q", input, err, want)
	}
}

func TestDefaults(t *testing.T) {
	b := Default()
	want := Topic{
		Delete: true, RetentionMs: 604800000, RetentionBytes: -1, SegmentBytes: 1 << 30, SegmentMs: 604800000,
		SegmentIndexBytes: 10 << 20, IndexIntervalBytes: 4096, FlushMessages: math.MaxInt64, FlushInterval: Forever,
		DeleteRetentionMs: 86400000, MinCleanableDirtyRatio: 0.5, MaxCompactionLagMs: math.MaxInt64,
		MaxMessageBytes: 1048588, MaxDecompressedBytes: 2147483639, Compression: "producer",
		TimestampBeforeMaxMs: math.MaxInt64, TimestampAfterMaxMs: 3600000, MinInsyncReplicas: 1,
	}
	if b.Topic != want {
		t.Errorf("topic defaults:\n got %+v\nwant %+v", b.Topic, want)
	}
	if b.BrokerSessionTimeout != 2*time.Second || b.GroupInitialRebalanceDelay != 0 || b.OffsetsRetention != 7*24*time.Hour ||
		b.DefaultReplicationFactor != AutoReplication || b.LeaderImbalanceCheckInterval != 5*time.Minute {
		t.Errorf("broker defaults: %+v", b)
	}
}

// Two rows that shared a field, or a field with no row, would go unnoticed otherwise.
func TestEveryKeySetsAFieldOfItsOwn(t *testing.T) {
	samples := []string{"7654321", "77", "true", "0.25", "compact,delete", "LogAppendTime", "zstd", "range", "upgrade", "A://h:1", StandardAuthorizer,
		"PEM", "required", "DEFAULT", "TLSv1.3", "TLS_AES_128_GCM_SHA256", "https", "PLAIN", "SSL", "warn"}
	owner := map[string]string{}
	for i, k := range brokerKeys(new(Broker)) {
		var b Broker
		if !slices.ContainsFunc(samples, brokerKeys(&b)[i].set) {
			t.Errorf("%s accepts no sample", k.name)
		}
		for name, set := range fields(reflect.ValueOf(b), "") {
			if set && owner[name] != "" {
				t.Errorf("%s and %s both set %s", owner[name], k.name, name)
			} else if set {
				owner[name] = k.name
			}
		}
		for _, a := range k.names() {
			if findUnsupported(unsupportedBrokerKeys, a.name) != nil {
				t.Errorf("%s is also listed as having no effect", a.name)
			}
		}
	}
	for name := range fields(reflect.ValueOf(Broker{}), "") {
		if derived := []string{"Transport.Listeners", "Transport.PeerTLS", "Transport.HTTPTLS", "Transport.sasl.Timeout"}; owner[name] == "" && !slices.Contains(derived, name) {
			t.Errorf("no key sets %s", name)
		}
	}
}

// fields says of each exported field whether it is set.
func fields(v reflect.Value, prefix string) map[string]bool {
	found := map[string]bool{}
	for field, value := range v.Fields() {
		if value.Kind() == reflect.Struct {
			for name, set := range fields(value, prefix+field.Name+".") {
				found[name] = set
			}
		} else if field.IsExported() {
			found[prefix+field.Name] = !value.IsZero()
		}
	}
	return found
}

func TestSynonyms(t *testing.T) {
	for static, want := range map[string]int64{
		"log.retention.hours=2":                                            7200000,
		"log.retention.hours=2 log.retention.minutes=3":                    180000,
		"log.retention.hours=2 log.retention.minutes=3 log.retention.ms=4": 4,
		"log.retention.hours=-1":                                           -1,
		"log.retention.hours=9000000000000000":                             math.MaxInt64,
	} {
		if got := Must(values(static)).Topic.RetentionMs; got != want {
			t.Errorf("%s: retention is %d ms, want %d", static, got, want)
		}
	}
	if b := Must(values("broker.id=7")); b.NodeID != 7 || !b.IsSet("node.id") || b.IsSet("log.dirs") {
		t.Errorf("broker.id=7 gave node %d, set %v", b.NodeID, b.IsSet("node.id"))
	}
}

func TestLayers(t *testing.T) {
	static := Must(values("log.retention.hours=1"))
	cluster := static.WithDynamic(values("log.retention.ms=2"), nil)
	own := cluster.WithDynamic(values("log.retention.ms=2"), values("log.retention.ms=3 from.the.future=1 log.segment.bytes=soon"))
	topic := values("retention.ms=4")
	got := []int64{static.Topic.RetentionMs, cluster.Topic.RetentionMs, own.ForTopic(nil).RetentionMs, own.ForTopic(topic).RetentionMs}
	if want := []int64{3600000, 2, 3, 4}; !slices.Equal(got, want) {
		t.Errorf("retention by layer: got %v, want %v", got, want)
	}
	if own.Topic.SegmentBytes != 1<<30 || own.WithDynamic(nil, nil) != static {
		t.Error("a bad dynamic value took effect, or dropping the dynamic layers left something")
	}
	for _, c := range []struct {
		entries    []Entry
		name, want string
	}{
		{own.DescribeTopic(topic), "retention.ms", "4 DYNAMIC_TOPIC_CONFIG LONG retention.ms=4 log.retention.ms=3 log.retention.ms=2 log.retention.hours=1 log.retention.hours=168"},
		{static.DescribeTopic(nil), "retention.ms", "3600000 STATIC_BROKER_CONFIG LONG log.retention.hours=1 log.retention.hours=168"},
		{static.DescribeTopic(values("cleanup.policy=compact,delete")), "cleanup.policy", "compact,delete DYNAMIC_TOPIC_CONFIG LIST cleanup.policy=compact,delete log.cleanup.policy=delete"},
		{static.DescribeTopic(values("preallocate=true")), "preallocate", "true DYNAMIC_TOPIC_CONFIG STRING preallocate=true"},
		{static.DescribeTopic(nil), "internal.segment.bytes", "absent"},
		{static.Describe(), "log.retention.ms", "null DEFAULT_CONFIG LONG log.retention.hours=1 log.retention.hours=168"},
		{static.Describe(), "log.retention.hours", "1 STATIC_BROKER_CONFIG INT read-only log.retention.hours=1 log.retention.hours=168"},
		{static.Describe(), "broker.id", "1 DEFAULT_CONFIG INT read-only node.id=1"},
		{own.DescribeCluster(), "log.retention.ms", "2 DYNAMIC_DEFAULT_BROKER_CONFIG LONG log.retention.ms=2"},
		{own.DescribeCluster(), "num.partitions", "absent"},
	} {
		if got := show(c.entries, c.name); got != c.want {
			t.Errorf("%s:\n got %s\nwant %s", c.name, got, c.want)
		}
	}
}

func show(entries []Entry, name string) string {
	i := slices.IndexFunc(entries, func(e Entry) bool { return e.Name == name })
	if i < 0 {
		return "absent"
	}
	e, value := entries[i], "null"
	if e.Value != nil {
		value = *e.Value
	}
	shown := fmt.Sprint(value, " ", e.Source, " ", e.ConfigType)
	if e.ReadOnly {
		shown += " read-only"
	}
	for _, s := range e.ConfigSynonyms {
		shown += " " + s.Name + "=" + *s.Value
	}
	return shown
}

func TestWhatIsDescribedIsAccepted(t *testing.T) {
	b := Must(values("log.retention.minutes=5 log.cleanup.policy="))
	topic, dynamic := map[string]string{}, map[string]string{}
	for _, e := range b.DescribeTopic(nil) {
		topic[e.Name] = *e.Value
	}
	for _, e := range b.Describe() {
		if !e.ReadOnly && e.Value != nil {
			dynamic[e.Name] = *e.Value
		}
	}
	if warnings, err := b.CheckTopic(topic); err != nil || warnings != nil || *Default().ForTopic(topic) != b.Topic {
		t.Errorf("a topic's description gives warnings %v, error %v, settings %+v", warnings, err, Default().ForTopic(topic))
	}
	wantError(t, "a broker's description", b.CheckDynamic(dynamic, nil), "")
}

func TestKafkaStyleFileLoads(t *testing.T) {
	b, warnings, err := Parse(values(`process.roles=broker,controller node.id=4 controller.quorum.bootstrap.servers=h:9093
		listeners=PLAINTEXT://:9092,CONTROLLER://:9093,inside://[::1]:9094 advertised.listeners=PLAINTEXT://h:9092,CONTROLLER://h:9093
		controller.listener.names=CONTROLLER inter.broker.listener.name=PLAINTEXT security.inter.broker.protocol=PLAINTEXT
		listener.security.protocol.map=CONTROLLER:SSL,INSIDE:PLAINTEXT,SSL:SSL num.io.threads=8 log.dirs=/data share.coordinator.state.topic.min.isr=1`))
	if err != nil {
		t.Fatal(err)
	}
	if got, want := fmt.Sprint(b.NodeID, b.DataDir, b.Listeners, b.AdvertisedListeners), "4/data[{PLAINTEXT  9092} {INSIDE ::1 9094}] [{PLAINTEXT h 9092}]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	if len(warnings) != 4 || !strings.HasPrefix(warnings[1], "num.io.threads has no effect") {
		t.Errorf("warnings: %q", warnings)
	}
}

func TestBadStaticSettings(t *testing.T) {
	for static, want := range map[string]string{
		"log.retention.hour=1":      "the nearest is log.retention.hours",
		"retention.ms=1":            "a broker's default for it is log.retention.ms",
		"=1":                        "unknown broker setting",
		"num.partitions=0":          `invalid value "0" for num.partitions: it must be from 1 to 2147483647`,
		"num.partitions=2147483648": "invalid value",
		"log.retention.ms=1 log.retention.hours=many":  `"many" for log.retention.hours`,
		"default.replication.factor=0":                 "-1, or from 1",
		"log.cleaner.min.cleanable.ratio=NaN":          "from 0 to 1",
		"delete.topic.enable=yes":                      "true or false",
		"group.consumer.assignors=":                    "uniform, range",
		"log.dirs=/a,/b":                               "one folder",
		"listeners=SSL://:9092":                        "needs a certificate",
		"listeners=A://:1":                             "no known protocol",
		"listeners=:1,:2":                              "different names",
		"listeners=:65536":                             "HOST:PORT",
		"listeners=":                                   "no listener for clients",
		"advertised.listeners=A://h:1":                 "not in listeners",
		"listener.security.protocol.map=PLAINTEXT:SSL": "needs a certificate",
		"authorizer.class.name=x":                      "StandardAuthorizer",
		"ssl.keystore.password=hunter2":                "unsafe",
		"log.cleaner.enable=false":                     "unsafe",
		"replica.lag.time.max.ms=100":                  "replica.fetch.wait.max.ms must not",
	} {
		_, _, err := Parse(values(static))
		wantError(t, static, err, want)
		if strings.Contains(fmt.Sprint(err), "hunter2") {
			t.Errorf("the error shows a password: %v", err)
		}
	}
}

func TestCheckTopic(t *testing.T) {
	for overrides, want := range map[string]string{
		"cleanup.policy=compact,delete retention.ms=-1 internal.segment.bytes=100": "",
		"remote.storage.enable=false preallocate=true":                             "",
		"remote.storage.enable=true":                                               "unsafe",
		"retention.sm=1":                                                           "the nearest is retention.ms",
		"log.retention.hours=1":                                                    "on a topic it is retention.ms",
		"segment.bytes=1000":                                                       "from 1048576",
		"cleanup.policy=shred":                                                     "delete, compact",
		"min.compaction.lag.ms=2 max.compaction.lag.ms=1":                          "must not be greater",
		"preallocate=" + strings.Repeat("x", 2000):                                 "longer than",
	} {
		_, err := Default().CheckTopic(values(overrides))
		wantError(t, overrides, err, want)
	}
}

func TestCheckDynamic(t *testing.T) {
	for _, c := range []struct{ cluster, node, want string }{
		{"min.insync.replicas=2", "log.retention.ms=1", ""},
		{"", "min.insync.replicas=2", "not for one broker"},
		{"node.id=2", "", "cannot be changed"},
		{"log.retention.hours=2", "", "but log.retention.ms can"},
		{"num.io.threads=2", "", "would have no effect"},
		{"log.retention.ms=soon", "", "invalid value"},
		{"log.cleaner.min.compaction.lag.ms=2", "log.cleaner.max.compaction.lag.ms=1", "must not be greater"},
	} {
		wantError(t, c.cluster+" "+c.node, Default().CheckDynamic(values(c.cluster), values(c.node)), c.want)
	}
}
