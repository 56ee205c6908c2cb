// Package textfile reads text that people have saved, such as settings, passwords and tokens.
//
// This package is the broker's own and may change in any release.
package textfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Decode reads UTF-8, or UTF-16 that starts with a byte-order mark, and gives UTF-8
// without the mark. At any other bytes it fails with [encoding.ErrInvalidUTF8].
// The library waits for the first three bytes, and gives U+FFFD for a fault within UTF-16.
func Decode(r io.Reader) io.Reader {
	return transform.NewReader(r, transform.Chain(unicode.BOMOverride(transform.Nop), encoding.UTF8Validator))
}

// ReadAll reads all of r with [Decode]. Its error never quotes the text, which may be secret.
func ReadAll(r io.Reader) (string, error) {
	data, err := io.ReadAll(Decode(r))
	text, _, hasNUL := strings.Cut(string(data), "\x00")
	switch line := strings.Count(text, "\n") + 1; {
	case hasNUL:
		return "", fmt.Errorf("line %d has a NUL byte, so it is not text in UTF-8; save it as UTF-8", line)
	case errors.Is(err, encoding.ErrInvalidUTF8):
		return "", fmt.Errorf("line %d is not valid UTF-8; save it as UTF-8", line)
	}
	return text, err
}

// ReadFile is [ReadAll] for a file, which its error names.
func ReadFile(path string) (string, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	text, err := ReadAll(bytes.NewReader(data))
	if err != nil {
		return "", fmt.Errorf("%s: %w", path, err)
	}
	return text, nil
}
