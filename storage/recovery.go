package storage

import (
	"errors"
	"hash/crc32"
	"io/fs"
	"math"
	"slices"
	"strings"

	"github.com/troupe-mq/troupe/storage/vfs"
)

// recovery reads a log from its folder. It trusts the checkpoint as far as the
// sizes of the files bear it out, replays the batches from there on, and then
// makes the files match the result. If it finds damage, it cuts nothing.
type recovery struct {
	folder *folder
	config Config
	now    int64
	// limit is the offset at which to cut the log, or never.
	limit int64
	// verify checks each replayed batch's CRC. Without it, only headers are read.
	verify bool
	// start and highWatermark are the owner's, which a checkpoint may not have yet.
	start, highWatermark int64
	// keepBelow is [Log.mayBeCommitted], for a cut. It is never if the log is damaged.
	keepBelow int64
	// redundant says that the leader has what the cut takes.
	redundant bool

	entries []vfs.Entry
	sizes   map[string]int64
	// saved is the checkpoint, or an empty one in its place. lost is set if it is unreadable.
	saved       *checkpoint
	found, lost bool
	// startMark names the mark that has taken segments out of saved, if any.
	startMark string
	// tail holds the base offsets of the segments that are newer than the checkpoint.
	tail []int64
	// The segments below wholeBelow were synced, whatever the checkpoint says: a
	// snapshot is written only after those before it.
	wholeBelow int64
	// maxEpoch is the greatest leader epoch that the log can hold.
	maxEpoch int32

	// rewound is set if the replay began before the recovery point, with segment rewoundTo.
	rewound   bool
	rewoundTo int
	tailGaps  bool
}

func (r *recovery) run() (*contents, error) {
	if err := r.survey(); err != nil {
		return nil, err
	}
	c, err := r.trusted()
	if err != nil {
		return nil, err
	}
	err = r.replay(c)
	if damage := asDamage(err); damage != nil {
		return r.damaged(damage, c.end()), nil
	}
	if err != nil {
		return nil, err
	}
	if err := r.setAsideRest(c); err != nil {
		return nil, err
	}
	if err := r.repair(c); err != nil {
		return nil, err
	}
	return c, nil
}

func (r *recovery) list() (err error) {
	if r.entries, err = r.folder.disk.List(r.folder.dir); err != nil {
		return err
	}
	r.sizes = make(map[string]int64, len(r.entries))
	for _, entry := range r.entries {
		r.sizes[entry.Name] = entry.Size
	}
	return nil
}

func (r *recovery) has(name string) bool {
	_, ok := r.sizes[name]
	return ok
}

// numbers gives, in order, the numbers of the files with a suffix.
func (r *recovery) numbers(suffix string) (numbers []int64) {
	for _, entry := range r.entries {
		if number, s, ok := parseFileName(entry.Name); ok && s == suffix {
			numbers = append(numbers, number)
		}
	}
	return numbers
}

// survey reads the folder and the checkpoint.
func (r *recovery) survey() error {
	if err := r.list(); err != nil {
		return err
	}
	if err := r.readCheckpoint(); err != nil {
		return err
	}
	bases := r.numbers(logSuffix)
	if !r.found {
		r.saved = emptyCheckpoint(0)
		if len(bases) > 0 {
			r.saved = emptyCheckpoint(bases[0])
		}
	}
	r.dropExpired()
	last := r.saved.Segments[len(r.saved.Segments)-1]
	r.tail = slices.DeleteFunc(bases, func(base int64) bool { return base <= last.Base || base < last.Next })

	if snapshots := r.numbers(producersSuffix); r.lost {
		r.wholeBelow = never
	} else if !r.found && len(snapshots) > 0 {
		r.wholeBelow = snapshots[len(snapshots)-1]
	}
	r.boundEpoch()
	return nil
}

func (r *recovery) boundEpoch() {
	r.maxEpoch = r.saved.Epochs.at(r.saved.end())
	if marks := r.numbers(epochSuffix); len(marks) > 0 {
		r.maxEpoch = max(r.maxEpoch, int32(marks[len(marks)-1]))
	} else if !r.found {
		r.maxEpoch = math.MaxInt32
	}
}

// dropExpired takes the segments below a start mark out of the checkpoint. A mark
// that is not at the end of one of them is left over from another checkpoint.
func (r *recovery) dropExpired() {
	cp := r.saved
	for _, start := range r.numbers(startSuffix) {
		i := slices.IndexFunc(cp.Segments, func(info segmentInfo) bool { return info.Size > 0 && info.Next == start })
		if i < 0 {
			continue
		}
		cp.Segments = cp.Segments[i+1:]
		if len(cp.Segments) == 0 {
			cp.Segments = []segmentInfo{emptySegment(start)}
		}
		cp.Start, cp.HighWatermark = max(cp.Start, start), max(cp.HighWatermark, start)
		r.startMark = fileName(start, startSuffix)
	}
}

func (r *recovery) readCheckpoint() error {
	f := r.folder
	err := fs.ErrNotExist
	r.saved = new(checkpoint)
	if r.has(checkpointName) {
		err = f.decode(checkpointFormat, checkpointName, r.saved)
	}
	switch {
	case errors.Is(err, vfs.ErrCorrupt) || errors.Is(err, fs.ErrNotExist):
		r.lost = r.has(checkpointName)
		if r.lost {
			f.warn("the checkpoint is damaged; rebuilding it from the segments, which may bring back records that DeleteRecords hid", err)
		}
		return nil
	case err != nil:
		return err
	}
	r.found = true
	// A process may have died between the checkpoint's rename and its sync.
	if err := f.disk.SyncDir(f.dir); err != nil {
		return err
	}
	return r.completeSwap()
}

