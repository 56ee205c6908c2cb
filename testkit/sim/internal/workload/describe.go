package workload

import (
	"fmt"
	"reflect"
	"strings"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/batch"
)

// Describe renders a request or an answer for the timeline, without its zero
// fields, and with record batches as their offsets and producers.
func Describe(message any) string {
	var b strings.Builder
	v := reflect.Indirect(reflect.ValueOf(message))
	b.WriteString(v.Type().Name())
	describe(&b, v)
	return b.String()
}

func describe(b *strings.Builder, v reflect.Value) {
	switch {
	case v.Kind() == reflect.Pointer && !v.IsNil():
		describe(b, v.Elem())
	case v.Kind() == reflect.Struct:
		b.WriteByte('{')
		gap := ""
		for field, value := range v.Fields() {
			if field.IsExported() && !value.IsZero() {
				b.WriteString(gap + field.Name + ":")
				describe(b, value)
				gap = " "
			}
		}
		b.WriteByte('}')
	case v.Kind() == reflect.Array && v.Len() == len(messages.UUID{}):
		fmt.Fprint(b, v.Convert(reflect.TypeFor[messages.UUID]()))
	case v.Kind() == reflect.Slice && v.Type().Elem().Kind() == reflect.Uint8:
		describeBytes(b, v.Bytes())
	case v.Kind() == reflect.Slice:
		b.WriteByte('[')
		for i := range v.Len() {
			if i > 0 {
				b.WriteByte(' ')
			}
			describe(b, v.Index(i))
		}
		b.WriteByte(']')
	default:
		fmt.Fprint(b, v)
	}
}

func describeBytes(b *strings.Builder, data []byte) {
	for len(data) > 0 {
		first, rest, err := batch.Split(data)
		if err != nil {
			fmt.Fprintf(b, "(%d bytes)", len(data))
			return
		}
		fmt.Fprintf(b, "(%d-%d epoch %d producer %d/%d sequence %d)", first.BaseOffset(), first.LastOffset(),
			first.LeaderEpoch(), first.ProducerID(), first.ProducerEpoch(), first.BaseSequence())
		data = rest
	}
}
