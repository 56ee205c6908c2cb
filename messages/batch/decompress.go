package batch

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"runtime"
	"sync"

	"github.com/golang/snappy"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

// The limits on decompression. A batch beyond one is refused as too large.
const (
	// maxDecompressedRecord bounds memory: a decoder holds one record at a time.
	maxDecompressedRecord = 64 << 20
	// maxDecompressedBatch bounds the time that one batch can take.
	maxDecompressedBatch = 512 << 20
	// maxZstdWindow is what zstd's highest level uses.
	maxZstdWindow = 128 << 20
	// clientWindowLog is the log2 of the largest zstd window that a client's batch may really use.
	// Levels up to 19 stay within it, and so does any batch that expands to less than that size.
	clientWindowLog = 24
)

const (
	firstBuffer = 128 << 10
	// keptBuffer is the largest buffer that returns to the pool.
	keptBuffer = 4 << 20
	// snappyRatio exceeds what Snappy can reach: a 3-byte copy yields at most 64 bytes.
	snappyRatio = 22
)

var (
	errDecompressedSize = fmt.Errorf("it decompresses to more than %d MiB, or to a record of more than %d MiB, the ceilings of max.decompressed.batch.bytes and max.decompressed.message.bytes",
		maxDecompressedBatch>>20, maxDecompressedRecord>>20)
	errBatchSize = errors.New("it decompresses to more than max.decompressed.batch.bytes")
	errCodec     = errors.New("the compression codec is unknown")
)

// xerialHeader opens Snappy as Java writes it: a magic string and two versions,
// then blocks that each follow their 4-byte length.
var xerialHeader = []byte("\x82SNAPPY\x00\x00\x00\x00\x01\x00\x00\x00\x01")

const xerialMagicSize = 8

var decompressors = sync.Pool{New: func() any { return &decompressor{buffer: make([]byte, firstBuffer)} }}

// decompressor decompresses one batch at a time into a sliding buffer, which grows
// with the bytes that really come out, and never to a length that the data merely claims.
type decompressor struct {
	buffer []byte
	// stream is nil once all the output has been in the buffer.
	stream   io.Reader
	produced int
	class    *sizeClass
	// maxOutput is a further bound from the broker's settings, or 0.
	maxOutput int

	input  bytes.Reader
	gzip   gzip.Reader
	snappy snappyReader
	lz4    *lz4.Reader
	zstd   *zstd.Decoder
}

// open starts on a batch's records. It may give the first of the output at once.
func (f *decompressor) open(codec Codec, data []byte) ([]byte, error) {
	f.input.Reset(data)
	f.stream, f.produced = nil, 0
	switch codec {
	case Gzip:
		f.stream = &f.gzip
		return nil, f.gzip.Reset(&f.input)
	case Snappy:
		f.snappy.reset(data, f.class)
		f.stream = &f.snappy
		return nil, nil
	case LZ4:
		if f.lz4 == nil {
			f.lz4 = lz4.NewReader(nil)
		}
		f.lz4.Reset(&f.input)
		f.stream = f.lz4
		return nil, nil
	case Zstd:
		return f.openZstd(data)
	default:
		return nil, errCodec
	}
}

// openZstd decodes in one piece if it can, because a streaming decoder sets
// aside the whole window that the frame claims.
func (f *decompressor) openZstd(data []byte) (out []byte, err error) {
	if f.zstd == nil {
		f.zstd, err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecodeAllCapLimit(true),
			zstd.WithDecoderMaxWindow(maxZstdWindow), zstd.WithDecoderMaxMemory(maxDecompressedBatch))
		if err != nil {
			return nil, err
		}
	}
	for {
		// The library has no single error for a full buffer, so we retry with a larger one after any error.
		if out, err = f.zstd.DecodeAll(data, f.buffer[:0]); err == nil {
			return out, f.count(len(out))
		}
		if len(f.buffer) >= keptBuffer {
			break
		}
		f.buffer = make([]byte, 2*len(f.buffer))
	}
	if !errors.Is(err, zstd.ErrDecoderSizeExceeded) && len(out) < keptBuffer/2 {
		return nil, err
	}
	if f.class == smallBatch {
		return nil, errNotSmall
	}
	input, window := io.Reader(&f.input), uint64(maxZstdWindow)
	if f.class == largeBatch {
		input, window = capWindow(data), 1<<clientWindowLog
	}
	// This decoder is not kept, and without concurrency it needs no closing.
	f.stream, err = zstd.NewReader(input, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(window))
	return nil, err
}

