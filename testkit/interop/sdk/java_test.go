//go:build integration

package sdk

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"testing"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

func hexOf[T any](serde client.Serde[T], v T) string {
	return fmt.Sprintf("x%x", must(serde.Serialize(nil, v, client.Envelope{})))
}

// serialized follows testdata/Reference.java.
func serialized() (fields []string) {
	for _, n := range []int64{0, 1, -1, 0x0102030405060708, math.MinInt64} {
		fields = append(fields, hexOf(client.Int16(), int16(n)), hexOf(client.Int32(), int32(n)), hexOf(client.Int64(), n))
	}
	for _, d := range []float64{math.Copysign(0, -1), 0.1, 1e-40, math.Inf(-1), math.NaN()} {
		fields = append(fields, hexOf(client.Float32(), float32(d)), hexOf(client.Float64(), d))
	}
	const wide = "aé€😀"
	for charset, text := range []string{
		client.UTF8: wide, client.UTF16: wide, client.UTF16BE: wide, client.UTF16LE: wide, client.Latin1: "aé", client.ASCII: "a",
	} {
		serde := client.StringIn(client.Charset(charset))
		fields = append(fields, hexOf(serde, text), hexOf(serde, ""))
	}
	return fields
}

func TestKeysAndBytesMatchJava(t *testing.T) {
	t.Parallel()
	const keys = 10_000
	brokers := rig.StartTroupe(t, rig.TroupeConfig{})
	brokers.CreateTopic("keys", 31, 1)
	java := strings.Fields(rig.Output(t, "", rig.Java(rig.CompileJava(t, "testdata/Reference.java"), "Reference", brokers.Bootstrap(), "keys", strconv.Itoa(keys))...))
	fields := serialized()
	equal(t, "lines from Java", len(java), len(fields)+keys)
	equal(t, "serialized bytes", fields, java[:len(fields)])

	ctx, c := open(t, client.Config{Brokers: brokers.Addrs()})
	p := must(client.NewProducer(c, client.ProducerConfig[string, string]{}))
	var futures []*client.Future
	for i := range keys {
		futures = append(futures, p.SendAsync(ctx, text{Topic: "keys", Key: strconv.Itoa(i) + strings.Repeat("é", i%7)}))
	}
	for i, f := range futures {
		equal(t, fmt.Sprint("the partition of key ", i), fmt.Sprint(must(f.Wait(ctx)).Partition), java[len(fields)+i])
	}
}
