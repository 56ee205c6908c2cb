package storage

import (
	"errors"
	"fmt"
	"io"
	"math"
	"sync"

	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/storage/vfs"
)

const (
	// shortRead covers an index interval, and longRead suits a pass over a whole file.
	shortRead = 8 << 10
	longRead  = 256 << 10
	// politeIO is what background work moves in one system call, during which it cannot give way.
	politeIO = 64 << 10
	// trustedSize is the largest batch that is loaded on the word of its length field.
	trustedSize = 16 << 20
)

var scanBuffers = sync.Pool{New: func() any { return new([longRead]byte) }}

// scanPoint is a place between two batches of a segment, with what the batches before it imply.
type scanPoint struct {
	position, next int64
	headerSum      uint64
	epoch          int32
}

func (s *segmentInfo) firstPoint() scanPoint { return scanPoint{next: s.Base, epoch: math.MinInt32} }

// scanner walks the batches of a segment, and checks that they are in order.
// What is wrong with the data it reports as *Damage.
type scanner struct {
	scanPoint
	file io.ReaderAt
	path string
	base int64
	end  int64
	// gaps allows a batch to start elsewhere than at next.
	gaps      bool
	readAhead int

	pooled *[longRead]byte
	// window holds the file's bytes from windowAt.
	window   []byte
	windowAt int64
}

func newScanner(file io.ReaderAt, path string, s *segmentInfo, readAhead int) scanner {
	return scanner{
		scanPoint: s.firstPoint(), file: file, path: path, base: s.Base, end: s.Size, gaps: s.Gaps,
		readAhead: readAhead, pooled: scanBuffers.Get().(*[longRead]byte),
	}
}

func (s *scanner) close() { scanBuffers.Put(s.pooled) }

func (s *scanner) more() bool { return s.position < s.end }

// header gives the header of the batch at the scanner's position. Like whole's
// result, it is valid until the next read.
func (s *scanner) header() (batch.Batch, error) {
	data, err := s.read(batch.HeaderSize)
	if err != nil {
		return nil, err
	}
	h, err := batch.Peek(data)
	switch {
	case err != nil:
		return nil, s.damage(err.Error())
	case int64(h.Size()) > s.end-s.position:
		return nil, s.damage("the batch runs past the end of the segment")
	}
	// Only a replica that began in the middle of a batch has one that starts before its segment.
	straddles := s.position == 0 && h.BaseOffset() >= 0 && h.LastOffset() >= s.next
	if h.BaseOffset() != s.next && (!s.gaps || h.BaseOffset() < s.next && !straddles) || h.NextOffset() <= s.next {
		return nil, s.disorder(fmt.Sprintf("the batch has offset %d where %d is due", h.BaseOffset(), s.next))
	}
	if h.LeaderEpoch() < s.epoch {
		return nil, s.disorder(fmt.Sprintf("the batch has leader epoch %d after %d", h.LeaderEpoch(), s.epoch))
	}
	return h, nil
}

func (s *scanner) epochWithin(h batch.Batch, least, most int32) error {
	if epoch := h.LeaderEpoch(); epoch < least || epoch > most {
		return s.disorder(fmt.Sprintf("the batch has leader epoch %d, outside %d to %d", epoch, least, most))
	}
	return nil
}

// whole gives the batch of which h is the header, with its CRC checked.
func (s *scanner) whole(h batch.Batch) (b batch.Batch, err error) {
	size := h.Size()
	if size > trustedSize {
		err = h.VerifyFrom(io.NewSectionReader(s.file, s.position+batch.HeaderSize, int64(size-batch.HeaderSize)))
	}
	if err == nil {
		b, err = s.read(size)
	}
	if err == nil {
		err = b.Verify()
	}
	if errors.Is(err, batch.ErrChecksum) {
		return nil, s.damage(err.Error())
	}
	return b, err
}

