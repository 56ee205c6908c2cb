package producer

import (
	"cmp"
	"encoding/binary"
	"slices"
	"sort"

	"github.com/troupe-mq/troupe/messages"
)

// AbortSize is the size of an entry of Kafka's .txnindex file:
//
//	version 0: 2 | producer ID: 8 | first offset: 8 | marker's offset: 8 | last stable offset: 8
const AbortSize = 34

// Abort is an aborted transaction, from the offset of its first batch to that of its marker.
type Abort struct {
	ProducerID    int64
	First, Marker int64
	// lastStable is an offset before which no transaction with a later marker starts.
	lastStable int64
}

// Encode appends the transaction as an entry of a .txnindex file.
func (a Abort) Encode(dst []byte) []byte {
	dst = append(dst, 0, 0)
	for _, n := range [...]int64{a.ProducerID, a.First, a.Marker, a.lastStable} {
		dst = binary.BigEndian.AppendUint64(dst, uint64(n))
	}
	return dst
}

// Aborts lists aborted transactions in the order of their markers.
type Aborts []Abort

// Decode appends the entries of a .txnindex file, whose length must be a multiple of [AbortSize].
func (list Aborts) Decode(data []byte) Aborts {
	for entry := range slices.Chunk(data, AbortSize) {
		number := func(i int) int64 { return int64(binary.BigEndian.Uint64(entry[2+8*i:])) }
		list = append(list, Abort{number(0), number(1), number(2), number(3)})
	}
	return list
}

// From returns the transactions whose marker is at or after an offset.
func (list Aborts) From(offset int64) Aborts {
	return list[sort.Search(len(list), func(i int) bool { return list[i].Marker >= offset }):]
}

// Overlapping returns the transactions that overlap the offsets [from, to), sorted by first offset.
func (list Aborts) Overlapping(from, to int64) (found []messages.AbortedTransaction) {
	if from >= to {
		return nil
	}
	for _, a := range list.From(from) {
		if a.First < to {
			found = append(found, messages.AbortedTransaction{ProducerID: a.ProducerID, FirstOffset: a.First})
		}
		if a.lastStable >= to {
			break
		}
	}
	slices.SortFunc(found, func(a, b messages.AbortedTransaction) int { return cmp.Compare(a.FirstOffset, b.FirstOffset) })
	return found
}
