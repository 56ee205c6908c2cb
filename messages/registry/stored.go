package registry

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/troupe-mq/troupe/messages/unpack"
)

// The control plane keeps each value, in Consul or on a disk, in this form:
//
//	+------------+------------+-----------------+
//	| crc32c (4) | format (1) | msgpack (rest)  |
//	+------------+------------+-----------------+
//
// The checksum covers the format, so that damage is never taken for a newer one.
const (
	storedFormat = 1
	storedHeader = 5
)

var storedTable = crc32.MakeTable(crc32.Castagnoli)

// The ways in which [DecodeStored] fails.
var (
	ErrStoredDamaged = errors.New("the value is damaged")
	ErrStoredNewer   = errors.New("the value's format needs a newer troupe")
)

// EncodeStored gives the form in which the control plane stores a value.
func EncodeStored(value any) ([]byte, error) {
	body, err := msgpack.Marshal(value)
	if err != nil {
		return nil, fmt.Errorf("encode %T: %w", value, err)
	}
	stored := append(make([]byte, storedHeader, storedHeader+len(body)), body...)
	stored[4] = storedFormat
	binary.BigEndian.PutUint32(stored, crc32.Checksum(stored[4:], storedTable))
	return stored, nil
}

// DecodeStored reverses [EncodeStored]. The value shares no memory with stored.
func DecodeStored(stored []byte, value any) error {
	if len(stored) < storedHeader || binary.BigEndian.Uint32(stored) != crc32.Checksum(stored[4:], storedTable) {
		return ErrStoredDamaged
	}
	if stored[4] > storedFormat {
		return fmt.Errorf("%w: format %d", ErrStoredNewer, stored[4])
	}
	if err := unpack.Own(stored[storedHeader:], value); err != nil {
		return fmt.Errorf("%w: %w", ErrStoredDamaged, err)
	}
	return nil
}