// completeSwap finishes the renames of a compaction that the checkpoint committed.
func (r *recovery) completeSwap() error {
	f, renamed := r.folder, false
	for _, info := range r.saved.Segments {
		if !info.Swap {
			continue
		}
		for _, name := range info.fileNames() {
			if r.has(name + swapSuffix) {
				if err := f.disk.Rename(f.path(name+swapSuffix), f.path(name)); err != nil {
					return err
				}
				renamed = true
			}
		}
	}
	if !renamed {
		return nil
	}
	if err := f.disk.SyncDir(f.dir); err != nil {
		return err
	}
	return r.list()
}

// trusted gives the log as far as it needs no replay.
func (r *recovery) trusted() (*contents, error) {
	cp := r.saved
	c := &contents{
		start: max(cp.Start, r.start), highWatermark: max(cp.HighWatermark, r.highWatermark), cleaned: cp.Cleaned, purged: cp.Purged,
		epochs: slices.Clone(cp.Epochs), synced: cp.end(), recoveryPoint: cp.end(), durableStart: cp.Start, anchored: r.found,
	}
	if r.startMark != "" {
		c.owed.checkpointNow()
		if cp.Segments[0].Base == cp.end() {
			c.owed.snapshots = []producerSnapshot{cp.Producers}
		}
	}
	keep := len(cp.Segments)
	for i := range cp.Segments {
		info := &cp.Segments[i]
		c.swapListed = c.swapListed || info.Swap
		ok, err := r.loadIntact(info, c)
		if err != nil {
			return nil, err
		}
		if !ok || info.Next > r.limit {
			keep = i
			break
		}
	}
	snapshot := &cp.Producers
	r.rewound = keep < len(cp.Segments) || !r.found && (cp.Start > 0 || r.wholeBelow > 0)
	if r.rewound {
		keep, snapshot = r.snapshotAtOrBefore(min(keep, len(cp.Segments)-1))
		r.rewoundTo = keep
	}
	for _, info := range cp.Segments[:keep] {
		c.segments, c.size = append(c.segments, newSegment(r.folder, info)), c.size+info.Size
	}
	if r.rewound {
		base := cp.Segments[keep].Base
		c.segments = append(c.segments, newSegment(r.folder, emptySegment(base)))
		c.aborted = c.aborted[:len(c.aborted)-len(c.aborted.from(base))]
	}
	c.producers = snapshot.restore()
	return c, nil
}

// loadIntact reports whether a segment's files look as the checkpoint says, and
// if so loads its aborted transactions.
func (r *recovery) loadIntact(info *segmentInfo, c *contents) (bool, error) {
	if info.Size == 0 {
		return true, nil
	}
	if r.sizes[info.name(logSuffix)] < info.Size || r.has(info.name(suspectSuffix)) {
		return false, nil
	}
	for i, sum := range info.Indexes {
		if r.sizes[info.name(indexSuffixes[i])] < sum.Size {
			return false, nil
		}
	}
	sum := info.Indexes[abortIndex]
	if sum.Size == 0 {
		return true, nil
	}
	data, err := vfs.ReadFile(r.folder.disk, r.folder.path(info.name(abortsSuffix)))
	if err != nil || int64(len(data)) < sum.Size || crc32.Checksum(data[:sum.Size], castagnoli) != sum.CRC {
		return false, err
	}
	c.aborted = c.aborted.decode(data[:sum.Size])
	return true, nil
}

// snapshotAtOrBefore finds the last segment up to i at whose start the state of
// the producers is known. Failing that, it gives the first and no producers.
func (r *recovery) snapshotAtOrBefore(i int) (int, *producerSnapshot) {
	for ; i >= 0; i-- {
		if s := r.snapshotAt(r.saved.Segments[i].Base); s != nil {
			return i, s
		}
	}
	return 0, &producerSnapshot{}
}

// snapshotAt gives nil if there is none to use. One from within the compacted part
// is of no use, since it may wait for a marker that is gone.
func (r *recovery) snapshotAt(base int64) *producerSnapshot {
	name := fileName(base, producersSuffix)
	if !r.has(name) || base < r.saved.Cleaned || !r.found && r.config.Compact {
		return nil
	}
	var s producerSnapshot
	if err := r.folder.decode(producersFormat, name, &s); err != nil || s.Offset != base {
		r.folder.warn("cannot use a producer snapshot; replaying from an earlier one", err)
		return nil
	}
	return &s
}

// damaged gives what the log should hold, for the owner to report. It has reached
// at least the checkpoint's end, and at least the offset given.
func (r *recovery) damaged(damage *Damage, reached int64) *contents {
	cp := r.saved
	c := &contents{start: max(cp.Start, r.start), highWatermark: max(cp.HighWatermark, r.highWatermark), epochs: cp.Epochs, damage: damage}
	for _, info := range cp.Segments {
		c.segments = append(c.segments, newSegment(r.folder, info))
	}
	for _, entry := range r.entries {
		if strings.HasSuffix(entry.Name, logSuffix) {
			c.size += entry.Size
		}
	}
	c.active().Next = max(c.end(), reached, c.highWatermark, damage.Offset)
	c.synced, c.durableStart = c.end(), cp.Start
	return c
}
