package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/troupe-mq/troupe/testkit"
	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

func topicConfig(t *testing.T, adm *kadm.Client, topic, key string) string {
	t.Helper()
	described := must(adm.DescribeTopicConfigs(bounded(t), topic))(t)[0]
	rig.Check(t, described.Err)
	for _, config := range described.Configs {
		if config.Key == key {
			return config.MaybeValue()
		}
	}
	t.Fatalf("topic %s has no setting %s", topic, key)
	return ""
}

func set(key, value string) []kadm.AlterConfig { return []kadm.AlterConfig{{Name: key, Value: &value}} }

// outcome gives the error of a change to one resource's settings.
func outcome(responses kadm.AlterConfigsResponses, err error) error {
	if err != nil {
		return err
	}
	return responses[0].Err
}

func awaitNoFolder(t *testing.T, b *testkit.Broker, partition string) {
	t.Helper()
	rig.Eventually(t, "a folder to be removed", func() error {
		if _, err := os.Stat(filepath.Join(b.DataDir(), partition)); !errors.Is(err, os.ErrNotExist) {
			return fmt.Errorf("broker %d still has %s", b.ID(), partition)
		}
		return nil
	})
}

func TestTopicLife(t *testing.T) {
	c := start(t, 1)
	ctx, adm := bounded(t), admin(t, c)
	create := func(name string, replicas int16) error {
		_, err := adm.CreateTopic(ctx, 2, replicas, nil, name)
		return err
	}
	_, err := describe(c.Addrs()[0], "t")
	wantError(t, "a missing topic", err, kerr.UnknownTopicOrPartition)
	first := must(adm.CreateTopic(ctx, 2, 1, nil, "t"))(t)
	// A topic is usable once CreateTopics has returned, with no retry.
	must(produce(c.Addrs()[0], "t", 1, batchOf("old")))(t)
	wantError(t, "the same name", create("t", 1), kerr.TopicAlreadyExists)
	wantError(t, "too many replicas", create("u", 2), kerr.InvalidReplicationFactor)
	for _, name := range []string{"..", "../up", "a/b", strings.Repeat("n", 250)} {
		wantError(t, name, create(name, 1), kerr.InvalidTopicException)
	}

	rig.Check(t, must(adm.UpdatePartitions(ctx, 3, "t"))(t).Error())
	must(produce(c.Addrs()[0], "t", 2, batchOf("new partition")))(t)
	wantError(t, "fewer partitions", must(adm.UpdatePartitions(ctx, 1, "t"))(t).Error(), kerr.InvalidPartitions)
	folder := must(adm.DescribeBrokerLogDirs(ctx, 1, nil))(t).Sorted()[0]
	if got, want := folder.Topics["t"][1].Size, int64(len(batchOf("old"))); got != want {
		t.Errorf("DescribeLogDirs gives %d bytes, want %d", got, want)
	}

	must(adm.DeleteTopic(ctx, "t"))(t)
	if second := must(adm.CreateTopic(ctx, 2, 1, nil, "t"))(t); second.ID == first.ID {
		t.Error("a topic made again has the same ID")
	}
	write(t, connect(t, c), "t", 1, "new")
	equal(t, "the topic's second life", valuesOf(read(t, c, "t", 1, 1)), []string{"new"})
	awaitNoFolder(t, c.Broker(1), "t-2")
}

func TestAutomaticCreation(t *testing.T) {
	c := start(t, 1, testkit.Setting("num.partitions", "4"))
	write(t, connect(t, c, kgo.AllowAutoTopicCreation()), "t", 3, "v")
	if partitions := must(describe(c.Addrs()[0], "t"))(t); len(partitions) != 4 {
		t.Errorf("%d partitions", len(partitions))
	}
}

func TestSettingsTakeEffectLive(t *testing.T) {
	c := start(t, 1)
	c.CreateTopic("t", 1)
	ctx, adm := bounded(t), admin(t, c)
	large := func() error {
		_, err := produce(c.Addrs()[0], "t", 0, batchOf(strings.Repeat("x", 2000)))
		return err
	}
	rig.Check(t, large())
	rig.Check(t, outcome(adm.AlterBrokerConfigs(ctx, set("message.max.bytes", "1000"))))
	wantError(t, "under the cluster's limit", large(), kerr.MessageTooLarge)
	rig.Check(t, outcome(adm.AlterTopicConfigs(ctx, set("max.message.bytes", "3000"), "t")))
	wantError(t, "under the topic's limit", large(), nil)

	// The older request replaces all of the topic's settings.
	rig.Check(t, outcome(adm.AlterTopicConfigsState(ctx, set("retention.ms", "-1"), "t")))
	wantError(t, "with the topic's limit gone", large(), kerr.MessageTooLarge)
	equal(t, "settings", []string{topicConfig(t, adm, "t", "max.message.bytes"), topicConfig(t, adm, "t", "retention.ms")}, []string{"1000", "-1"})

	wantError(t, "an unknown key", outcome(adm.AlterTopicConfigs(ctx, set("retention.mss", "1"), "t")), kerr.InvalidConfig)
	wantError(t, "a bad value", outcome(adm.AlterTopicConfigs(ctx, set("retention.ms", "soon"), "t")), kerr.InvalidConfig)
}
