package vfs

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/troupe-mq/troupe/messages/unpack"
)

var (
	// ErrCorrupt means that a file is torn, damaged or of another kind.
	ErrCorrupt = errors.New("damaged: its checksum or its kind is wrong")
	// ErrNewerFormat means that a later release wrote a file. Leave it untouched.
	ErrNewerFormat = errors.New("needs a newer troupe")
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Format frames one kind of the broker's own small files:
//
//	| magic: 4 | version: 2 | payload | CRC-32C of all before it: 4 |
//
// Numbers are big-endian. The frame is the same in every version, so that a
// flipped bit in the version is not taken for the work of a later release.
type Format struct {
	// Magic is four ASCII characters that name the kind of file.
	Magic string
	// Version is what this release writes, and the newest that it reads.
	Version uint16
}

// Encode frames a payload.
func (f Format) Encode(payload []byte) []byte {
	data := append(make([]byte, 0, len(f.Magic)+len(payload)+6), f.Magic...)
	data = append(binary.BigEndian.AppendUint16(data, f.Version), payload...)
	return binary.BigEndian.AppendUint32(data, crc32.Checksum(data, castagnoli))
}

// Decode checks a frame and gives its payload, which aliases data. The error
// matches [ErrCorrupt] or [ErrNewerFormat].
func (f Format) Decode(data []byte) ([]byte, error) {
	head, end := len(f.Magic)+2, len(data)-4
	if end < head || string(data[:len(f.Magic)]) != f.Magic ||
		crc32.Checksum(data[:end], castagnoli) != binary.BigEndian.Uint32(data[end:]) {
		return nil, ErrCorrupt
	}
	if version := binary.BigEndian.Uint16(data[len(f.Magic):]); version > f.Version {
		return nil, fmt.Errorf("format %d %w; this one reads up to format %d", version, ErrNewerFormat, f.Version)
	}
	return data[head:end], nil
}

// Write encodes a value as msgpack, frames it, and stores it with [ReplaceFile].
func (f Format) Write(disk FS, path string, value any) error {
	payload, err := msgpack.Marshal(value)
	if err != nil {
		return err
	}
	return ReplaceFile(disk, path, f.Encode(payload))
}

// Read decodes a file's payload, which is msgpack, into value. The error names the file, and
// matches fs.ErrNotExist, [ErrCorrupt] or [ErrNewerFormat] unless the disk failed.
func (f Format) Read(disk FS, path string, value any) error {
	data, err := ReadFile(disk, path)
	if err != nil {
		return err
	}
	payload, err := f.Decode(data)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	if err := unpack.Own(payload, value); err != nil {
		return fmt.Errorf("%s: %w: %w", path, ErrCorrupt, err)
	}
	return nil
}
