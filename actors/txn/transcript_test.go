package txn_test

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/internal/transcript"
	"github.com/troupe-mq/troupe/actors/txn"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/messages/peer"
)

// In a transcript, "== title" starts afresh. A producer is written ID/epoch, and a
// stamp {coordinator-epoch offset}.
func TestTranscripts(t *testing.T) { transcript.Check(t, newPlayer) }

func newPlayer(t *testing.T) transcript.Player {
	var s *scene
	return func(line string) (outcome []string) {
		if strings.HasPrefix(line, "==") {
			s = newScene(t)
			return nil
		}
		if c := parse(t, line); !s.control(c) {
			s.request(c)
		}
		s.kit.Settle()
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

func (c command) number(s string) int32 {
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

func (c command) version(newest string) int16 { return int16(c.number(cmp.Or(c.options["v"], newest))) }

func (c command) partition(s string) (topic string, index int32) {
	topic, number, _ := strings.Cut(s, "-")
	return topic, c.number(number)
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
		s.setTopic(c.words[0], int(c.number(c.words[1])))
	case "elect": // elect PARTITION BROKER
		topic, index := c.partition(c.words[0])
		p := s.topics[topic].Partitions[index]
		p.Leader, p.LeaderEpoch = c.number(c.words[1]), p.LeaderEpoch+1
	case "broker": // broker N silent|answers|CODE
		id := c.number(c.words[0])
		s.silent[id], s.refusing[id] = c.words[1] == "silent", 0
		for code := range messages.Code(128) {
			if messages.CodeName(code) == c.words[1] {
				s.refusing[id] = code
			}
		}
	case "controller":
		s.noController = c.words[0] == "down"
	case "hold": // Writes reach the log and do not commit.
		s.replica.Hold()
	case "shrink": // The ISR falls below its minimum.
		s.replica.Refuse = kerr.NotEnoughReplicas.Code
	case "release":
		s.replica.Refuse = 0
		s.replica.Release()
	case "failover":
		s.failover(func() {})
	case "age": // age ID EPOCH is a failover to a log in which the producer has that epoch.
		s.failover(func() {
			value := s.stored()[c.words[0]]
			value.ProducerEpoch = int16(c.number(c.words[1]))
			var b batch.Builder
			b.Add(0, (&kmsg.TxnMetadataKey{TransactionalID: c.words[0]}).AppendTo(nil), value.AppendTo(nil))
			s.replica.Add(b.Build())
		})
	case "log":
		s.say("%d IDs are stored", len(s.stored()))
	default:
		return false
	}
	return true
}

// stored reads the compacted log with Kafka's schemas.
func (s *scene) stored() map[string]*kmsg.TxnMetadataValue {
	s.compact()
	values := map[string]*kmsg.TxnMetadataValue{}
	for _, b := range s.replica.Batches {
		err := b.Each(func(r *batch.Record) bool {
			key, value := kmsg.NewTxnMetadataKey(), kmsg.NewTxnMetadataValue()
			if err := cmp.Or(key.ReadFrom(r.Key), value.ReadFrom(r.Value)); err != nil {
				s.t.Fatal(err)
			}
			values[key.TransactionalID] = &value
			return true
		})
		if err != nil {
			s.t.Fatal(err)
		}
	}
	return values
}

// request sends what is written VERB ID PRODUCER ARGUMENT...
func (s *scene) request(c command) {
	if c.verb == "list" {
		s.list(c)
		return
	}
	id, producer, epoch := c.words[0], int64(-1), int16(-1)
	name := c.verb + " " + id
	id = strings.Trim(id, `"`)
	if len(c.words) > 1 {
		first, second, _ := strings.Cut(c.words[1], "/")
		producer, epoch = int64(c.number(first)), int16(c.number(second))
	}
	switch c.verb {
	case "init":
		call(s, name, &kmsg.InitProducerIDRequest{
			Version: c.version("5"), TransactionalID: &id, ProducerID: producer, ProducerEpoch: epoch,
			TransactionTimeoutMillis: int32(c.duration(cmp.Or(c.options["timeout"], "1m")).Milliseconds()),
		}, func(r *kmsg.InitProducerIDResponse) string {
			return granted(r.ErrorCode, r.ProducerID, r.ProducerEpoch)
		})
	case "add":
		request := &kmsg.AddPartitionsToTxnRequest{Version: c.version("3"), TransactionalID: id, ProducerID: producer, ProducerEpoch: epoch}
		for _, word := range c.words[2:] {
			topic, index := c.partition(word)
			request.Topics = append(request.Topics, kmsg.AddPartitionsToTxnRequestTopic{Topic: topic, Partitions: []int32{index}})
		}
		call(s, name, request, func(r *kmsg.AddPartitionsToTxnResponse) (codes string) {
			for _, topic := range r.Topics {
				codes += result(topic.Partitions[0].ErrorCode) + " "
			}
			return codes
		})
	case "add-group":
		call(s, name, &kmsg.AddOffsetsToTxnRequest{Version: c.version("4"), TransactionalID: id, ProducerID: producer, ProducerEpoch: epoch, Group: c.words[2]},
			func(r *kmsg.AddOffsetsToTxnResponse) string { return result(r.ErrorCode) })
	case "verify", "implicit-add": // A leader asks, in the older protocol or in version 2.
		for _, word := range c.words[2:] {
			topic, index := c.partition(word)
			request := &peer.VerifyPartition{
				Transaction: messages.Transaction{ID: id, Implicit: c.verb == "implicit-add"},
				ProducerID:  producer, ProducerEpoch: epoch, Partition: messages.PartitionID{Index: index},
			}
			if known := s.topics[topic]; known != nil {
				request.Partition.Topic = known.ID
			}
			s.verifyPartition(name+" "+word, request)
		}
	case "commit", "abort":
		call(s, name, &kmsg.EndTxnRequest{Version: c.version("5"), TransactionalID: id, ProducerID: producer, ProducerEpoch: epoch, Commit: c.verb == "commit"},
			func(r *kmsg.EndTxnResponse) string { return granted(r.ErrorCode, r.ProducerID, r.ProducerEpoch) })
	case "describe":
		call(s, name, &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{id}}, described)
	default:
		s.t.Fatalf("unknown command %q", c.verb)
	}
}

func (s *scene) verifyPartition(name string, request *peer.VerifyPartition) {
	s.unanswered++
	(&txn.Router{Broker: s, View: s.currentView}).VerifyPartition(request, func(verified peer.PartitionVerified) {
		s.unanswered--
		if verified.Code != 0 {
			s.say("%s: %s", name, result(verified.Code))
		} else {
			s.say("%s: stamped %v", name, verified.Position)
		}
	})
}

func (s *scene) list(c command) {
	request := &kmsg.ListTransactionsRequest{Version: 2, StateFilters: c.words, TransactionalIDPattern: new(c.options["pattern"]), DurationFilterMillis: -1}
	if producer := c.options["producer"]; producer != "" {
		request.ProducerIDFilters = []int64{int64(c.number(producer))}
	}
	if older := c.options["older"]; older != "" {
		request.DurationFilterMillis = c.duration(older).Milliseconds()
	}
	call(s, "list", request, func(r *kmsg.ListTransactionsResponse) string {
		text := result(r.ErrorCode)
		for _, state := range r.TransactionStates {
			text += fmt.Sprintf(", %s %d %s", state.TransactionalID, state.ProducerID, state.TransactionState)
		}
		for _, unknown := range r.UnknownStateFilters {
			text += ", no state " + unknown
		}
		return text
	})
}

func described(r *kmsg.DescribeTransactionsResponse) string {
	state := r.TransactionStates[0]
	if state.ErrorCode != 0 {
		return result(state.ErrorCode)
	}
	text := fmt.Sprintf("%s %d/%d", state.State, state.ProducerID, state.ProducerEpoch)
	for _, topic := range state.Topics {
		text += fmt.Sprint(" ", topic.Topic, topic.Partitions)
	}
	return text
}

func granted(code messages.Code, id int64, epoch int16) string {
	if code != 0 || id < 0 {
		return result(code)
	}
	return fmt.Sprintf("%d/%d", id, epoch)
}

func result(code messages.Code) string {
	if code == 0 {
		return "ok"
	}
	return messages.CodeName(code)
}
