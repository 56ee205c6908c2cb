//go:build integration

package differential

import (
	"fmt"
	"hash/crc32"
	"net"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

var (
	// generatedMember matches the member IDs that a coordinator draws.
	generatedMember = regexp.MustCompile(`^(.*)-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)
	versioned       = regexp.MustCompile(`-v\d+`)
)

// identities are the fields by which the elements of a list are matched, in order of
// preference. The protocol promises no order of topics, partitions, groups or keys.
var identities = []string{"Topic", "TopicID", "Partition", "Group", "TransactionalID", "Key", "ApiKey", "ResourceName", "Name", "InstanceID", "MemberID", "NodeID", "User"}

// normalizer replaces what a cluster draws for itself, such as IDs, ports and the
// time, with names that say only which values are equal.
type normalizer struct {
	started int64
	aliases map[string]string
	counts  map[string]int
	fields  map[string]string
}

func newNormalizer(cluster *rig.Cluster) *normalizer {
	n := &normalizer{started: time.Now().UnixMilli(), aliases: map[string]string{}, counts: map[string]int{}}
	n.learn(missing)
	for _, broker := range cluster.Brokers {
		_, port, _ := net.SplitHostPort(broker.Addr)
		n.aliases["port"+port] = fmt.Sprint("port of ", broker.ID)
	}
	return n
}

func (n *normalizer) alias(kind, value string) string {
	if n.aliases[kind+value] == "" {
		n.counts[kind]++
		n.aliases[kind+value] = fmt.Sprint(kind, " ", n.counts[kind])
	}
	return n.aliases[kind+value]
}

// learn names a topic's ID after the topic, so that the order of topics does not matter.
func (n *normalizer) learn(t topic) {
	if id := fmt.Sprint(t.id); t.id != [16]byte{} && n.aliases["TopicID"+id] == "" {
		n.aliases["TopicID"+id] = n.alias("ID of "+t.name, id)
	}
}

func (n *normalizer) flatten(response kmsg.Response) map[string]string {
	n.fields = map[string]string{"connection": "closed"}
	if response != nil {
		n.fields["connection"] = "open"
		n.walk("", "", reflect.ValueOf(response).Elem())
	}
	return n.fields
}

func (n *normalizer) walk(path, field string, v reflect.Value) {
	switch {
	case field == "Version", field == "UnknownTags":
	case v.Kind() == reflect.Pointer && v.Type().Elem().Kind() == reflect.Struct:
		n.fields[path] = strconv.FormatBool(!v.IsNil())
		if !v.IsNil() {
			n.walk(path, field, v.Elem())
		}
	case v.Kind() == reflect.Struct:
		if name, id := reflect.Indirect(v.FieldByName("Topic")), v.FieldByName("TopicID"); name.IsValid() && !name.IsZero() && id.IsValid() {
			n.learn(topic{name.String(), id.Interface().([16]byte)})
		}
		for i := range v.NumField() {
			name := v.Type().Field(i).Name
			n.walk(strings.TrimPrefix(path+"."+name, "."), name, v.Field(i))
		}
	case v.Kind() == reflect.Slice && v.Type().Elem().Kind() == reflect.Struct:
		for i := range v.Len() {
			element := path + "[" + n.identify(v.Index(i), i)
			for n.fields[element+"]"] != "" {
				element += " again"
			}
			n.fields[element+"]"] = "present"
			n.walk(element+"]", field, v.Index(i))
		}
	default:
		n.fields[path] = n.show(field, v)
	}
}

func (n *normalizer) identify(element reflect.Value, position int) string {
	identity := strconv.Itoa(position)
	for _, name := range identities {
		if f := element.FieldByName(name); f.IsValid() {
			identity = "unnamed"
			if f.CanInt() || !f.IsZero() {
				return n.show(name, f)
			}
		}
	}
	return identity
}

func (n *normalizer) show(field string, v reflect.Value) string {
	if field == "ErrorMessage" {
		return "any text" // messages are for people, and are Troupe's own
	}
	if v.Kind() == reflect.Pointer {
		if v.IsNil() {
			return "null"
		}
		v = v.Elem()
	}
	text := fmt.Sprint(v.Interface())
	switch {
	case strings.HasSuffix(field, "ErrorCode"):
		return messages.CodeName(int16(v.Int()))
	case field == "RecordBatches":
		return n.showBatches(v.Bytes())
	case v.IsZero() && field != "ProducerID", text == "-1":
		return text
	case field == "TopicID", field == "ClusterID", field == "SessionID", field == "ProducerID":
		return n.alias(field, text)
	case field == "Port":
		return n.alias("port", text)
	case field == "Dir", field == "TotalBytes", field == "UsableBytes", field == "Documentation":
		return "set"
	case strings.HasSuffix(field, "Timestamp"), field == "LogAppendTime":
		return n.showTime(v.Int())
	case generatedMember.MatchString(text):
		return n.alias("member of "+generatedMember.FindStringSubmatch(text)[1], text)
	}
	return text
}

func (n *normalizer) showTime(millis int64) string {
	if n.started <= millis && millis <= time.Now().UnixMilli() {
		return "now"
	}
	return strconv.FormatInt(millis, 10)
}

// showBatches leaves out a last batch that is cut short, which Kafka may send and every
// client ignores.
func (n *normalizer) showBatches(data []byte) string {
	if data == nil {
		return "null"
	}
	var shown strings.Builder
	for {
		b, rest, err := batch.Split(data)
		data = rest
		if err != nil {
			return shown.String()
		}
		producer := strconv.FormatInt(b.ProducerID(), 10)
		if b.IsTransactional() {
			producer = n.alias("ProducerID", producer)
		}
		fmt.Fprintf(&shown, "{%d-%d epoch %d %v producer %s/%d/%d latest %s valid %t:", b.BaseOffset(), b.LastOffset(), b.LeaderEpoch(), b.Codec(),
			producer, b.ProducerEpoch(), b.BaseSequence(), n.showTime(b.MaxTimestamp()), b.Verify() == nil)
		err = b.Each(func(r *batch.Record) bool {
			fmt.Fprintf(&shown, " %s/%x", n.showTime(r.Timestamp), crc32.ChecksumIEEE(fmt.Appendf(nil, "%#v %#v %v", r.Key, r.Value, r.Headers)))
			return true
		})
		fmt.Fprintf(&shown, " %v}", err)
	}
}
