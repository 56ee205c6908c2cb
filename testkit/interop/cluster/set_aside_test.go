//go:build integration

package cluster

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

// setAside runs the command that a broker's log names for its one set, and gives the set and the values in it.
func (s *fixture) setAside(b *rig.Broker) (set, values string) {
	s.t.Helper()
	const command = "troupe log dump "
	b.AwaitLog(command)
	_, set, _ = strings.Cut(b.Log(), command)
	set, _, _ = strings.Cut(set, `"`)
	for line := range strings.Lines(rig.Output(s.t, "", rig.TroupePath(s.t), "log", "dump", set, "--json")) {
		var record struct{ Topic, Value string }
		rig.Check(s.t, json.Unmarshal([]byte(line), &record))
		if record.Topic != topic {
			s.t.Fatalf("the dump has %s", line)
		}
		values += record.Value + "\n"
	}
	return set, values
}

func TestWhatAnUncleanElectionCutsIsSetAside(t *testing.T) {
	s := startThree(t)
	s.CreateTopic(topic, 1, 3, "min.insync.replicas=2", "internal.segment.bytes=1000")
	s.writeNumbered(topic, 0, 50)
	stopped := s.leader(topic, 0)
	behind := s.other(stopped)
	killed := s.other(stopped, behind)
	rig.Check(t, behind.Stop())
	s.writeNumbered(topic, 50, 150)
	killed.Kill()
	rig.Check(t, stopped.Stop())
	behind.Start()
	rig.Eventually(t, "an unclean election", func() error {
		_, stderr, err := rig.Exec("", rig.TroupePath(t), "cluster", "elect", topic, "0", "--unclean", "--yes", "-b", behind.Addr)
		if state, _ := behind.Topic(topic); len(state.Partitions) == 0 || state.Partitions[0].Leader != behind.ID {
			return fmt.Errorf("there is no leader: %s: %w", stderr, err)
		}
		return nil
	})
	s.Start()
	s.AwaitInSync(topic)
	s.wantNumbered(topic, numbered(0, 50))
	var sets [2]string
	for i, b := range []*rig.Broker{killed, stopped} {
		var values string
		sets[i], values = s.setAside(b)
		if values != numbered(50, 150) {
			t.Fatalf("broker %d set aside %q", b.ID, values)
		}
	}

	awaitGone := func(set string) {
		rig.Eventually(t, "the removal of "+set, func() error {
			if _, err := os.Stat(set); !errors.Is(err, os.ErrNotExist) {
				return errors.Join(err, errors.New("it is there"))
			}
			return nil
		})
	}
	reserve := func(bytes string) {
		rig.Output(t, "", rig.TroupePath(t), "cluster", "config", "--broker", fmt.Sprint(killed.ID), "--set", "disk.reserve.bytes="+bytes, "-b", behind.Addr)
	}
	reserve("1000000000000000")
	awaitGone(sets[0])
	reserve("0")

	_, err := os.Stat(sets[1])
	rig.Check(t, err)
	_, err = kadm.NewClient(s.client()).DeleteTopic(rig.Context(s.t), topic)
	rig.Check(t, err)
	awaitGone(filepath.Dir(sets[1]))
}

// The one replica copies the log after compaction has removed the end of an epoch, and then
// leads the other, which stopped before that end.
func TestACompactedLogRaisesNoAlarmOfLostRecords(t *testing.T) {
	s := startThree(t, "log.cleaner.backoff.ms=50")
	s.CreateTopic(topic, 1, 3, "cleanup.policy=compact", "min.cleanable.dirty.ratio=0", "internal.segment.bytes=1000", "min.insync.replicas=1")
	first := s.leader(topic, 0)
	copied := s.other(first)
	behind := s.other(first, copied)
	rig.Check(t, copied.Stop())
	s.writeNumbered(topic, 0, 50)
	rig.Check(t, behind.Stop())
	rig.Check(t, first.Stop())
	first.Start()
	end := 50
	first.Await("compaction of the first epoch", func() error {
		s.writeNumbered(topic, end, end+50)
		end += 50
		data, err := os.ReadFile(s.segmentZero(first, topic))
		if head, _ := batch.Peek(data); head == nil || head.BaseOffset() < 50 {
			return errors.Join(err, errors.New("a batch of it is left"))
		}
		return nil
	})
	copied.Start()
	s.awaitISR(first, copied)
	rig.Check(t, first.Stop())
	behind.Start()
	s.awaitISR(copied, behind)
	if strings.Contains(behind.Log(), "lacks committed records") {
		t.Error("the follower says that the leader lacks committed records")
	}
	if got := rig.Output(t, "", rig.TroupePath(t), "consume", topic, "--until-end", "-b", copied.Addr); !strings.HasSuffix(got, numbered(end-1, end)) {
		t.Errorf("the topic has %q, and should end with %d", got, end-1)
	}
}
