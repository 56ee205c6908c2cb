package segment

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"sync"

	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/storage/vfs"
	"github.com/troupe-mq/troupe/storage/volume"
)

const (
	// ShortRead covers an index interval, and LongRead suits a pass over a whole file.
	ShortRead = 8 << 10
	LongRead  = 256 << 10
	// BackgroundIO is what background work moves in one system call, during which it cannot yield its core.
	BackgroundIO = 64 << 10
	// trustedSize is the largest batch that is loaded into memory before its length field is known to be right.
	trustedSize = 16 << 20
)

var buffers = sync.Pool{New: func() any { return new([LongRead]byte) }}

// Boundary is a place between two batches of a segment. The batches before it end below
// the offset Next, and the one after it does not.
type Boundary struct {
	Next, Position int64
}

// Progress is how far a scan has come, with the header sum and the last leader epoch of the batches passed.
type Progress struct {
	Boundary
	HeaderSum uint64
	Epoch     int32
}

// Scanner walks the batches of a segment, and checks that they are in order.
// It reports what is wrong with the data as [*Damage].
type Scanner struct {
	Progress
	Path string
	// Gaps allows a batch to start at another offset than Next.
	Gaps bool

	file      io.ReaderAt
	readAhead int
	base, end int64
	pooled    *[LongRead]byte
	// window holds the file's bytes from windowAt.
	window   []byte
	windowAt int64
}

// NewScanner starts at the beginning of the segment that info describes. The caller must close it.
func NewScanner(file io.ReaderAt, path string, info *Info, readAhead int) Scanner {
	return Scanner{
		Progress: info.Start(), Path: path, Gaps: info.Gaps,
		file: file, readAhead: readAhead, base: info.Base, end: info.Size, pooled: buffers.Get().(*[LongRead]byte),
	}
}

// Scan calls use with a scanner for a segment's file of that name, which it opens outside the cache of open files.
func Scan(f *volume.Folder, name string, info *Info, use func(*Scanner) error) error {
	opened := false
	err := f.With(name, vfs.ReadOnly, func(file vfs.File) error {
		opened = true
		scan := NewScanner(file, f.Path(name), info, BackgroundIO)
		defer scan.Close()
		return use(&scan)
	})
	if !opened && errors.Is(err, fs.ErrNotExist) {
		return Missing(f, info.Base)
	}
	return err
}

func (s *Scanner) Close() { buffers.Put(s.pooled) }

// More reports whether the segment goes on after the scanner's position.
func (s *Scanner) More() bool { return s.Position < s.end }

// Header returns the header of the batch at the scanner's position. Like Verify's
// result, it is valid until the next read.
func (s *Scanner) Header() (batch.Batch, error) {
	data, err := s.read(batch.HeaderSize)
	if err != nil {
		return nil, err
	}
	h, err := batch.Peek(data)
	switch {
	case err != nil:
		return nil, s.Damage(err.Error())
	case int64(h.Size()) > s.end-s.Position:
		return nil, s.Damage("the batch runs past the end of the segment")
	}
	// Only a replica that began in the middle of a batch has one that starts before its segment.
	straddles := s.Position == 0 && h.BaseOffset() >= 0 && h.LastOffset() >= s.Next
	if h.BaseOffset() != s.Next && (!s.Gaps || h.BaseOffset() < s.Next && !straddles) || h.NextOffset() <= s.Next {
		return nil, s.OrderDamage(fmt.Sprintf("the batch has offset %d where %d is due", h.BaseOffset(), s.Next))
	}
	if h.LeaderEpoch() < s.Epoch {
		return nil, s.OrderDamage(fmt.Sprintf("the batch has leader epoch %d after %d", h.LeaderEpoch(), s.Epoch))
	}
	return h, nil
}

// CheckEpoch checks that a batch's leader epoch is within two inclusive bounds.
func (s *Scanner) CheckEpoch(h batch.Batch, least, most int32) error {
	if epoch := h.LeaderEpoch(); epoch < least || epoch > most {
		return s.OrderDamage(fmt.Sprintf("the batch has leader epoch %d, outside %d to %d", epoch, least, most))
	}
	return nil
}

// Verify reads the whole batch of which h is the header, and checks its CRC.
func (s *Scanner) Verify(h batch.Batch) (b batch.Batch, err error) {
	size := h.Size()
	if size > trustedSize {
		err = h.VerifyFrom(io.NewSectionReader(s.file, s.Position+batch.HeaderSize, int64(size-batch.HeaderSize)))
	}
	if err == nil {
		b, err = s.read(size)
	}
	if err == nil {
		err = b.Verify()
	}
	if errors.Is(err, batch.ErrChecksum) {
		return nil, s.Damage(err.Error())
	}
	return b, err
}

