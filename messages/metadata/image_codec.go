package metadata

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/troupe-mq/troupe/messages/unpack"
)

// Deltas and image snapshots are stored and sent in one envelope:
//
//	byte 0       kind: 'D' for a delta, 'I' for an image
//	byte 1       format version, which is the [FeatureLevel]
//	bytes 2-17   the first half of the SHA-256 of bytes 0-1 and the body
//	bytes 18-    body: a msgpack map
//
// A delta's checksum is also its hash in the log's chain.
const (
	deltaKind     = 'D'
	imageKind     = 'I'
	envelopeBytes = 18
)

// ErrNewerFormat marks metadata that a later release wrote. It is not damaged.
var ErrNewerFormat = errors.New("needs a newer troupe")

// Encode returns the delta's stored form, which the caller must not change. For a decoded delta, these are
// the bytes that it came from. For any other delta, the first call writes to it, and so must not run
// concurrently with another use.
func (d *Delta) Encode() []byte {
	if d.encoded == nil {
		d.encoded = sealEnvelope(deltaKind, d.Level, d)
		d.hash = [16]byte(d.encoded[2:envelopeBytes])
	}
	return d.encoded
}

// DecodeDelta reads what [Delta.Encode] gave. It keeps no reference to data.
func DecodeDelta(data []byte) (*Delta, error) {
	d := new(Delta)
	if err := openEnvelope(deltaKind, data, d); err != nil {
		return nil, fmt.Errorf("metadata delta: %w", err)
	}
	d.encoded, d.hash = bytes.Clone(data), [16]byte(data[2:envelopeBytes])
	return d, nil
}

// snapshot is an image's stored form. Configs is a list, because msgpack would
// write a map with integer keys in any order.
type snapshot struct {
	Image   Image          `msgpack:"image,noinline"`
	Configs []ConfigChange `msgpack:"configs"`
}

// Encode returns a snapshot of the image. The same image always gives the same bytes.
func (im *Image) Encode() []byte {
	s := snapshot{Image: *im}
	s.Image.Configs = nil
	for _, node := range slices.Sorted(maps.Keys(im.Configs)) {
		s.Configs = append(s.Configs, ConfigChange{node, im.Configs[node]})
	}
	return sealEnvelope(imageKind, im.Level, &s)
}

// DecodeImage reads what [Image.Encode] gave. It keeps no reference to data.
func DecodeImage(data []byte) (*Image, error) {
	var s snapshot
	if err := openEnvelope(imageKind, data, &s); err != nil {
		return nil, fmt.Errorf("metadata snapshot: %w", err)
	}
	if slices.Contains(s.Image.Brokers, nil) {
		return nil, errors.New("metadata snapshot: a broker is empty")
	}
	for _, c := range s.Configs {
		s.Image.Configs = s.Image.ConfigsWith(c.Node, c.Values)
	}
	return NewImage(s.Image), nil
}

func sealEnvelope(kind byte, level FeatureLevel, body any) []byte {
	header := [envelopeBytes]byte{kind, byte(level.OrFirst())}
	buffer := bytes.NewBuffer(header[:])
	encoder := msgpack.NewEncoder(buffer)
	encoder.SetSortMapKeys(true)
	encoder.UseCompactInts(true)
	if err := encoder.Encode(body); err != nil {
		// Writing to memory cannot fail, so a field has a type that msgpack lacks.
		panic(fmt.Errorf("encode metadata: %w", err))
	}
	data := buffer.Bytes()
	copy(data[2:], envelopeChecksum(data))
	return data
}

func openEnvelope(kind byte, data []byte, body any) error {
	switch {
	case len(data) < envelopeBytes || data[0] != kind:
		return errors.New("the header is missing")
	case !bytes.Equal(data[2:envelopeBytes], envelopeChecksum(data)):
		return errors.New("the checksum does not match")
	case FeatureLevel(data[1]) > SupportedLevel:
		return fmt.Errorf("format %d %w", data[1], ErrNewerFormat)
	}
	return unpack.Own(data[envelopeBytes:], body)
}

func envelopeChecksum(data []byte) []byte {
	h := sha256.New()
	h.Write(data[:2])
	h.Write(data[envelopeBytes:])
	return h.Sum(nil)[:16]
}

// FeatureLevel says which formats a cluster's brokers may write. The controller
// raises it once every registered broker supports the next, and it never falls.
//
// The metadata is stored in the format that has the level's number, and a broker
// refuses a format that it does not know. So no broker ever rewrites metadata with
// fields that it would drop.
type FeatureLevel uint8

// The levels. To add a field to the metadata, add a level, and leave the field empty below it.
const (
	// FirstLevel is assumed for metadata and brokers that state no level.
	FirstLevel FeatureLevel = 1
	// LossLevel adds [Partition.Lost] and [Broker.Stored].
	LossLevel FeatureLevel = 2

	// SupportedLevel is the highest level that this release reads and writes.
	SupportedLevel = LossLevel
)

// OrFirst returns the level, or [FirstLevel] if it is zero.
func (l FeatureLevel) OrFirst() FeatureLevel { return max(l, FirstLevel) }
