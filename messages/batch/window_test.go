package batch

import (
	"bytes"
	"testing"

	"github.com/klauspost/compress/zstd"
)

// A streaming encoder at zstd's highest level claims 128 MiB, however little it writes.
func TestAClaimedWindowRefusesNoBatch(t *testing.T) {
	for _, size := range []int{100, 300 << 10, 5 << 20} {
		plain := build(None, sample(size))
		var stream bytes.Buffer
		w, err := zstd.NewWriter(&stream, zstd.WithWindowSize(1<<20))
		if err == nil {
			_, err = w.Write(plain[HeaderSize:])
		}
		if err != nil || w.Flush() != nil || w.Close() != nil {
			t.Fatal(err)
		}
		stream.Bytes()[5] = (27 - 10) << 3
		stored, refusal := Validate(withPayload(plain, Zstd, stream.Bytes()), Rules{})
		if refusal != nil {
			t.Fatalf("%d bytes: %v", size, refusal)
		}
		var read int32
		if err := stored.Each(func(*Record) bool { read++; return true }); err != nil || read != plain.Count() {
			t.Fatalf("%d bytes: read %d records, %v", size, read, err)
		}
	}
}
