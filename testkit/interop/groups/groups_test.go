//go:build integration

package groups

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

const modern = "group.protocol=consumer"

func TestThreeClientsShareAGroup(t *testing.T) {
	s := newFixture(t, 1)
	s.createTopic("orders", 6)
	java := s.java("java", "^ord.*", modern)
	s.awaitStable("java=6")
	s.send()
	s.awaitRead()
	franz, kcat := s.franz("franz", "^ord.*"), s.librdkafka("kcat", "^ord.*")
	before := s.awaitStable("franz=2 java=2 kcat=2")
	s.send()
	s.awaitRead()
	// Only what had to move was taken away.
	s.wantEvents(java, "revoked", 4)
	s.wantEvents(java, "assigned", 6)
	franzRevoked := len(events(franz, "revoked"))
	for _, m := range before.Members {
		if m.ClientID != "kcat" {
			continue
		}
		read := events(kcat, "read")
		if len(read) != 20 || slices.ContainsFunc(read, func(r string) bool { return !slices.Contains(partitionsOf(m), strings.Fields(r)[0]) }) {
			t.Fatalf("kcat owns %v and has read %v", partitionsOf(m), read)
		}
	}

	s.broker.Kill()
	s.broker.Start()
	s.send()
	s.awaitRead()
	if after := s.awaitStable("franz=2 java=2 kcat=2"); after.Epoch != before.Epoch {
		t.Errorf("a restart of the broker moved the group from epoch %d to %d", before.Epoch, after.Epoch)
	}

	rig.Check(t, kcat.Stop())
	s.awaitStable("franz=3 java=3")
	s.createTopic("ordinary", 2)
	s.awaitStable("franz=4 java=4")
	s.send()
	s.awaitRead()
	s.wantEvents(java, "revoked", 4)
	s.wantEvents(franz, "revoked", franzRevoked)
	s.wantEvents(java, "lost", 0)
	s.wantEvents(franz, "lost", 0)
}

func TestGroupOutlivesItsCoordinator(t *testing.T) {
	for _, protocol := range []string{"classic", "consumer"} {
		t.Run(protocol, func(t *testing.T) {
			s := newFixture(t, 3)
			s.createTopic("orders", 4)
			settings, await := []string{modern}, func() { s.awaitStable("a=2 b=2") }
			if protocol == "classic" {
				settings, await = []string{"group.protocol=classic", "heartbeat.interval.ms=200"}, func() { s.awaitClassic(2) }
			}
			a, b := s.java("a", "orders", settings...), s.java("b", "orders", settings...)
			await()
			s.send()
			s.awaitRead()
			revoked := map[member]int{a: len(events(a, "revoked")), b: len(events(b, "revoked"))}

			s.cluster.AwaitInSync("__consumer_offsets")
			offsets, err := s.broker.Topic("__consumer_offsets")
			rig.Check(t, err)
			s.cluster.Broker(offsets.Partitions[0].Leader).Kill()
			s.send()
			s.awaitRead()
			// Both members have reached the new coordinator once it has all their commits.
			rig.Eventually(t, "the commits", func() error {
				committed, err := kadm.NewClient(s.client).FetchOffsets(t.Context(), "g")
				for index := range int32(4) {
					if o, _ := committed.Lookup("orders", index); err == nil && o.At != 20 {
						err = fmt.Errorf("partition %d is at %d", index, o.At)
					}
				}
				return err
			})
			await()
			for m, before := range revoked {
				s.wantEvents(m, "revoked", before)
				s.wantEvents(m, "lost", 0)
			}
		})
	}
}

func TestStaticMemberRestartsUnnoticed(t *testing.T) {
	s := newFixture(t, 1)
	s.createTopic("orders", 4)
	a := s.java("a", "orders", modern, "group.instance.id=A", "group.remote.assignor=range")
	b := s.java("b", "orders", modern, "group.instance.id=B", "group.remote.assignor=range")
	before := s.awaitStable("a=2 b=2")
	s.send()
	s.awaitRead()
	assigned, revoked := len(events(b, "assigned")), len(events(b, "revoked"))

	s.stopJava(a)
	s.send()
	a.Launch()
	s.awaitRead()
	if after := s.awaitStable("a=2 b=2"); after.Epoch != before.Epoch || after.AssignorName != "range" {
		t.Errorf("epoch %d became %d, with assignor %q", before.Epoch, after.Epoch, after.AssignorName)
	}
	s.wantEvents(b, "assigned", assigned)
	s.wantEvents(b, "revoked", revoked)
}

