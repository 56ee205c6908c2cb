package storage

import (
	"encoding/binary"
	"hash/crc32"
	"slices"

	"github.com/troupe-mq/troupe/storage/vfs"
)

// The entries of Kafka's three indexes. A relative offset counts from the
// segment's base, and names a batch by its last offset.
//
//	.index      relative offset: 4 | position of the batch: 4
//	.timeindex  greatest timestamp so far: 8 | relative offset of its batch: 4
//	.txnindex   version 0: 2 | producer ID: 8 | first offset: 8 | marker's offset: 8 | last stable offset: 8
const (
	offsetEntrySize = 8
	timeEntrySize   = 12
	abortEntrySize  = 34
)

// A segment's indexes, by their place in its arrays.
const (
	offsetIndex = iota
	timeIndex
	abortIndex
	indexCount
)

var indexSuffixes = [indexCount]string{offsetsSuffix, timesSuffix, abortsSuffix}

// spillBytes is how much of an index gathers in memory before it is written.
const spillBytes = 4096

var (
	be         = binary.BigEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

// indexSum stands in the checkpoint for an index, whose format has no checksum.
type indexSum struct {
	Size int64
	CRC  uint32
}

// index is a file of fixed-size entries, of which the newest are still in memory.
// The file is never longer than its entries, so Kafka's tools can read it at any time.
type index struct {
	file handle
	// pending follows the first written bytes. Its bytes never change, so a job may share them.
	pending []byte
	// Of the written bytes, the first synced are durable.
	written, synced int64
}

func (x *index) size() int64 { return x.written + int64(len(x.pending)) }

func (x *index) spill() error {
	if len(x.pending) == 0 {
		return nil
	}
	file, err := x.file.acquire(vfs.Create)
	if err != nil {
		return err
	}
	defer x.file.release()
	if _, err := file.WriteAt(x.pending, x.written); err != nil {
		return err
	}
	x.written, x.pending = x.size(), make([]byte, 0, min(cap(x.pending), 2*spillBytes))
	return nil
}

// markSynced records that a job has written and synced the first size bytes.
func (x *index) markSynced(size int64) {
	x.synced = size
	if size > x.written {
		x.written, x.pending = size, slices.Clone(x.pending[size-x.written:])
	}
	if len(x.pending) == 0 {
		x.pending = nil
	}
}

// indexReader reads entries, and opens the file only if it must.
type indexReader struct {
	*index
	width int64
	// space holds what was last read from the file.
	space []byte
	open  vfs.File
}

func (r *indexReader) count() int64 { return r.size() / r.width }

func (r *indexReader) entry(i int64) ([]byte, error) { return r.bytes(i*r.width, r.width) }

// bytes gives a part of the index that fits in space. It is valid until the next read.
func (r *indexReader) bytes(at, size int64) (data []byte, err error) {
	if at >= r.written {
		return r.pending[at-r.written:][:size], nil
	}
	if r.open == nil {
		if r.open, err = r.file.acquire(vfs.ReadWrite); err != nil {
			return nil, err
		}
	}
	data = r.space[:min(size, r.written-at)]
	if n, err := r.open.ReadAt(data, at); n < len(data) {
		return nil, err
	}
	return append(data, r.pending[:size-int64(len(data))]...), nil
}

// search counts the leading entries for which before holds.
func (r *indexReader) search(before func(entry []byte) bool) (int64, error) {
	low, high := int64(0), r.count()
	// Most searches are for recent data, so try the part in memory first.
	probe := r.written / r.width
	if probe >= high {
		probe = high - 1
	}
	for ; low < high; probe = (low + high) / 2 {
		entry, err := r.entry(probe)
		if err != nil {
			return 0, err
		}
		if before(entry) {
			low = probe + 1
		} else {
			high = probe
		}
	}
	return low, nil
}

func (r *indexReader) close() {
	if r.open != nil {
		r.file.release()
	}
}
