package records

import (
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"pgregory.net/rapid"

	"github.com/troupe-mq/troupe/client"
)

func TestAFailedReadSendsNoPartOfALine(t *testing.T) {
	for _, how := range []framing{asText, asRaw} {
		var got []string
		input := io.MultiReader(strings.NewReader("100\n200\n3"), iotest.ErrReader(io.ErrClosedPipe))
		err := eachLine(input, how, func(_ int, line []byte) error {
			got = append(got, string(line))
			return nil
		})
		if !slices.Equal(got, []string{"100", "200"}) || err == nil || !strings.Contains(err.Error(), "reading line 3") {
			t.Errorf("framing %d: got %q and %v", how, got, err)
		}
	}
}

func TestLines(t *testing.T) {
	long := strings.Repeat("x", 300<<10)
	for _, c := range []struct {
		name, input string
		how         framing
		want        []string
	}{
		{"nothing", "", asText, nil},
		{"no last newline", "a\n b ", asText, []string{"a", " b "}},
		{"Windows", "\uFEFFa\r\n\uFEFFb\r\r\n\x1a", asText, []string{"a", "b"}},
		{"only CR", "a\rb\r", asText, []string{"a", "b"}},
		{"a CR within", "a\rb\nc\rd", asText, []string{"a\rb", "c\rd"}},
		{"empty lines", "\na\n\r\n \nb\n\n \t\n", asText, []string{"", "a", "", " ", "b"}},
		{"UTF-16LE", "\xff\xfe\xe9\x00\r\x00\n\x00b\x00", asText, []string{"é", "b"}},
		{"UTF-16BE", "\xfe\xff\x00a\x00\n", asText, []string{"a"}},
		{"Latin-1", "\xff\xe9\n", asRaw, []string{"\xff\xe9"}},
		{"long", "a\n" + long + "\r\n", asText, []string{"a", long}},
		{"raw", "\uFEFFa\r\n\x00\n\n", asRaw, []string{"\uFEFFa\r", "\x00", ""}},
		{"whole", "\xff\xfea\r\n\n", asWhole, []string{"\xff\xfea\r\n\n"}},
	} {
		inputs := []io.Reader{strings.NewReader(c.input)}
		if len(c.input) < 100 {
			inputs = append(inputs, iotest.OneByteReader(strings.NewReader(c.input)))
		}
		for _, input := range inputs {
			var got []string
			err := eachLine(input, c.how, func(number int, line []byte) error {
				got = append(got, string(line))
				if number != len(got) || line == nil {
					t.Errorf("%s: line %d came as number %d, nil: %v", c.name, len(got), number, line == nil)
				}
				return nil
			})
			if err != nil || !slices.Equal(got, c.want) {
				t.Errorf("%s: got %.40q, %v", c.name, got, err)
			}
		}
	}
}

func TestInvalidTextStopsAtItsLine(t *testing.T) {
	for _, input := range []string{"a\nb\nz\xfcrich\nc\n", "\uFEFFa\nb\n\xff", "a\nb\n\xe2\x82"} {
		for _, how := range []framing{asText, asTyped} {
			var got []string
			err := eachLine(strings.NewReader(input), how, func(_ int, line []byte) error {
				got = append(got, string(line))
				return nil
			})
			if !slices.Equal(got, []string{"a", "b"}) || !strings.Contains(fmt.Sprint(err), "line 3 is not valid UTF-8") {
				t.Errorf("%q: got %q and %v", input, got, err)
			}
		}
	}
}

func TestTypedLineIsSentBeforeTheNextIsRead(t *testing.T) {
	input := strings.NewReader("a\nb\n")
	err := eachLine(iotest.OneByteReader(input), asTyped, func(int, []byte) error { return io.ErrClosedPipe })
	if !errors.Is(err, io.ErrClosedPipe) || input.Len() != len("b\n") {
		t.Errorf("got %v, with %d bytes unread", err, input.Len())
	}
}

func TestJSONLine(t *testing.T) {
	for line, want := range map[string]string{
		`{"value":""}`: `null "" []`,
		` {"key":7, "value":{"n": 12345678901234567890}} `:          `"7" "{\"n\":12345678901234567890}" []`,
		`{"key":"k","value":null,"headers":{"b":"1","a":2}}`:        `"k" null [{"b" "1"} {"a" "2"}]`,
		`{"value_encoding":"base64","value":"/w==","headers":null}`: `null "\xff" []`,
		`{"value":"/w==","value_encoding":"utf8"}`:                  `null "/w==" []`,
		`{"key":"k"}`:                             `it has no "value"`,
		`{"Value":1}`:                             `field "Value"`,
		`{"value":1,"value":2}`:                   `given twice`,
		`{"value":1} {"value":2}`:                 `not one whole JSON value`,
		`[{"value":1}]`:                           `not a JSON object`,
		`{"value":"\ud800"}`:                      `surrogate`,
		"{\"value\":\"\xe9\"}":                    `not UTF-8`,
		`{"value":"!","value_encoding":"base64"}`: `illegal base64`,
		`{"value":1,"value_encoding":"hex"}`:      `must be "utf8" or "base64"`,
		`{"value":1,"headers":["a"]}`:             `it must be like`,
		`{"value":1,"partition":"0"}`:             `whole number`,
		`{"value":1,"timestamp":"1/2/2026"}`:      `neither Unix milliseconds`,
	} {
		show := func(b []byte) string {
			if b == nil {
				return "null"
			}
			return fmt.Sprintf("%q", b)
		}
		var r record
		err := parseJSON([]byte(line), &r)
		got := fmt.Sprintf("%s %s %q", show(r.Key), show(r.Value), r.Headers)
		if err == nil && got != want || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %s, %v; want %s", line, got, err, want)
		}
	}
}

func TestJSONCarriesAnyRecord(t *testing.T) {
	text := rapid.Map(rapid.String(), func(s string) []byte { return append([]byte{}, s...) })
	field := rapid.OneOf(rapid.Just([]byte(nil)), text, rapid.SliceOfN(rapid.Byte(), 1, 20))
	rapid.Check(t, func(t *rapid.T) {
		m := message{Partition: 2, Key: field.Draw(t, "key"), Value: field.Draw(t, "value"), Timestamp: time.UnixMilli(rapid.Int64Range(0, 1<<60).Draw(t, "time"))}
		for range rapid.IntRange(0, 2).Draw(t, "headers") {
			m.Headers = append(m.Headers, client.Header{Key: string(field.Draw(t, "name")), Value: field.Draw(t, "header")})
		}
		var r record
		line := format{asJSON: true}.append(nil, m)
		if err := parseJSON(line, &r); err != nil || !r.Timestamp.Equal(m.Timestamp) ||
			!reflect.DeepEqual([]any{r.Key, r.Value, r.Headers, *r.Partition}, []any{m.Key, m.Value, m.Headers, m.Partition}) {
			t.Fatalf("%s came back as %+v, %v", line, r, err)
		}
	})
}
