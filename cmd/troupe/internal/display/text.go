// Package display lays out text for people: tables, quantities and progress bars.
// Names and records come from whoever can write to a cluster, so nothing passes
// through here that a terminal would act on.
package display

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/width"
)

// Safe spells out, as Go would, whatever could move the cursor, reorder a line or
// pass unseen: control characters, direction overrides and bytes that are not UTF-8.
func Safe(text string) string {
	if utf8.ValidString(text) && !strings.ContainsFunc(text, hazardous) {
		return text
	}
	var b strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		switch {
		case r == utf8.RuneError && size == 1:
			fmt.Fprintf(&b, `\x%02x`, text[0])
		case hazardous(r):
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		default:
			b.WriteRune(r)
		}
		text = text[size:]
	}
	return b.String()
}

func hazardous(r rune) bool {
	return unicode.IsControl(r) || r == '\uFEFF' || r >= utf8.RuneSelf && unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}

// columns is how wide a terminal draws safe text.
func columns(text string) int {
	n := 0
	for _, r := range text {
		switch kind := width.LookupRune(r).Kind(); {
		case unicode.In(r, unicode.Mn, unicode.Me, unicode.Cf):
		case kind == width.EastAsianWide || kind == width.EastAsianFullwidth:
			n += 2
		default:
			n++
		}
	}
	return n
}

// SafeJSON is [Safe] for the output of encoding/json, which escapes only the controls of ASCII.
func SafeJSON(text []byte) []byte {
	var safe []byte
	for {
		i := bytes.IndexFunc(text, func(r rune) bool { return r >= 0x7f && hazardous(r) })
		if i < 0 {
			return append(safe, text...)
		}
		r, size := utf8.DecodeRune(text[i:])
		safe, text = fmt.Appendf(safe, `%s\u%04x`, text[:i], r), text[i+size:]
	}
}
