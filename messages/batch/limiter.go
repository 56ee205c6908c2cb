package batch

import (
	"errors"
	"runtime"
)

// DecompressLimiter bounds how many clients' batches a broker decompresses at once, since a few
// bytes can expand to hundreds of megabytes and each connection validates its own batches.
//
// A batch is first tried as a small one. If it outgrows that size class, it gives up its slot and
// its memory, and starts again as a large one. So a decompression bomb holds up only other large batches.
type DecompressLimiter struct {
	// These are semaphores.
	small, large chan struct{}
}

// NewDecompressLimiter sizes a limiter by the number of processors, since a holder of a slot only computes.
func NewDecompressLimiter() *DecompressLimiter {
	processors := runtime.GOMAXPROCS(0)
	return &DecompressLimiter{small: make(chan struct{}, 2*processors), large: make(chan struct{}, max(processors/4, 1))}
}

// sizeClass bounds the whole output of a decompression, and the part of it that is in memory at once.
type sizeClass struct {
	maxOutput, maxBuffer int
	// tooLarge is the error for a batch that exceeds either bound.
	tooLarge error
}

var (
	errNotSmall = errors.New("the batch is too large for its size class")

	smallBatch = &sizeClass{16 << 20, keptBuffer, errNotSmall}
	largeBatch = &sizeClass{maxDecompressedBatch, maxDecompressedRecord, errDecompressedSize}
	// storedBatch is for batches that a broker has accepted. Their readers are few, and need no slot.
	storedBatch = &sizeClass{maxDecompressedBatch, maxDecompressedRecord, errDecompressedSize}
)

// run does work in the first size class that fits. Before it waits for a slot, or starts on a large
// batch, it runs pending, which may be nil. A nil limiter never waits.
func (l *DecompressLimiter) run(pending Runner, work func(*sizeClass) error) error {
	if l == nil {
		l = NewDecompressLimiter()
	}
	select {
	case l.small <- struct{}{}:
	default:
		acquire(l.small, pending)
	}
	if err := workAndRelease(l.small, smallBatch, work); !errors.Is(err, errNotSmall) {
		return err
	}
	acquire(l.large, pending)
	return workAndRelease(l.large, largeBatch, work)
}

func acquire(slots chan struct{}, pending Runner) {
	if pending != nil {
		pending.Run()
	}
	slots <- struct{}{}
}

func workAndRelease(slots chan struct{}, class *sizeClass, work func(*sizeClass) error) error {
	defer func() { <-slots }()
	return work(class)
}
