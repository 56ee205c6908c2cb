package client_test

import (
	"encoding/hex"
	"math"
	"testing"

	"github.com/troupe-mq/troupe/client"
)

// roundTrip checks a value's bytes both ways, and that null does not pass for a value.
func roundTrip[T any](t *testing.T, serde client.Serde[T], v T, want string) {
	t.Helper()
	data := must(serde.Serialize(nil, v, client.Envelope{}))
	expect(t, "bytes", hex.EncodeToString(data), want)
	expect(t, "value", must(serde.Deserialize(data, client.Envelope{})), v)
	expectError(t, errorOf(serde.Deserialize(nil, client.Envelope{})), client.ErrNull)
	nullable := client.Nullable(serde)
	expect(t, "pointer", must(nullable.Deserialize(must(nullable.Serialize(nil, &v, client.Envelope{})), client.Envelope{})), &v)
	expect(t, "null", must(nullable.Deserialize(must(nullable.Serialize(nil, nil, client.Envelope{})), client.Envelope{})), nil)
}

func TestSerdes(t *testing.T) {
	type pair struct{ A, B int }
	roundTrip(t, client.Int16(), -2, "fffe")
	roundTrip(t, client.Int32(), math.MinInt32, "80000000")
	roundTrip(t, client.Int64(), 258, "0000000000000102")
	roundTrip(t, client.Float32(), -1.5, "bfc00000")
	roundTrip(t, client.Float64(), math.Inf(1), "7ff0000000000000")
	roundTrip(t, client.JSON[[]int](), []int{1}, "5b315d")
	roundTrip(t, client.Msgpack[pair](), pair{1, 2}, "82a14101a14202")
	roundTrip(t, client.StringIn(client.Latin1), "aé", "61e9")
	roundTrip(t, client.StringIn(client.UTF16), "a😀", "feff0061d83dde00")
	roundTrip(t, client.StringIn(client.UTF16BE), "\ufeffa", "feff0061")
	roundTrip(t, client.StringIn(client.UTF16LE), "a😀", "61003dd800de")
	for charset := client.UTF8; charset <= client.ASCII; charset++ {
		roundTrip(t, client.StringIn(charset), "", "")
	}
	roundTrip(t, client.StringIn(client.UTF8), "\ufeff\ufffd", "efbbbfefbfbd")
	roundTrip(t, client.StringIn(client.UTF16), "\ufffd", "fefffffd")
	roundTrip(t, client.StringIn(client.Latin1), "\u0080\u00ff", "80ff")
	roundTrip(t, client.String(), "\xff", "ff")
	for _, stored := range []string{"\xff\xfe\xfd\xff", "\xff\xfd"} {
		expect(t, "U+FFFD in another form", must(client.StringIn(client.UTF16).Deserialize([]byte(stored), client.Envelope{})), "\ufffd")
	}
	expect(t, "little-endian mark", must(client.StringIn(client.UTF16).Deserialize([]byte{0xff, 0xfe, 'a', 0}, client.Envelope{})), "a")
}

func TestCheckingUTF8AllocatesNothing(t *testing.T) {
	serde, buf := client.StringIn(client.UTF8), make([]byte, 0, 16)
	allocations := testing.AllocsPerRun(1000, func() { must(serde.Serialize(buf, "aé", client.Envelope{})) })
	expect(t, "allocations", allocations, 0)
}

func TestSerdesRefuseWhatTheyCannotHold(t *testing.T) {
	var in client.Envelope
	for name, err := range map[string]error{
		"short integer":      errorOf(client.Int64().Deserialize([]byte{1}, in)),
		"empty float":        errorOf(client.Float32().Deserialize([]byte{}, in)),
		"bad JSON":           errorOf(client.JSON[int]().Deserialize([]byte("1 2"), in)),
		"bad msgpack":        errorOf(client.Msgpack[string]().Deserialize([]byte{0xa5, 'a'}, in)),
		"euro in Latin-1":    errorOf(client.StringIn(client.Latin1).Serialize(nil, "€", in)),
		"high ASCII":         errorOf(client.StringIn(client.ASCII).Deserialize([]byte{0x80}, in)),
		"odd UTF-16":         errorOf(client.StringIn(client.UTF16).Deserialize([]byte{0}, in)),
		"lone surrogate":     errorOf(client.StringIn(client.UTF16BE).Deserialize([]byte{0xd8, 0}, in)),
		"accent in ASCII":    errorOf(client.StringIn(client.ASCII).Serialize(nil, "é", in)),
		"swapped surrogates": errorOf(client.StringIn(client.UTF16LE).Deserialize([]byte{0, 0xdc, 0, 0xd8}, in)),
		"bad UTF-8 to read":  errorOf(client.StringIn(client.UTF8).Deserialize([]byte{'a', 0xff}, in)),
		"bad UTF-8 as UTF-8": errorOf(client.StringIn(client.UTF8).Serialize(nil, "\xff", in)),
		"bad UTF-8 to send":  errorOf(client.StringIn(client.UTF16).Serialize(nil, "\xff", in)),
	} {
		if err == nil {
			t.Errorf("%s was accepted", name)
		}
	}
}
