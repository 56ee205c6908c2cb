// Package unpack decodes msgpack in memory that follows its size. The library alone would
// allocate whatever a length claims, and recurse as deep as the input does.
//
// This package is the broker's own and may change in any release.
package unpack

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/vmihailenco/msgpack/v5"
	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

const (
	// maxNesting is several times the depth of any value that a broker writes.
	maxNesting = 32
	// maxForeignNesting is the bound that encoding/json has.
	maxForeignNesting = 10_000
)

var errUnpack = errors.New("msgpack is cut short, nested too deeply or has an extension where none belongs")

// Own decodes a value that a broker wrote.
func Own(data []byte, value any) error { return decode(data, value, maxNesting, false) }

// Foreign decodes an application's value, which may be deep and hold extensions,
// such as times.
func Foreign(data []byte, value any) error { return decode(data, value, maxForeignNesting, true) }

func decode(data []byte, value any, depth int, extensions bool) (err error) {
	input := bytes.NewReader(data)
	if err := walk(msgpack.NewDecoder(input), input, depth, extensions); err != nil {
		return err
	}
	// The library's reflection panics on some values of the wrong shape.
	defer func() {
		if reason := recover(); reason != nil {
			err = fmt.Errorf("msgpack does not fit %T: %v", value, reason)
		}
	}()
	return msgpack.Unmarshal(data, value)
}

// walk passes over one value, which proves that all its lengths are true.
func walk(d *msgpack.Decoder, input *bytes.Reader, depth int, extensions bool) error {
	code, err := d.PeekCode()
	if err != nil || depth == 0 || msgpcode.IsExt(code) && !extensions {
		return errUnpack
	}
	var items, size int
	switch {
	case msgpcode.IsFixedArray(code) || code == msgpcode.Array16 || code == msgpcode.Array32:
		items, err = d.DecodeArrayLen()
	case msgpcode.IsFixedMap(code) || code == msgpcode.Map16 || code == msgpcode.Map32:
		items, err = d.DecodeMapLen()
		items *= 2
	case msgpcode.IsString(code) || msgpcode.IsBin(code):
		size, err = d.DecodeBytesLen()
	case msgpcode.IsExt(code):
		_, size, err = d.DecodeExtHeader()
	default:
		return d.Skip()
	}
	if err != nil || items < 0 || size < 0 || size > input.Len() {
		return errUnpack
	}
	_, err = input.Seek(int64(size), io.SeekCurrent)
	for ; items > 0 && err == nil; items-- {
		err = walk(d, input, depth-1, extensions)
	}
	return err
}
