package group_test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/actors/group/record"
	"github.com/troupe-mq/troupe/actors/internal/transcript"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/testkit/actortest"
)

// In a transcript, a command is followed by the answers that it sets off, whoever they
// are for. "== title" starts afresh, with one topic: orders, of four partitions.
// [scene.control] and [scene.request] list the commands.
func TestTranscripts(t *testing.T) { transcript.Check(t, newPlayer) }

func newPlayer(t *testing.T) transcript.Player {
	var s *scene
	return func(line string) (outcome []string) {
		if strings.HasPrefix(line, "==") {
			s = &scene{fixture: newFixture(t, actortest.New(t)), clients: map[string]*client{}, aliases: map[string]string{"": "nobody"}}
			return nil
		}
		if c := parse(t, line); !s.control(c) {
			s.request(c)
		}
		s.kit.Settle()
		// Member IDs are random, and so is the order of answers to several.
		slices.SortStableFunc(s.output, func(a, b string) int { return strings.Compare(strings.Fields(a)[0], strings.Fields(b)[0]) })
		outcome, s.output = s.output, nil
		return outcome
	}
}

// command is a verb, then words and name=value options.
type command struct {
	t       *testing.T
	verb    string
	words   []string
	options map[string]string
}

func parse(t *testing.T, line string) command {
	c := command{t: t}
	c.verb, c.words, c.options = transcript.Fields(line)
	return c
}

func (c command) text(name, fallback string) string {
	if value, found := c.options[name]; found {
		return value
	}
	return fallback
}

func (c command) nullable(name string) *string {
	if value, found := c.options[name]; found {
		return &value
	}
	return nil
}

func (c command) list(name, fallback string) []string {
	return strings.FieldsFunc(c.text(name, fallback), func(r rune) bool { return r == ',' })
}

func (c command) number(name string, fallback int32) int32 {
	return c.atoi(c.text(name, strconv.Itoa(int(fallback))))
}

func (c command) atoi(s string) int32 {
	n, err := strconv.ParseInt(s, 10, 32)
	if err != nil {
		c.t.Fatal(err)
	}
	return int32(n)
}

func (c command) duration(s string) time.Duration {
	d, err := time.ParseDuration(s)
	if err != nil {
		c.t.Fatal(err)
	}
	return d
}

func (c command) millis(name, fallback string) int32 {
	return int32(c.duration(c.text(name, fallback)).Milliseconds())
}

// partitions is written "orders:0,1+other:2".
type partitions []topicPartitions

type topicPartitions struct {
	topic   string
	indexes []int32
}

func (c command) partitions(s string) (all partitions) {
	for part := range strings.FieldsFuncSeq(s, func(r rune) bool { return r == '+' }) {
		topic, list, _ := strings.Cut(part, ":")
		t := topicPartitions{topic: topic}
		for index := range strings.SplitSeq(list, ",") {
			t.indexes = append(t.indexes, c.atoi(index))
		}
		all = append(all, t)
	}
	return all
}

func (p partitions) String() string {
	var parts []string
	for _, t := range p {
		parts = append(parts, t.topic+":"+strings.ReplaceAll(strings.Trim(fmt.Sprint(t.indexes), "[]"), " ", ","))
	}
	if len(parts) == 0 {
		return "nothing"
	}
	return strings.Join(parts, "+")
}

// scene is one part of a transcript.
type scene struct {
	*fixture
	clients map[string]*client
	// aliases gives each member ID the name of the client that got it.
	aliases map[string]string
	output  []string
}

func (s *scene) say(format string, args ...any) {
	s.output = append(s.output, "    "+strings.TrimSpace(fmt.Sprintf(format, args...)))
}

// control carries out a command that is not a request.
func (s *scene) control(c command) bool {
	switch c.verb {
	case "advance":
		s.kit.Advance(c.duration(c.words[0]))
	case "set":
		for name, value := range c.options {
			s.static[name] = value
		}
		s.publish()
	case "topic": // topic NAME PARTITIONS, where 0 deletes
		s.setTopic(c.words[0], int(c.atoi(c.words[1])))
	case "hold": // Writes reach the log and do not commit.
		s.replica.Hold()
	case "release":
		s.replica.Refuse = 0
		s.replica.Release()
	case "shrink": // The ISR falls below its minimum.
		s.replica.Refuse = kerr.NotEnoughReplicas.Code
	case "failover": // What has not committed is lost, and the rest is compacted.
		s.replica.LoseUncommitted()
		if err := s.replica.Compact(); err != nil {
			s.t.Fatal(err)
		}
		s.replica.Refuse = 0
		s.replica.Release()
		s.failover()
	case "restart": // The replica restarts under the coordinator.
		s.replica.Restart()
	case "log":
		s.showLog()
	default:
		return false
	}
	return true
}

// showLog lists the keys that compaction would keep for ever.
func (s *scene) showLog() {
	if err := s.replica.Compact(); err != nil {
		s.t.Fatal(err)
	}
	kinds := map[record.Kind]string{
		record.OffsetKind: "offset", record.ClassicKind: "classic", record.GroupEpochKind: "epoch", record.MemberKind: "member",
		record.TargetEpochKind: "target-epoch", record.TargetKind: "target", record.CurrentKind: "current",
	}
	var keys []string
	for _, b := range s.replica.Batches {
		err := b.Each(func(r *batch.Record) bool {
			key, _, err := record.Parse(r.Key, r.Value)
			if err != nil {
				s.t.Fatal(err)
			}
			name := kinds[key.Kind] + "/" + key.Group
			if key.Topic != "" {
				name += "/" + messages.PartitionName(key.Topic, key.Partition)
			} else if key.Member != "" {
				name += "/" + s.aliases[key.Member]
			}
			keys = append(keys, name)
			return true
		})
		if err != nil {
			s.t.Fatal(err)
		}
	}
	slices.Sort(keys)
	s.say("log: %v", keys)
}
