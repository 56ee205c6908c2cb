package batch

import (
	"errors"
	"runtime"
)

// A few bytes can ask for hundreds of megabytes, and each connection validates its own
// batches. So a client's batch is decompressed in a lane that has few places. It starts
// in the quick lane. If it outgrows that, it gives up its place and its memory, and
// starts again in the slow one, where bombs hold up nothing but other large batches.
type lane struct {
	places chan struct{}
	// maxOutput and maxBuffer bound what comes out, and what is in memory at once.
	maxOutput, maxBuffer int
}

// A holder only computes, so more places than processors would gain little.
var (
	quickLane = &lane{make(chan struct{}, 2*runtime.GOMAXPROCS(0)), 16 << 20, keptBuffer}
	slowLane  = &lane{make(chan struct{}, max(runtime.GOMAXPROCS(0)/4, 1)), maxInflatedBatch, maxInflatedRecord}
	// anyLane is for stored batches, whose readers are few.
	anyLane = &lane{nil, maxInflatedBatch, maxInflatedRecord}
)

var errOutgrown = errors.New("the batch is too large for its lane")

// tooLarge is the error for a batch that passes one of the lane's bounds.
func (l *lane) tooLarge() error {
	if l == quickLane {
		return errOutgrown
	}
	return errInflatedSize
}

// run has pending, which may be nil, run first if there is no place at once, or if the
// work itself will take long.
func (l *lane) run(pending Runner, work func(*lane) error) error {
	if l == slowLane || !l.tryEnter() {
		if pending != nil {
			pending.Run()
		}
		l.places <- struct{}{}
	}
	defer func() { <-l.places }()
	return work(l)
}

func (l *lane) tryEnter() bool {
	select {
	case l.places <- struct{}{}:
		return true
	default:
		return false
	}
}

// rationed runs work, which may wait for other calls to return.
func rationed(pending Runner, work func(*lane) error) error {
	err := quickLane.run(pending, work)
	if errors.Is(err, errOutgrown) {
		err = slowLane.run(pending, work)
	}
	return err
}
