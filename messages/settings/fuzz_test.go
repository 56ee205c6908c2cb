package settings

import (
	"reflect"
	"strings"
	"testing"
)

// FuzzSettings sets one of the table's keys, and any others that lines give. What is
// accepted must be consistent, and must mean the same in every layer.
func FuzzSettings(f *testing.F) {
	keys := brokerKeys(new(Broker))
	for i, k := range keys {
		f.Add(uint8(i), k.def, "")
	}
	f.Add(uint8(0), "compact, delete", "listeners=A://[::1]:1,B://:2\nlistener.security.protocol.map=A:PLAINTEXT\ncontroller.listener.names=b")
	f.Add(uint8(1), "-1", "log.retention.hours=9223372036854775807\nnum.io.threads=8\nsegment.byte=1")
	f.Fuzz(func(t *testing.T, pick uint8, value, lines string) {
		k := keys[int(pick)%len(keys)]
		static := map[string]string{}
		for line := range strings.Lines(lines) {
			name, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), "=")
			static[name] = value
		}
		_, topicErr := Default().CheckTopic(static)
		if topicErr == nil && Default().ForTopic(static).checkConsistency() != nil {
			t.Fatalf("the topic settings %q were accepted, and are inconsistent", static)
		}
		static[k.name] = value
		b, _, err := Parse(static)
		if err != nil {
			return
		}
		fields := reflect.ValueOf(*b)
		for i := range fields.NumField() {
			if f := fields.Field(i); f.Type() == reflect.TypeOf(Forever) && (f.Int() < 0 || f.Int() > int64(Forever)) {
				t.Fatalf("%q gives %s the value %d", static, fields.Type().Field(i).Name, f.Int())
			}
		}
		if len(b.Listeners) == 0 || len(b.Describe()) == 0 {
			t.Fatalf("%q gives %+v", static, b)
		}
		if len(static) > 1 || len(value) > maxValueBytes || k.scope == readOnly {
			return
		}
		if err := Default().CheckDynamic(static, nil); err != nil || Default().WithDynamic(static, nil).Topic != b.Topic {
			t.Fatalf("%q means something else as a dynamic setting: %v", static, err)
		}
		if override := map[string]string{k.topic: value}; k.topic != "" {
			if _, err := Default().CheckTopic(override); err != nil || *Default().ForTopic(override) != b.Topic {
				t.Fatalf("%q means something else on a topic: %v", static, err)
			}
		}
	})
}
