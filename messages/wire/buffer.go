package wire

import (
	"math/bits"
	"sync"
	"sync/atomic"
)

// Buffers of 4 KiB to 8 MiB are pooled, by powers of two. Larger ones are too
// rare to be worth keeping.
const (
	smallestClass = 12
	largestClass  = 23
)

var pools [largestClass + 1]sync.Pool

// Buffer is pooled memory with a count of references. Several batches of one read
// share a Buffer, which goes back to the pool when the last has been written.
type Buffer struct {
	// B is the bytes. It may be resliced, but must keep its first byte.
	B []byte

	references atomic.Int32
	account    Account
	mapped     bool
}

// Account is told when a buffer that was charged to it is free again.
type Account interface {
	Refund(bytes int)
}

// BufferCapacity gives the memory that a buffer of n bytes takes.
func BufferCapacity(n int) int {
	if n > 1<<largestClass {
		return n
	}
	return 1 << sizeClass(n)
}

func sizeClass(n int) int { return max(smallestClass, bits.Len(uint(max(n, 1)-1))) }

// NewBuffer gives n bytes of any content, with one reference.
func NewBuffer(n int) *Buffer {
	var b *Buffer
	if class := sizeClass(n); class <= largestClass {
		b, _ = pools[class].Get().(*Buffer)
	}
	if b == nil {
		b = &Buffer{B: make([]byte, BufferCapacity(n))}
	}
	b.B = b.B[:n]
	b.references.Store(1)
	return b
}

// NewMappedBuffer is [NewBuffer] outside Go's heap, where the system allows. Its pages cost
// nothing until they are written and are given back at the last Release, whereas the
// collector would let as much garbage gather as is in use. It is slower to fill, and its
// bytes must not be touched after the last Release.
func NewMappedBuffer(n int) *Buffer {
	memory := mapMemory(BufferCapacity(n))
	if memory == nil {
		return NewBuffer(n)
	}
	b := &Buffer{B: memory[:n], mapped: true}
	b.references.Store(1)
	return b
}

// Charge has the buffer's capacity refunded to account at the last Release.
func (b *Buffer) Charge(account Account) { b.account = account }

// Retain adds a reference. The caller must hold one already.
func (b *Buffer) Retain() { b.references.Add(1) }

// Shared reports whether anyone but the caller holds a reference.
func (b *Buffer) Shared() bool { return b.references.Load() > 1 }

// Release drops a reference.
func (b *Buffer) Release() {
	switch left := b.references.Add(-1); {
	case left > 0:
		return
	case left < 0:
		panic("wire: a buffer was released more often than it was retained")
	}
	account, size := b.account, cap(b.B)
	b.account = nil
	if b.mapped {
		unmapMemory(b.B[:size])
		b.B = nil
	} else if class := sizeClass(size); class <= largestClass {
		pools[class].Put(b)
	}
	if account != nil {
		account.Refund(size)
	}
}