// land moves to a position if a batch with that last offset starts there.
func (s *scanner) land(position, lastOffset int64) (bool, error) {
	if position >= s.end {
		return false, nil
	}
	was := s.position
	s.position = position
	data, err := s.read(batch.HeaderSize)
	if errors.Is(err, vfs.ErrNotCached) {
		return false, err
	}
	if err == nil {
		if h, err := batch.Peek(data); err == nil && h.LastOffset() == lastOffset {
			s.next = h.BaseOffset()
			return true, nil
		}
	}
	s.position = was
	return false, nil
}

// skipToIntact moves on, byte by byte, to a batch that matches its CRC and has offsets from
// the segment's base to below limit. It reports false if there is none.
func (s *scanner) skipToIntact(limit int64) (bool, error) {
	for first := s.position; s.position+batch.HeaderSize <= s.end; s.position++ {
		data, err := s.read(batch.HeaderSize)
		if err != nil {
			return false, unlessDamage(err)
		}
		h, err := batch.Peek(data)
		if err != nil || int64(h.Size()) > s.end-s.position || h.LastOffset() < s.base || h.LastOffset() >= limit || h.BaseOffset() < 0 {
			continue
		}
		// Noise must not pass for a header, since each costs a CRC of up to all that is left.
		// A batch is due at the first position, so that one is tried whatever its offset.
		if h.Count() < 0 || int64(h.Count()) > h.NextOffset()-h.BaseOffset() || s.position > first && h.LastOffset()-s.base > math.MaxUint32 {
			continue
		}
		if b, err := s.whole(h); err == nil {
			s.next, s.epoch = b.BaseOffset(), b.LeaderEpoch()
			return true, nil
		} else if asDamage(err) == nil {
			return false, err
		}
	}
	return false, nil
}

// pass moves on over a batch.
func (s *scanner) pass(b batch.Batch) {
	s.scanPoint = scanPoint{
		position: s.position + int64(b.Size()), next: b.NextOffset(),
		headerSum: sumHeader(s.headerSum, b), epoch: b.LeaderEpoch(),
	}
}

// take checks the next batch in full, and moves on over it.
func (s *scanner) take() (batch.Batch, error) {
	b, err := s.header()
	if err == nil {
		b, err = s.whole(b)
	}
	if err == nil {
		s.pass(b)
	}
	return b, err
}

// matches checks, at the end of what info describes, that the batches were the ones written.
func (s *scanner) matches(info *segmentInfo) error {
	if s.position != info.Size || s.next != info.Next || s.headerSum != info.HeaderSum {
		return s.disorder("an offset or a leader epoch before this position has changed")
	}
	return nil
}

func (s *scanner) read(size int) ([]byte, error) {
	if at := s.position - s.windowAt; at >= 0 && at+int64(size) <= int64(len(s.window)) {
		return s.window[at:][:size], nil
	}
	want := int(min(int64(max(size, s.readAhead)), s.end-s.position))
	switch {
	case want <= cap(s.window):
	case want <= longRead:
		s.window = s.pooled[:]
	default:
		s.window = make([]byte, want)
	}
	n, err := s.file.ReadAt(s.window[:want], s.position)
	s.window, s.windowAt = s.window[:n], s.position
	switch {
	case n >= size:
		return s.window[:size], nil
	case err == nil || errors.Is(err, io.EOF):
		return nil, s.damage("the file ends too soon")
	default:
		return nil, err
	}
}

func (s *scanner) damage(reason string) *Damage {
	return &Damage{File: s.path, Position: s.position, Offset: s.next, Reason: reason, segment: s.base}
}

// disorder distrusts the whole segment, since the header at fault may be an earlier one.
func (s *scanner) disorder(reason string) *Damage {
	d := s.damage(reason)
	d.Offset = s.base
	return d
}

func missingSegment(f *folder, base int64) *Damage {
	return &Damage{File: f.path(fileName(base, logSuffix)), Offset: base, Reason: "the file is missing", segment: base}
}
