//go:build integration

package interop

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

// tool runs one of Kafka's tools. Several of them report a failure only in their
// output, so callers check that.
func tool(t *testing.T, b *rig.Broker, stdin, class, args string) string {
	t.Helper()
	return rig.Output(t, stdin, rig.Tool(t, class, append(strings.Fields(args), "--bootstrap-server", b.Addr)...)...)
}

func TestTopicsAndConfigsTools(t *testing.T) {
	t.Parallel()
	_, b := startBroker(t)
	topics := func(args string) string { return tool(t, b, "", "TopicCommand", args) }
	configs := func(args string) string { return tool(t, b, "", "ConfigCommand", args) }

	wantMatch(t, topics("--create --topic news --partitions 2 --config retention.ms=3600000"), `^Created topic news\.$`)
	topics("--alter --topic news --partitions 3")
	configs("--alter --entity-type topics --entity-name news --add-config max.message.bytes=2000")
	wantMatch(t, topics("--describe --topic news"),
		`Topic: news\s+TopicId: \S{22}\s+PartitionCount: 3\s+ReplicationFactor: 1\s+Configs: .*retention\.ms=3600000`,
		`Topic: news\s+Partition: 2\s+Leader: 1\s+Replicas: 1\s+Isr: 1\s`)
	wantMatch(t, configs("--describe --entity-type topics --entity-name news"),
		`max\.message\.bytes=2000 sensitive=false synonyms=\{DYNAMIC_TOPIC_CONFIG:max\.message\.bytes=2000, DEFAULT_CONFIG:message\.max\.bytes=1048588\}`,
		`retention\.ms=3600000 `)

	_, stderr, err := rig.Exec(strings.Repeat("x", 3000), kcat(t, b, "-P", "-t", "news")...)
	if err == nil || !strings.Contains(stderr, "Broker: Message size too large") {
		t.Errorf("a record over the new limit gave %v: %s", err, stderr)
	}

	configs("--alter --entity-type brokers --entity-default --add-config log.retention.bytes=123456789")
	wantMatch(t, configs("--describe --all --entity-type brokers --entity-name 1"), `^\s+log\.retention\.bytes=123456789 `, `^\s+num\.partitions=1 `)
	wantMatch(t, tool(t, b, "", "LogDirsCommand", "--describe"), `"logDir":"`+b.Dir+`"`, `"partition":"news-2"`)

	topics("--delete --topic news")
	wantLines(t, "topics", strings.Fields(topics("--list")), []string{})
}

func TestConsoleAndGroupTools(t *testing.T) {
	t.Parallel()
	_, b := startBroker(t)
	groups := func(args string) string { return tool(t, b, "", "consumer.group.ConsumerGroupCommand", args) }
	consume := func(args string) []string {
		return linesOf(tool(t, b, "", "consumer.ConsoleConsumer", "--topic chat --group readers "+args), "line ")
	}

	tool(t, b, text(numbered("line %d", 0, 50)), "ConsoleProducer", "--topic chat")
	wantLines(t, "the first read", consume("--from-beginning --max-messages 30"), numbered("%d", 0, 30))
	wantMatch(t, groups("--list --state"), `^readers\s+Empty\s*$`)
	wantMatch(t, groups("--describe --group readers"), `^readers\s+chat\s+0\s+30\s+50\s+20\s`)
	wantMatch(t, groups("--group readers --topic chat --reset-offsets --shift-by -5 --execute"), `^readers\s+chat\s+0\s+25\s*$`)
	wantLines(t, "the read after a reset", consume("--max-messages 25"), numbered("%d", 25, 50))

	member := rig.NewProcess(t, "kcat", kcat(t, b, "-X", "client.id=watcher", "-G", "live", "chat")...)
	member.Launch()
	member.AwaitLog("assigned: chat [0]")
	wantMatch(t, groups("--describe --group live --members"), `^live\s+watcher-\S+\s+/127\.0\.0\.1\s+watcher\s+1\s*$`)
	wantMatch(t, groups("--delete --group readers"), `Deletion of requested consumer groups \('readers'\) was successful`)
	wantLines(t, "groups", strings.Fields(groups("--list")), []string{"live"})
}

// falseAlarm is what the tool's deep iteration says of any segment that does not
// start at offset 0, Kafka's own included.
var falseAlarm = regexp.MustCompile(`Non-consecutive offsets in .*\n  -1 is followed by \d+\n`)

func TestDumpLogSegments(t *testing.T) {
	t.Parallel()
	c, b := startBroker(t)
	c.CreateTopic("dump", 1, 1, "segment.bytes=1048576")
	const each = 2500
	for _, codec := range append(codecs, "none") {
		records := numbered("record %d "+strings.Repeat(".", 500), 0, each)
		rig.Output(t, text(records), kcat(t, b, "-P", "-t", "dump", "-z", codec, "-X", "batch.num.messages=20", "-X", "enable.idempotence=true")...)
	}
	stopCleanly(t, b)

	var files []string
	for _, suffix := range []string{".log", ".index", ".timeindex"} {
		found, err := filepath.Glob(filepath.Join(b.Dir, "dump-0", "*"+suffix))
		if err != nil || len(found) < 3 {
			t.Fatalf("%s files: %v, %v; want at least 3", suffix, found, err)
		}
		files = append(files, found...)
	}
	dump := func(files []string, flags ...string) string {
		stdout, stderr, err := rig.Exec("", rig.Tool(t, "DumpLogSegments", append(flags, "--files", strings.Join(files, ","))...)...)
		stderr = falseAlarm.ReplaceAllString(stderr, "")
		if err != nil || stderr != "" {
			t.Fatalf("DumpLogSegments %v complained: %v\n%.2000s", flags, err, stderr)
		}
		return stdout
	}

	out := dump(files, "--deep-iteration")
	records := linesOf(out, "| offset: ")
	if want := each * (len(codecs) + 1); len(records) != want {
		t.Fatalf("%d records in the dump, want %d", len(records), want)
	}
	for offset, line := range records {
		if !strings.HasPrefix(line, fmt.Sprint(offset, " ")) {
			t.Fatalf("at offset %d: %s", offset, line)
		}
	}
	for _, line := range linesOf(out, "baseOffset: ") {
		if !strings.HasSuffix(strings.ToLower(line), "isvalid: true") {
			t.Fatalf("a bad batch: %s", line)
		}
	}
	if strings.Contains(out, "invalid bytes") {
		t.Fatal("a segment ends in invalid bytes")
	}
	wantMatch(t, out, `^offset: [1-9]\d* position: [1-9]\d*$`, `^timestamp: \d{13} offset: [1-9]\d*$`, `compresscodec: zstd`)

	indexes := files[len(files)/3:]
	if got := strings.Count(dump(indexes, "--index-sanity-check"), "passed sanity check"); got != len(indexes) {
		t.Errorf("%d of %d indexes passed the sanity check", got, len(indexes))
	}
}
