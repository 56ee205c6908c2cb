package policy_test

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/controller/admin"
	"github.com/troupe-mq/troupe/actors/internal/transcript"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
)

// In a transcript, a line at the margin is one draft, with its commands divided by
// semicolons. The indented lines under it are the answers, the changes to the
// metadata and the warnings logged. "new" begins a cluster, with static settings,
// and "old" one at the first feature level.
func TestTranscripts(t *testing.T) { transcript.Check(t, newPlayer) }

func newPlayer(*testing.T) transcript.Player {
	var c *cluster
	return func(line string) (lines []string) {
		if level := map[string]metadata.FeatureLevel{"new": metadata.SupportedLevel, "old": metadata.FirstLevel}[strings.Fields(line)[0]]; level != 0 {
			_, _, static := transcript.Fields(line)
			c = newCluster(static, level)
			return nil
		}
		before, outcome := c.image, ""
		for text := range strings.SplitSeq(line, ";") {
			outcome += c.run(text) + "\n"
		}
		log := c.commit()
		for said := range strings.Lines(outcome + difference(before, c.image) + log) {
			said = strings.TrimSpace(said)
			if said != "" {
				lines = append(lines, "    "+said)
			}
		}
		return lines
	}
}

// admin takes a request through its wire form, and gives the errors in the response.
func (c *cluster) admin(request kmsg.Request) string {
	request.SetVersion(request.MaxVersion())
	decoded := kmsg.RequestForKey(request.Key())
	decoded.SetVersion(request.GetVersion())
	if err := decoded.ReadFrom(request.AppendTo(nil)); err != nil {
		panic(err)
	}
	response := admin.Handle(c.draft, decoded)
	said := errorsIn(reflect.ValueOf(response).Elem())
	if list, isList := response.(*kmsg.ListPartitionReassignmentsResponse); isList {
		for _, t := range list.Topics {
			for _, p := range t.Partitions {
				said += fmt.Sprintln(messages.PartitionName(t.Topic, p.Partition), p.Replicas, "adding", p.AddingReplicas, "removing", p.RemovingReplicas)
			}
		}
	}
	return said
}

func errorsIn(v reflect.Value) (said string) {
	if v.Kind() != reflect.Struct {
		return ""
	}
	if code := v.FieldByName("ErrorCode"); code.IsValid() && code.Int() != 0 {
		said = messages.CodeName(int16(code.Int()))
		if message := v.FieldByName("ErrorMessage"); message.IsValid() {
			said += ": " + message.Elem().String()
		}
		said += "\n"
	}
	for _, field := range v.Fields() {
		for i := 0; field.Kind() == reflect.Slice && i < field.Len(); i++ {
			said += errorsIn(field.Index(i))
		}
	}
	return said
}

func difference(before, after *metadata.Image) string {
	var out strings.Builder
	for was, is := range after.ChangedTopics(before) {
		if is == nil {
			fmt.Fprintln(&out, was.Name, "is deleted")
			continue
		}
		if was == nil && len(is.Config) > 0 || was != nil && !maps.Equal(was.Config, is.Config) {
			fmt.Fprintln(&out, is.Name, "has", is.Config)
		}
		for i, p := range is.Partitions {
			if p != was.Partition(int32(i)) {
				fmt.Fprintln(&out, messages.PartitionName(is.Name, int32(i)), showPartition(p))
			}
		}
	}
	if !reflect.DeepEqual(before.Configs, after.Configs) {
		fmt.Fprintln(&out, "dynamic settings", after.Configs)
	}
	if before.Removals != after.Removals {
		var pending []string
		for _, r := range slices.SortedStableFunc(after.Removals.All(), func(a, b metadata.Removal) int { return cmp.Compare(a.Sequence, b.Sequence) }) {
			pending = append(pending, fmt.Sprint(messages.PartitionName(r.TopicName, r.Partition.Index), "@", r.Node))
		}
		fmt.Fprintln(&out, "removals", pending)
	}
	if after.Position.Generation != before.Position.Generation {
		fmt.Fprintln(&out, "generation", after.Position.Generation, "first broker's epoch", after.Brokers[0].Epoch)
	}
	return out.String()
}

func showPartition(p *metadata.Partition) string {
	shown := fmt.Sprintf("%v leader=%d isr=%v", p.Replicas, p.Leader, p.ISR)
	for i, set := range [][]int32{p.Eligible, p.LastKnown, p.Adding, p.Removing} {
		if len(set) > 0 {
			shown += fmt.Sprintf(" %s=%v", []string{"eligible", "last", "adding", "removing"}[i], set)
		}
	}
	for _, l := range p.Lost {
		shown += fmt.Sprintf(" lost=%d", l.Node)
		if l.End.EndOffset > 0 {
			shown += fmt.Sprintf("@%d", l.End.EndOffset)
		}
	}
	return shown + fmt.Sprintf(" min=%d epochs=%d/%d", p.MinISR, p.LeaderEpoch, p.Epoch)
}
