package transport

import "github.com/troupe-mq/troupe/messages/wire"

const (
	// smallChunk needs no credit, so heartbeats get through whatever producers do.
	smallChunk = 16 << 10
	// readAhead is the most that one read takes of frames of unknown or small size.
	readAhead = 256 << 10
	// A frame of largeFrame bytes is read only to lookAhead past its end. The next one
	// then starts in a buffer of its own, and is never moved once it has grown.
	largeFrame = 64 << 10
	lookAhead  = 1 << 10
	// maxSizeHint is the largest chunk that a connection gets because it has needed one before.
	maxSizeHint = 2 << 20
	// A frame that claims more than hugeFrame grows outside the heap.
	hugeFrame = 8 << 20
)

// frameReader cuts a socket's bytes into frames, which share a pooled chunk and are not
// copied out of it. It holds a chunk only while it holds bytes. A chunk's size follows
// what the connection has actually sent, never what a frame claims.
type frameReader struct {
	credit *creditPool
	holder holder
	// creditLimit and frameLimit follow the broker's settings.
	creditLimit int64
	frameLimit  int

	chunk      *wire.Buffer
	start, end int // the bytes of chunk that are read and not yet taken
	// need is the length of the first frame with its size, once that is known.
	need int
	// sizeHint is a chunk size that suits the connection's recent traffic.
	sizeHint int
	exempt   bool
	// queued is set once the first frame has waited for credit, or has been exempt from the limit.
	queued bool
	// received counts the bytes read.
	received int64
}

func (in *frameReader) held() int { return in.end - in.start }

// charged reports whether the reader holds credit.
func (in *frameReader) charged() bool { return in.chunk != nil && len(in.chunk.B) > smallChunk }

// space gives the place for the next read, or nil if that has to wait for credit.
// Every whole frame must have been taken.
func (in *frameReader) space() []byte {
	if !in.hasRoom() && !in.makeRoom() {
		return nil
	}
	limit := in.end + readAhead
	if in.exempt {
		limit = in.start + in.need
	} else if in.need >= largeFrame {
		limit = in.start + in.need + lookAhead
	}
	return in.chunk.B[in.end:min(limit, len(in.chunk.B))]
}

func (in *frameReader) hasRoom() bool {
	if in.chunk == nil || in.end == len(in.chunk.B) {
		return false
	}
	size := len(in.chunk.B)
	// Moving a few bytes is cheaper than a read that is cut short by the chunk's end.
	return in.start == 0 || in.start+in.need <= size && (in.held() >= largeFrame/2 || in.end <= size/2)
}

// makeRoom moves the bytes held to the front of a chunk with room for more.
func (in *frameReader) makeRoom() bool {
	needed := wire.BufferCapacity(max(smallChunk, min(in.need, 4*in.held())))
	size := wire.BufferCapacity(max(needed, in.sizeHint))
	if in.chunk != nil && !in.chunk.Shared() && len(in.chunk.B) >= size {
		in.start, in.end = 0, copy(in.chunk.B, in.chunk.B[in.start:in.end])
		return true
	}
	var account wire.Account
	switch {
	case size > smallChunk && !in.exempt && in.credit.takeIfPlenty(size, in.creditLimit):
		account = in.credit
	case needed == smallChunk:
		size = needed
	default:
		// Large frames may use only a part of the pool, so that ordinary producers never wait for them.
		limit := in.creditLimit
		if in.need > hugeFrame {
			limit /= 4
		} else if in.need > maxSizeHint {
			limit /= 2
		}
		account = in.credit.take(&in.holder, needed, limit)
		in.queued = in.queued || account != in.credit
		if account == nil {
			return false
		}
		size, in.exempt = needed, account != in.credit
		if in.exempt && in.need > hugeFrame {
			size = in.need // Growing in steps would hold two copies at the last step.
		}
	}
	in.moveTo(size, account)
	return true
}

func (in *frameReader) moveTo(size int, account wire.Account) {
	newBuffer := wire.NewBuffer
	if in.need > hugeFrame && size > readAhead {
		newBuffer = wire.NewMappedBuffer
	}
	chunk, held := newBuffer(size), in.held()
	chunk.Charge(account)
	if in.chunk != nil {
		copy(chunk.B, in.chunk.B[in.start:in.end])
		in.chunk.Release()
	}
	in.chunk, in.start, in.end = chunk, 0, held
}

// filled records a read of n bytes into a space of that many.
func (in *frameReader) filled(n, space int) {
	in.received += int64(n)
	in.end += n
	if n == space {
		in.sizeHint = max(in.sizeHint, min(4*len(in.chunk.B), readAhead))
	}
}

// peek gives the first frame without its size, or nil if it is not whole yet.
func (in *frameReader) peek(handler Handler) ([]byte, error) {
	if in.held() < wire.SizeLength {
		return nil, nil
	}
	bytes := in.chunk.B[in.start:in.end]
	size, err := wire.FrameSize(bytes, in.frameLimit)
	if err != nil {
		return nil, err
	}
	in.need = wire.SizeLength + size
	if err := handler.CheckSize(size, bytes[wire.SizeLength:]); err != nil || len(bytes) < in.need {
		return nil, err
	}
	return bytes[wire.SizeLength:in.need:in.need], nil
}

// take moves past the frame that peek gave.
func (in *frameReader) take() {
	in.sizeHint = max(in.sizeHint, min(in.need, maxSizeHint))
	in.start, in.need = in.start+in.need, 0
	if in.queued {
		in.queued, in.exempt = false, false
		in.credit.leave(&in.holder)
	}
}

// trim gives up a chunk that holds nothing. It goes back to the pool while it is still
// in the processor's cache, for whichever connection reads next.
func (in *frameReader) trim() {
	if in.chunk != nil && in.held() == 0 {
		in.chunk.Release()
		in.chunk, in.start, in.end = nil, 0, 0
	}
}

// shrink gives up the large chunk and the size hint of a connection that has gone quiet.
func (in *frameReader) shrink() {
	in.sizeHint = 0
	in.trim()
	if in.charged() && !in.exempt && in.held() < smallChunk {
		in.moveTo(smallChunk, nil)
	}
}

func (in *frameReader) close() {
	in.start = in.end
	in.trim()
	in.credit.removeHolder(&in.holder)
}
