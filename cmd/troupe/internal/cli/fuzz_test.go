package cli_test

import (
	"strconv"
	"testing"

	"github.com/troupe-mq/troupe/cmd/troupe/internal/cli"
)

// FuzzValues reads the text as a size and as a time.
func FuzzValues(f *testing.F) {
	for _, seed := range []string{"512", "1.5 GiB", "9223372036854775807", "7d", "90s", "2026-03-01 14:30", "2026-03-01T14:30:00+02:00"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		size, err := cli.ParseBytes(text)
		if plain, notPlain := strconv.ParseUint(text, 10, 53); size < 0 || notPlain == nil && (err != nil || size != int64(plain)) {
			t.Fatalf("the size is %d, %v", size, err)
		}
		var moment cli.TimeFlag
		if err := moment.Set(text); err != nil && !moment.IsZero() {
			t.Fatalf("%v, and yet the time is %v", err, moment)
		}
	})
}
