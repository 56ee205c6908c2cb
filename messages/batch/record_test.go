package batch

import (
	"math/rand/v2"
	"reflect"
	"testing"
)

// Whatever the quick parser accepts, the full one must accept with the same result.
func TestThePlainParserAgreesWithTheFullOne(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	some := func() []byte {
		return [][]byte{nil, {}, {1}, make([]byte, 63), make([]byte, 64), make([]byte, 200)}[random.IntN(6)]
	}
	accepted := 0
	for range 200_000 {
		tail := append(appendField(appendField(nil, some()), some()), 0)
		data := appendRecord(nil, random.Int64N(20_000)-10_000, random.Int64N(200), tail)
		for range random.IntN(3) {
			data[[]int{random.IntN(min(len(data), 9)), random.IntN(len(data)), len(data) - 1}[random.IntN(3)]] = byte(random.Uint32())
		}
		data = append(data, 0, 0)[:len(data)-1+random.IntN(4)]
		var quick, full rawRecord
		size := quick.parsePlain(data)
		if size == 0 {
			continue
		}
		accepted++
		length, at := varint(data, 0)
		if at+int(length) != size || full.parse(data[at:size]) != nil || !reflect.DeepEqual(quick, full) {
			t.Fatalf("%x gave %+v in %d bytes, want %+v", data, quick, size, full)
		}
	}
	if accepted < 10_000 {
		t.Fatalf("only %d records were plain", accepted)
	}
}

func BenchmarkValidate(b *testing.B) {
	var builder Builder
	for builder.Size() < 16<<10 {
		builder.Add(0, nil, make([]byte, 100))
	}
	data := builder.Build()
	b.SetBytes(int64(len(data)))
	for b.Loop() {
		if _, refusal := Validate(data, Rules{CheckTimestamps: true}); refusal != nil {
			b.Fatal(refusal)
		}
	}
}
