package produce

import (
	"math/bits"
	"sync"
	"time"
	"unsafe"

	"github.com/troupe-mq/troupe/messages/batch"
)

// producerBatch is a batch from its first record until its outcome is reported.
type producerBatch struct {
	builder batch.Builder
	entries []Entry
	serial  uint64
	// charge is what the batch counts against BufferBytes.
	charge int
	// due is when it stops lingering, and deadline when it fails.
	due, deadline time.Time

	phase batchPhase
	// encoded means that the records have been compressed, which is done once, before the first attempt.
	encoded bool
	// numbered means that producer holds a sequence number, which a broker may have seen.
	numbered bool
	producer batch.Producer
	attempts int
	outcome  Outcome
}

type batchPhase uint8

const (
	batchOpen     batchPhase = iota // It takes more records.
	batchReady                      // It waits to be sent, or to be sent again.
	batchInFlight                   // Its bytes belong to the sender.
	batchAnswered                   // Its outcome is set, and is acted on when the batch is first in its queue.
)

// accepted reports whether a broker has written the batch.
func (b *producerBatch) accepted() bool { return b.phase == batchAnswered && b.outcome.Err == nil }

const entrySize = int(unsafe.Sizeof(Entry{}))

var batchPool = sync.Pool{New: func() any { return new(producerBatch) }}

func (b *producerBatch) recycle() {
	clear(b.entries)
	*b = producerBatch{entries: b.entries[:0]}
	batchPool.Put(b)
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

// grow moves the batch to a buffer of at least size bytes, and charges the difference against BufferBytes.
func (e *Engine) grow(b *producerBatch, size int) {
	old := b.builder.Move(getBuffer(size))
	more := bufferSize(size) - cap(old)
	b.charge, e.used = b.charge+more, e.used+more
	putBuffer(old)
}
