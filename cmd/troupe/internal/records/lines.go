package records

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxLine bounds a record. The topic's own limit is the broker's to apply.
const maxLine = 64 << 20

// maxHeld bounds the blank lines that may yet turn out to be the end of a text.
const maxHeld = 1 << 20

const (
	byteOrderMark = "\uFEFF"
	// endOfFile is the Ctrl-Z with which some Windows programs end a file.
	endOfFile = "\x1a"
)

// framing says how the input divides into records.
type framing int

const (
	// asText is lines as a person means them.
	asText framing = iota
	// asRaw is the bytes between line feeds.
	asRaw
	// asWhole is all the input.
	asWhole
)

// eachLine calls visit with each line, numbered from 1, as soon as it is complete. The
// bytes are valid only during the call.
func eachLine(input io.Reader, how framing, visit func(number int, line []byte) error) error {
	split := splitAtLineFeeds
	switch how {
	case asText:
		input, split = decodeUTF16(input), new(textSplitter).split
	case asWhole:
		all, err := io.ReadAll(io.LimitReader(input, maxLine+1))
		if err != nil {
			return fmt.Errorf("reading the input: %w", err)
		}
		if len(all) > maxLine {
			return fmt.Errorf("the input is longer than %d MiB, which is the most for one record", maxLine>>20)
		}
		return visit(1, all)
	}
	scanner := bufio.NewScanner(input)
	scanner.Buffer(make([]byte, 256<<10), maxLine+len("\r\n"))
	scanner.Split(func(data []byte, atEOF bool) (int, []byte, error) {
		// A scanner takes a failed read for the end, and would give the line that it cut short.
		return split(data, atEOF && scanner.Err() == nil)
	})
	// Blank lines at the end of a text are no part of it, so they are held until a line follows.
	var held [][]byte
	number, heldBytes := 0, 0
	for scanner.Scan() {
		number++
		line := scanner.Bytes()
		if how == asText {
			if bytes.IndexByte(line, 0) >= 0 {
				return fmt.Errorf("line %d has a NUL byte, so it is not text in UTF-8; save it as UTF-8, or send the bytes as they are with --raw", number)
			}
			// Files that were joined together each bring their mark.
			line = bytes.TrimPrefix(line, []byte(byteOrderMark))
			if len(bytes.TrimSpace(line)) == 0 && heldBytes < maxHeld {
				held, heldBytes = append(held, bytes.Clone(line)), heldBytes+len(line)+1
				continue
			}
		}
		for i, blank := range held {
			if err := visit(number-len(held)+i, blank); err != nil {
				return err
			}
		}
		held, heldBytes = held[:0], 0
		if err := visit(number, line); err != nil {
			return err
		}
	}
	if err := scanner.Err(); errors.Is(err, bufio.ErrTooLong) {
		return fmt.Errorf("line %d is longer than %d MiB, which is the most for one record", number+1, maxLine>>20)
	} else if err != nil {
		return fmt.Errorf("reading line %d: %w", number+1, err)
	}
	return nil
}

// decodeUTF16 turns input that starts with UTF-16's byte-order mark, as PowerShell writes
// it, into UTF-8. It does not wait for a second byte unless the first could be the mark's.
func decodeUTF16(input io.Reader) io.Reader {
	r := bufio.NewReader(input)
	first, err := r.Peek(1)
	if err != nil {
		// A terminal reports its end only once.
		return failedReader{err}
	}
	if first[0] >= 0xfe {
		if mark, _ := r.Peek(2); string(mark) == "\xff\xfe" || string(mark) == "\xfe\xff" {
			return transform.NewReader(r, unicode.UTF16(unicode.BigEndian, unicode.ExpectBOM).NewDecoder())
		}
	}
	return r
}

type failedReader struct{ err error }

func (r failedReader) Read([]byte) (int, error) { return 0, r.err }

func splitAtLineFeeds(data []byte, atEOF bool) (int, []byte, error) {
	return splitAt('\n', data, atEOF)
}

func splitAt(end byte, data []byte, atEOF bool) (int, []byte, error) {
	if i := bytes.IndexByte(data, end); i >= 0 {
		return i + 1, data[:i], nil
	}
	if atEOF && len(data) > 0 {
		return len(data), data, nil
	}
	return 0, nil, nil
}

// textSplitter ends lines at LF or CRLF. A CR by itself is part of a line, unless the text
// turns out to have no LF at all.
type textSplitter struct{ end byte }

func (t *textSplitter) split(data []byte, atEOF bool) (int, []byte, error) {
	if t.end == 0 {
		switch {
		case bytes.IndexByte(data, '\n') >= 0:
			t.end = '\n'
		case atEOF || len(data) >= maxLine:
			t.end = '\r'
		default:
			return 0, nil, nil
		}
	}
	n, line, err := splitAt(t.end, data, atEOF)
	if line == nil {
		return n, nil, err
	}
	if n == len(line) {
		line = bytes.TrimSuffix(line, []byte(endOfFile))
	}
	// A CRLF that went through a second conversion has two.
	for len(line) > 0 && line[len(line)-1] == '\r' {
		line = line[:len(line)-1]
	}
	return n, line, err
}
