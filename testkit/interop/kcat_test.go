//go:build integration

package interop

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

// Each codec gets two topics. One stores what the clients send in that codec. The
// other has it as its compression.type, so the clients read what the broker wrote.
func TestEveryCodecBetweenKcatAndJava(t *testing.T) {
	t.Parallel()
	c, b := startBroker(t)
	type topic struct{ name, sent, stored string }
	var topics []topic
	for i, codec := range codecs {
		kept := topic{"kept-" + codec, codec, codec}
		c.CreateTopic(kept.name, 1, 1)
		recoded := topic{"recoded-" + codec, codecs[(i+1)%len(codecs)], codec}
		c.CreateTopic(recoded.name, 1, 1, "compression.type="+strings.Replace(codec, "none", "uncompressed", 1))
		topics = append(topics, kept, recoded)
	}

	// librdkafka sends a batch as it is unless compression makes it smaller.
	fromKcat := numbered("from kcat %d"+strings.Repeat(".", 500), 0, 200)
	args := []string{b.Addr}
	for _, topic := range topics {
		rig.Output(t, text(fromKcat), kcat(t, b, "-P", "-t", topic.name, "-z", topic.sent)...)
		args = append(args, topic.name+"="+topic.sent)
	}
	java := rig.Output(t, "", javaProgram(t, "Codecs", args...)...)

	want := slices.Concat(fromKcat, numbered("from java %d", 0, 200))
	group := kcat(t, b, "-e", "-f", "%t %s\n", "-X", "auto.offset.reset=earliest", "-G", "readers")
	for _, topic := range topics {
		wantLines(t, "Java's read of "+topic.name, linesOf(java, topic.name+" "), want)
		alone := rig.Output(t, "", kcat(t, b, "-C", "-e", "-t", topic.name, "-X", "check.crcs=true", "-X", "fetch.wait.max.ms=10")...)
		wantLines(t, "kcat's read of "+topic.name, linesOf(alone, ""), want)
		wantStoredCodec(t, filepath.Join(b.Dir, topic.name+"-0"), topic.stored)
		group = append(group, topic.name)
	}
	inGroup := rig.Output(t, "", group...)
	for _, topic := range topics {
		wantLines(t, "the group's read of "+topic.name, linesOf(inGroup, topic.name+" "), want)
	}
	wantLines(t, "the group's read after its commit", linesOf(rig.Output(t, "", group...), ""), nil)
}

// wantStoredCodec also catches a client that, going by the broker's API versions,
// has quietly decided not to compress.
func wantStoredCodec(t *testing.T, folder, name string) {
	t.Helper()
	rest, err := os.ReadFile(filepath.Join(folder, "00000000000000000000.log"))
	rig.Check(t, err)
	for {
		var b batch.Batch
		b, rest, err = batch.Split(rest)
		rig.Check(t, err)
		if got := codecs[b.Codec()]; got != name {
			t.Fatalf("%s: the batch at offset %d is in %s, want %s", folder, b.BaseOffset(), got, name)
		}
		if len(rest) == 0 {
			return
		}
	}
}

func TestKcatKeysHeadersAndNulls(t *testing.T) {
	t.Parallel()
	_, b := startBroker(t)
	rig.Output(t, "a:one\nb:\n:three\n", kcat(t, b, "-P", "-t", "fresh", "-K", ":", "-Z", "-H", "colour=green", "-X", "enable.idempotence=true")...)
	got := rig.Output(t, "", kcat(t, b, "-C", "-e", "-Z", "-t", "fresh", "-f", "%o %k %s %h\n")...)
	wantLines(t, "records", linesOf(got, ""), []string{"0 a one colour=green", "1 b NULL colour=green", "2 NULL three colour=green"})

	wantLines(t, "the last record", linesOf(rig.Output(t, "", kcat(t, b, "-C", "-e", "-t", "fresh", "-o", "-1")...), ""), []string{"three"})
	wantMatch(t, rig.Output(t, "", kcat(t, b, "-Q", "-t", "fresh:0:1")...), `^fresh \[0\] offset 0$`)
	wantMatch(t, rig.Output(t, "", kcat(t, b, "-L")...), `broker 1 at `+b.Addr+` \(controller\)`, `partition 0, leader 1, replicas: 1, isrs: 1$`)
}

func TestTwoKcatsShareATopic(t *testing.T) {
	t.Parallel()
	c, b := startBroker(t)
	c.CreateTopic("shared", 2, 1)
	var members []*rig.Process
	for _, name := range []string{"left", "right"} {
		member := rig.NewProcess(t, "kcat "+name, kcat(t, b, "-u", "-f", "read %s\n", "-X", "auto.offset.reset=earliest",
			"-X", "heartbeat.interval.ms=100", "-G", "pair", "shared")...)
		member.Launch()
		members = append(members, member)
	}
	for _, member := range members {
		member.Await("one partition", func() error {
			rebalances := linesOf(member.Log(), "% Group pair rebalanced")
			if n := len(rebalances); n == 0 || !strings.Contains(rebalances[n-1], "assigned") || strings.Count(rebalances[n-1], "shared [") != 1 {
				return fmt.Errorf("rebalances so far: %q", rebalances)
			}
			return nil
		})
	}

	want := [][]string{numbered("first %03d", 0, 100), numbered("second %03d", 0, 100)}
	for partition, records := range want {
		rig.Output(t, text(records), kcat(t, b, "-P", "-t", "shared", "-p", fmt.Sprint(partition))...)
	}
	var got [][]string
	for _, member := range members {
		member.AwaitLog(" 099\n")
		got = append(got, linesOf(member.Log(), "read "))
	}
	slices.SortFunc(got, slices.Compare)
	wantLines(t, "one member's records", got[0], want[0])
	wantLines(t, "the other's", got[1], want[1])
}