func TestLiveGroupChangesProtocolAndBack(t *testing.T) {
	for _, assignor := range []string{"RangeAssignor", "CooperativeStickyAssignor"} {
		t.Run(assignor, func(t *testing.T) {
			s := newFixture(t, 1)
			s.createTopic("orders", 4)
			classic := []string{"group.protocol=classic", "heartbeat.interval.ms=200", "partition.assignment.strategy=org.apache.kafka.clients.consumer." + assignor}
			a, b := s.java("a", "orders", classic...), s.java("b", "orders", classic...)
			s.awaitClassic(2)
			s.send()
			s.awaitRead()

			s.stopJava(b)
			s.awaitClassic(1)
			b = s.java("b", "orders", modern)
			group := s.awaitStable("a=2 b=2")
			if !slices.ContainsFunc(group.Members, func(m kmsg.ConsumerGroupDescribeResponseGroupMember) bool {
				return m.ClientID == "a" && m.MemberType == 0
			}) {
				t.Errorf("a is not shown as a classic member: %+v", group.Members)
			}
			s.send()
			s.awaitRead()
			s.stopJava(a)
			s.awaitStable("b=4")
			s.send()
			s.awaitRead()

			a = s.java("a", "orders", classic...)
			s.awaitStable("a=2 b=2")
			s.stopJava(b)
			s.send()
			s.awaitClassic(1)
			s.awaitRead()
			for _, m := range s.members {
				s.wantEvents(m, "lost", 0)
			}
			s.stopJava(a)
			wantKafkaToReadTheLog(t, s)
		})
	}
}

// wantKafkaToReadTheLog gives the log, which by now has every kind of record, to Kafka's own decoder.
func wantKafkaToReadTheLog(t *testing.T, s *fixture) {
	t.Helper()
	segment := filepath.Join(s.broker.Dir, "__consumer_offsets-0", "00000000000000000000.log")
	dump := rig.Output(t, "", rig.Tool(t, "DumpLogSegments", "--offsets-decoder", "--files", segment)...)
	for _, pattern := range []string{
		`"type":"1","data":\{"group":"g","topic":"orders","partition":3\}.*"offset":40,.*"topicId":"[^"]{22}"`,
		`"type":"2",.*"protocolType":"consumer".*"clientId":"a","clientHost":"/127.0.0.1"`,
		`"type":"3",.*"epoch":[1-9].*"metadataHash":-?[1-9]`,
		`"type":"5",.*"clientId":"a".*"subscribedTopicNames":\["orders"\].*"classicMemberMetadata":\{"sessionTimeoutMs":45000,"supportedProtocols":\[\{"name"`,
		`"type":"5",.*"clientId":"b".*"rebalanceTimeoutMs":300000.*"classicMemberMetadata":null`,
		`"type":"6",.*"assignmentEpoch":[1-9]`,
		`"type":"7",.*"partitions":\[0,1,2,3\]`,
		`"type":"8",.*"state":1,.*"partitionsPendingRevocation":\[\{"topicId":"[^"]{22}","partitions":\[\d,\d\],"assignmentEpochs":\[\d+,\d+\]`,
	} {
		if !regexp.MustCompile(pattern).MatchString(dump) {
			t.Fatalf("nothing matches %s in:\n%.6000s", pattern, dump)
		}
	}
}

func TestKafkasToolsKnowTheGroup(t *testing.T) {
	s := newFixture(t, 1)
	s.createTopic("orders", 2)
	member := s.java("java", "orders", modern, "auto.commit.interval.ms=100")
	s.awaitStable("java=2")
	s.send()
	s.awaitRead()
	run := func(pattern, class string, args ...string) {
		t.Helper()
		out := rig.Output(t, "", rig.Tool(t, class, append([]string{"--bootstrap-server", s.broker.Addr}, args...)...)...)
		if !regexp.MustCompile(pattern).MatchString(out) {
			t.Errorf("%s %v: nothing matches %s in:\n%s", class, args, pattern, out)
		}
	}
	run(`group\.version.*FinalizedVersionLevel: 1`, "FeatureCommand", "describe")
	run(`g +Consumer +consumer`, "GroupsCommand", "--list")
	run(`java +2 +2 +orders:0,1 +2 +orders:0,1`, "consumer.group.ConsumerGroupCommand", "--describe", "--group", "g", "--members", "--verbose")
	s.stopJava(member)
	run(`g +orders +1 +10 +10 +0`, "consumer.group.ConsumerGroupCommand", "--describe", "--group", "g")
	run(`"group":"g","topic":"orders"`, "consumer.ConsoleConsumer", "--topic", "__consumer_offsets", "--partition", "0", "--offset", "earliest",
		"--timeout-ms", "2000", "--formatter", "org.apache.kafka.tools.consumer.OffsetsMessageFormatter")
	run(`was successful`, "consumer.group.ConsumerGroupCommand", "--delete", "--group", "g")
}
