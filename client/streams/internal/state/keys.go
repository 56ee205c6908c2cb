// Package state keeps the stores of a stream application.
//
// A [Store] has two layers. Its [KV], in memory or on disk, holds only committed state, together with the
// changelog offset that it has reached. Above it, a cache holds the changes since the last commit. A commit
// writes those to the changelog and, once the brokers have accepted them, applies them to the KV atomically.
// So an abort only drops the cache, and no crash leaves a KV ahead of its changelog.
//
// A changelog record is one entry of a store. Numbers are big-endian, times are Unix
// milliseconds, and the batch's CRC is the checksum.
//
//	key, for kind 0x00   kind
//	key, for kind 0x01   kind | the user's key
//	key, from kind 0x10  kind | length (uvarint) | the user's key | time (8) | seq (8)
//
//	value, for kind 0x00 version (1) | three marks (8 each)
//	value, otherwise     version (1) | timestamp (8) | 0 for null, else 1 | the user's value
//
// The version is 1, and a null value deletes the entry. seq orders the entries of one key and time. A KV has
// the same entries without the version, and two kinds that are never logged:
//
//	0xfe                                       topic ID (16) | offset (8) | time (8)
//	0xff | kind | time | seq | length | key    empty: orders the timed entries by time
package state

import (
	"encoding/binary"
	"math"
)

// Kind is the first byte of an entry's key.
type Kind byte

// The kinds of entry, beside 0x00 for a store's [Marks]. The numbers are stored.
const (
	// Plain is a table's row, or a processor's state.
	Plain Kind = 0x01
	// Window is a window or a session, with its end as the time and its start as seq.
	Window Kind = 0x10
	// Unreported marks a Window whose final result is yet to be sent.
	Unreported Kind = 0x11
	// Left and Right are the records of a join, with a serial number as seq.
	Left  Kind = 0x12
	Right Kind = 0x13
	// Unmatched is a Left that has met no Right.
	Unmatched Kind = 0x14
	// EventTimer and WallTimer are a processor's timers, with a seq of 0.
	EventTimer Kind = 0x15
	WallTimer  Kind = 0x16

	firstTimed = Window
	timedKinds = WallTimer - firstTimed + 1
)

const (
	version       = 1
	marksKey      = "\x00"
	checkpointKey = "\xfe"
	indexPrefix   = "\xff"
	// timeAndSeq is the length of a timed key's tail, and cellHeader of a cell's head.
	timeAndSeq = 16
	cellHeader = 9
)

// PlainKey appends the key of a [Plain] entry.
func PlainKey(buf, key []byte) []byte { return append(append(buf, byte(Plain)), key...) }

// TimedKey appends the key of an entry of a timed kind. Neither number may be negative.
func TimedKey(buf []byte, kind Kind, key []byte, time, seq int64) []byte {
	buf = append(binary.AppendUvarint(append(buf, byte(kind)), uint64(len(key))), key...)
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(buf, uint64(time)), uint64(seq))
}

// TimeRange returns the bounds of a scan of one key's entries from one time to another, both included.
func TimeRange(kind Kind, key []byte, from, to int64) (lower, upper string) {
	var buf [96]byte
	lower = string(TimedKey(buf[:0], kind, key, max(from, 0), 0))
	if to < max(from, 0) {
		return lower, lower
	}
	return lower, string(TimedKey(buf[:0], kind, key, to, math.MaxInt64))
}

// UserKey returns a copy of the user's key in an entry's.
func UserKey(entry string) []byte {
	if Kind(entry[0]) == Plain {
		return []byte(entry[1:])
	}
	rest := []byte(entry[1 : len(entry)-timeAndSeq])
	_, n := binary.Uvarint(rest)
	return rest[n:]
}

// Times returns the time and seq in the key of a timed entry.
func Times(entry string) (time, seq int64) {
	tail := entry[len(entry)-timeAndSeq:]
	return number(tail), number(tail[8:])
}

func number(s string) int64 { return int64(binary.BigEndian.Uint64([]byte(s[:8]))) }

func timed(entry string) bool {
	return Kind(entry[0]) >= firstTimed && Kind(entry[0]) < firstTimed+timedKinds
}

func indexOf(entry string) string {
	split := len(entry) - timeAndSeq
	return indexPrefix + entry[:1] + entry[split:] + entry[1:split]
}

func indexed(index string) string { return index[1:2] + index[2+timeAndSeq:] + index[2:2+timeAndSeq] }

// Cell appends the value of an entry. A nil value is null.
func Cell(buf []byte, timestamp int64, value []byte) []byte {
	buf = binary.BigEndian.AppendUint64(buf, uint64(timestamp))
	if value == nil {
		return append(buf, 0)
	}
	return append(append(buf, 1), value...)
}

// SplitCell undoes [Cell]. The value is part of cell.
func SplitCell(cell []byte) (timestamp int64, value []byte) {
	if cell[cellHeader-1] != 0 {
		value = cell[cellHeader:]
	}
	return int64(binary.BigEndian.Uint64(cell)), value
}

// wellFormed reports whether the functions above can take an entry apart. A nil value is a deletion.
func wellFormed(key string, value []byte) bool {
	switch {
	case key == "":
		return false
	case key == marksKey:
		return value == nil || len(value) == 8*len(Marks{})
	case value != nil && len(value) < cellHeader:
		return false
	case !timed(key):
		return Kind(key[0]) == Plain
	}
	length, n := binary.Uvarint([]byte(key[1:min(len(key), 1+binary.MaxVarintLen32)]))
	if n <= 0 || uint64(len(key)) != uint64(1+n+timeAndSeq)+length {
		return false
	}
	time, seq := Times(key)
	return time >= 0 && seq >= 0
}