// capWindow returns zstd data whose first frame claims no more than the window that a client may use.
// A streaming encoder claims the whole window of its level, however little it then writes.
func capWindow(data []byte) io.Reader {
	const (
		windowAt      = 5
		largestWindow = (clientWindowLog - 10) << 3
	)
	var header zstd.Header
	if header.Decode(data) != nil || header.Skippable || header.SingleSegment || header.WindowSize > maxZstdWindow {
		return bytes.NewReader(data)
	}
	return io.MultiReader(bytes.NewReader(data[:windowAt]), bytes.NewReader([]byte{min(data[windowAt], largestWindow)}), bytes.NewReader(data[windowAt+1:]))
}

// count accounts for n more bytes of output.
func (f *decompressor) count(n int) error {
	f.produced += n
	switch {
	case f.maxOutput > 0 && f.produced > f.maxOutput:
		return errBatchSize
	case f.produced > f.class.maxOutput:
		return f.class.tooLarge
	}
	return nil
}

// fill returns the unconsumed window followed by more output, if there is any.
func (f *decompressor) fill(window []byte) ([]byte, error) {
	if f.stream == nil {
		return window, nil
	}
	if len(window) == len(f.buffer) {
		if len(window) >= f.class.maxBuffer {
			return nil, f.class.tooLarge
		}
		f.buffer = make([]byte, 2*len(window))
	}
	end := copy(f.buffer, window)
	for end < len(f.buffer) {
		n, err := f.stream.Read(f.buffer[end:])
		end += n
		if err := f.count(n); err != nil {
			return nil, err
		}
		if err == io.EOF { // A wrapped EOF is a stream cut short.
			f.stream = nil
			break
		}
		if err != nil {
			return nil, err
		}
	}
	return f.buffer[:end], nil
}

func (f *decompressor) release() {
	if len(f.buffer) > keptBuffer || cap(f.snappy.block) > keptBuffer {
		return
	}
	f.stream = nil
	f.input.Reset(nil)
	f.snappy.reset(nil, nil)
	decompressors.Put(f)
}

// snappyReader reads one raw block, or xerial's framing of many.
type snappyReader struct {
	class  *sizeClass
	input  []byte
	framed bool
	block  []byte
	unread []byte
}

func (r *snappyReader) reset(data []byte, class *sizeClass) {
	r.input, r.unread, r.class = data, nil, class
	r.framed = len(data) >= len(xerialHeader) && bytes.HasPrefix(data, xerialHeader[:xerialMagicSize])
	if r.framed {
		r.input = data[len(xerialHeader):]
	}
}

func (r *snappyReader) Read(p []byte) (int, error) {
	if len(r.unread) == 0 {
		if len(r.input) == 0 {
			return 0, io.EOF
		}
		block, size, err := r.nextBlock()
		if err != nil {
			return 0, err
		}
		if size <= len(p) {
			_, err := snappy.Decode(p, block)
			return size, err
		}
		if r.block, err = snappy.Decode(r.block[:cap(r.block)], block); err != nil {
			return 0, err
		}
		r.unread = r.block
	}
	n := copy(p, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}

func (r *snappyReader) nextBlock() (block []byte, size int, err error) {
	block, r.input = r.input, nil
	if r.framed {
		if len(block) < 4 || int64(be.Uint32(block)) > int64(len(block)-4) {
			return nil, 0, io.ErrUnexpectedEOF
		}
		end := 4 + int(be.Uint32(block))
		block, r.input = block[4:end], block[end:]
	}
	size, err = snappy.DecodedLen(block)
	switch {
	case err != nil:
		return nil, 0, err
	case size/snappyRatio > len(block):
		return nil, 0, snappy.ErrCorrupt
	case size > r.class.maxBuffer:
		return nil, 0, r.class.tooLarge
	}
	return block, size, nil
}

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
