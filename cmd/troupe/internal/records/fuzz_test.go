package records

import (
	"bytes"
	"io"
	"reflect"
	"slices"
	"testing"
	"testing/iotest"
)

// FuzzInput reads the bytes as lines, which must not depend on how they arrive, and as a
// line of JSON, which must mean the same once it has been printed.
func FuzzInput(f *testing.F) {
	for _, seed := range []string{
		"\uFEFFa\r\n\nb\r\r\n\x1a", "a\rb\r", "\xff\xfe\xe9\x00\r\x00\n\x00b\x00",
		`{"key":7,"value":{"n":1},"headers":{"b":"1"},"partition":2,"timestamp":"2026-03-01T14:30:00Z"}`,
		`{"value":"/w==","value_encoding":"base64","headers":[{"key":"a","value":null}],"timestamp":5}`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		lines := func(input io.Reader, how framing) (all [][]byte, failed bool) {
			err := eachLine(input, how, func(_ int, line []byte) error {
				all = append(all, bytes.Clone(line))
				return nil
			})
			return all, err != nil
		}
		raw, failed := lines(bytes.NewReader(data), asRaw)
		if failed || !bytes.Equal(bytes.Join(raw, []byte("\n")), bytes.TrimSuffix(data, []byte("\n"))) {
			t.Fatalf("the raw lines are %q", raw)
		}
		atOnce, failed := lines(bytes.NewReader(data), asText)
		if slowly, alsoFailed := lines(iotest.OneByteReader(bytes.NewReader(data)), asText); failed != alsoFailed || !slices.EqualFunc(atOnce, slowly, bytes.Equal) {
			t.Fatalf("the lines are %q, or byte by byte %q", atOnce, slowly)
		}

		if _, err := keyField(data, "key"); err == nil && !bytes.Contains(data, []byte("{")) {
			t.Fatal("found a key in what is no object")
		}
		var first, second record
		if parseJSON(data, &first) != nil {
			return
		}
		line := format{asJSON: true}.append(nil, message{Key: first.Key, Value: first.Value, Headers: first.Headers, Timestamp: first.Timestamp})
		if err := parseJSON(line, &second); err != nil || first.Timestamp.UnixMilli() != second.Timestamp.UnixMilli() ||
			!reflect.DeepEqual([]any{first.Key, first.Value, first.Headers}, []any{second.Key, second.Value, second.Headers}) {
			t.Fatalf("%+v was printed as %s, and came back as %+v, %v", first, line, second, err)
		}
	})
}
