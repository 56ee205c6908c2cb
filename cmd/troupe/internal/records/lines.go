package records

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	"golang.org/x/text/encoding"
	"golang.org/x/text/transform"

	"github.com/troupe-mq/troupe/messages/textfile"
)

// maxLine bounds a record. The topic's own limit is the broker's to apply.
const maxLine = 64 << 20

// maxHeld bounds the bytes of the blank lines that are held back.
const maxHeld = 1 << 20

const (
	readBytes     = 256 << 10
	textAdvice    = "save it as UTF-8, or send the bytes as they are with --raw"
	byteOrderMark = "\uFEFF"
	// endOfFile is the Ctrl-Z with which some Windows programs end a file.
	endOfFile = "\x1a"
)

// framing says how the input divides into records.
type framing int

const (
	// asText is the lines of a text file.
	asText framing = iota
	// asTyped is asText at a terminal. Nobody types a byte-order mark, and waiting
	// for one would hold back a first line of one character.
	asTyped
	// asRaw is the bytes between line feeds.
	asRaw
	// asWhole is all the input.
	asWhole
)

func (f framing) isText() bool { return f == asText || f == asTyped }

// eachLine calls visit with each line, numbered from 1, as soon as it is complete. The
// bytes are valid only during the call.
func eachLine(input io.Reader, how framing, visit func(number int, line []byte) error) error {
	switch how {
	case asText:
		input = textfile.Decode(bufio.NewReaderSize(input, readBytes))
	case asTyped:
		input = transform.NewReader(input, encoding.UTF8Validator)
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
	scanner, lines := bufio.NewScanner(input), &splitter{end: '\n', text: how.isText(), crFallback: how.isText()}
	scanner.Buffer(make([]byte, readBytes), maxLine+len("\r\n"))
	scanner.Split(func(data []byte, atEOF bool) (int, []byte, error) {
		// A scanner takes a failed read for the end, and would give the line that it cut short.
		return lines.split(data, atEOF && scanner.Err() == nil)
	})
	// Blank lines at the end of a text are dropped, so they are held back until another line follows.
	var held [][]byte
	number, heldBytes := 0, 0
	for scanner.Scan() {
		number++
		line := scanner.Bytes()
		if how.isText() {
			if bytes.IndexByte(line, 0) >= 0 {
				return fmt.Errorf("line %d has a NUL byte, so it is not text in UTF-8; %s", number, textAdvice)
			}
			// Where files were concatenated, each brings its own byte-order mark.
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
	switch err := scanner.Err(); {
	case errors.Is(err, encoding.ErrInvalidUTF8):
		return fmt.Errorf("line %d is not valid UTF-8; %s", number+1, textAdvice)
	case errors.Is(err, bufio.ErrTooLong):
		return fmt.Errorf("line %d is longer than %d MiB, which is the most for one record", number+1, maxLine>>20)
	case err != nil:
		return fmt.Errorf("reading line %d: %w", number+1, err)
	}
	return nil
}

// splitter is a [bufio.SplitFunc] that ends lines at one byte.
type splitter struct {
	end byte
	// text drops the CRs at the end of a line. crFallback makes CR the end, should the input have no LF at all.
	text, crFallback bool
	// searched counts the bytes that are known to hold no end, so that a long line is searched only once.
	searched int
}

func (s *splitter) split(data []byte, atEOF bool) (advance int, line []byte, err error) {
	switch i := bytes.IndexByte(data[s.searched:], s.end); {
	case i >= 0:
		advance, line = s.searched+i+1, data[:s.searched+i]
	case s.crFallback && (atEOF || len(data) >= maxLine):
		*s = splitter{end: '\r', text: true}
		return s.split(data, atEOF)
	case !atEOF || len(data) == 0:
		s.searched = len(data)
		return 0, nil, nil
	case s.text:
		advance, line = len(data), bytes.TrimSuffix(data, []byte(endOfFile))
	default:
		advance, line = len(data), data
	}
	s.searched, s.crFallback = 0, false
	// A CRLF that went through a second conversion has two CRs.
	for s.text && len(line) > 0 && line[len(line)-1] == '\r' {
		line = line[:len(line)-1]
	}
	return advance, line, nil
}
