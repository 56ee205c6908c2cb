package produce

import (
	"math/bits"
	"sync"
	"time"
	"unsafe"

	"github.com/troupe-mq/troupe/messages/batch"
)

// pending is a batch from its first record to its report.
type pending struct {
	draft   batch.Builder
	entries []Entry
	serial  uint64
	// charge is what the batch counts against BufferBytes.
	charge int
	// due is when it stops lingering, and deadline when it fails.
	due, deadline time.Time

	// full means that it takes no more records, and encoded that its draft is closed.
	full, encoded bool
	// numbered means that producer is set, and the broker may know the batch by it.
	numbered bool
	producer batch.Producer
	attempts int
	// While inFlight, the draft belongs to the sender. Once answered, outcome is set.
	inFlight, answered bool
	outcome            Outcome
}

const entrySize = int(unsafe.Sizeof(Entry{}))

var pendings = sync.Pool{New: func() any { return new(pending) }}

func (b *pending) recycle() {
	clear(b.entries)
	*b = pending{entries: b.entries[:0]}
	pendings.Put(b)
}

// Buffers come in powers of two, so that a quiet partition holds little memory.
const minBufferBits = 9

var buffers [bits.UintSize]sync.Pool

func bufferBits(size int) int { return max(bits.Len(uint(size-1)), minBufferBits) }

func bufferSize(size int) int { return 1 << bufferBits(size) }

func getBuffer(size int) []byte {
	if pooled, ok := buffers[bufferBits(size)].Get().(*[]byte); ok {
		return *pooled
	}
	return make([]byte, 0, bufferSize(size))
}

func putBuffer(buffer []byte) {
	if buffer != nil {
		buffers[bufferBits(cap(buffer))].Put(new(buffer[:0]))
	}
}

// grow moves the draft to a buffer of at least size bytes, and charges for the difference.
func (e *Engine) grow(b *pending, size int) {
	old := b.draft.Move(getBuffer(size))
	more := bufferSize(size) - cap(old)
	b.charge, e.used = b.charge+more, e.used+more
	putBuffer(old)
}