// tryPosition moves to a position if a batch with that last offset starts there.
func (s *Scanner) tryPosition(position, lastOffset int64) (bool, error) {
	if position >= s.end {
		return false, nil
	}
	was := s.Position
	s.Position = position
	data, err := s.read(batch.HeaderSize)
	if errors.Is(err, vfs.ErrNotCached) {
		return false, err
	}
	if err == nil {
		if h, err := batch.Peek(data); err == nil && h.LastOffset() == lastOffset {
			s.Next = h.BaseOffset()
			return true, nil
		}
	}
	s.Position = was
	return false, nil
}

// SkipToIntact moves on, byte by byte, to a batch that matches its CRC and has offsets from
// the segment's base to below limit. It reports false if there is none.
func (s *Scanner) SkipToIntact(limit int64) (bool, error) {
	for first := s.Position; s.Position+batch.HeaderSize <= s.end; s.Position++ {
		data, err := s.read(batch.HeaderSize)
		if AsDamage(err) != nil {
			break
		} else if err != nil {
			return false, err
		}
		h, err := batch.Peek(data)
		if err != nil || int64(h.Size()) > s.end-s.Position || h.LastOffset() < s.base || h.LastOffset() >= limit || h.BaseOffset() < 0 {
			continue
		}
		// Each candidate costs a CRC of up to the rest of the file, so implausible headers are ruled out
		// first. A batch is expected at the first position, so that one is tried whatever its offset.
		if h.Count() < 0 || int64(h.Count()) > h.NextOffset()-h.BaseOffset() || s.Position > first && h.LastOffset()-s.base > math.MaxUint32 {
			continue
		}
		if b, err := s.Verify(h); err == nil {
			s.Next, s.Epoch = b.BaseOffset(), b.LeaderEpoch()
			return true, nil
		} else if AsDamage(err) == nil {
			return false, err
		}
	}
	return false, nil
}

// Skip moves past the batch at the scanner's position.
func (s *Scanner) Skip(b batch.Batch) {
	s.Progress = Progress{Boundary: s.After(b), HeaderSum: sumHeader(s.HeaderSum, b), Epoch: b.LeaderEpoch()}
}

// After returns the boundary at the end of the batch that starts at this one.
func (at Boundary) After(b batch.Batch) Boundary {
	return Boundary{Next: b.NextOffset(), Position: at.Position + int64(b.Size())}
}

// Take checks the next batch in full, and moves past it.
func (s *Scanner) Take() (batch.Batch, error) {
	b, err := s.Header()
	if err == nil {
		b, err = s.Verify(b)
	}
	if err == nil {
		s.Skip(b)
	}
	return b, err
}

// CheckEnd checks, at the end of what info describes, that the batches were the ones written.
func (s *Scanner) CheckEnd(info *Info) error {
	if s.Position != info.Size || s.Next != info.Next || s.HeaderSum != info.HeaderSum {
		return s.OrderDamage("an offset or a leader epoch before this position has changed")
	}
	return nil
}

func (s *Scanner) read(size int) ([]byte, error) {
	if at := s.Position - s.windowAt; at >= 0 && at+int64(size) <= int64(len(s.window)) {
		return s.window[at:][:size], nil
	}
	want := int(min(int64(max(size, s.readAhead)), s.end-s.Position))
	switch {
	case want <= cap(s.window):
	case want <= LongRead:
		s.window = s.pooled[:]
	default:
		s.window = make([]byte, want)
	}
	n, err := s.file.ReadAt(s.window[:want], s.Position)
	s.window, s.windowAt = s.window[:n], s.Position
	switch {
	case n >= size:
		return s.window[:size], nil
	case err == nil || errors.Is(err, io.EOF):
		return nil, s.Damage("the file ends too soon")
	default:
		return nil, err
	}
}

// Damage reports a fault at the scanner's position.
func (s *Scanner) Damage(reason string) *Damage {
	return &Damage{File: s.Path, Position: s.Position, Offset: s.Next, Reason: reason, Segment: s.base}
}

// OrderDamage reports a wrong offset or epoch. It affects the whole segment, since the header at fault may be an earlier one.
func (s *Scanner) OrderDamage(reason string) *Damage {
	d := s.Damage(reason)
	d.Offset = s.base
	return d
}

// Damage is a fault in data that was safely on the disk.
type Damage struct {
	File     string
	Position int64
	// Offset is the first offset that cannot be trusted.
	Offset int64
	Reason string
	// Unreadable says that the disk gave errors, not wrong bytes, so the fault may pass.
	Unreadable bool
	// Segment is the base offset of the segment at fault.
	Segment int64
}

func (d *Damage) Error() string {
	return fmt.Sprintf("%s is damaged at position %d, which affects offset %d and later: %s", d.File, d.Position, d.Offset, d.Reason)
}

// AsDamage returns the damage that err reports, or nil.
func AsDamage(err error) *Damage {
	damage, _ := errors.AsType[*Damage](err)
	return damage
}

// Missing is the damage of a segment whose file does not exist.
func Missing(f *volume.Folder, base int64) *Damage {
	return &Damage{File: f.Path(FileName(base, LogSuffix)), Offset: base, Reason: "the file is missing", Segment: base}
}
