package storage

import (
	"errors"
	"io/fs"
	"math"
	"slices"
	"strings"

	"github.com/troupe-mq/troupe/storage/producer"
	"github.com/troupe-mq/troupe/storage/segment"
	"github.com/troupe-mq/troupe/storage/vfs"
	"github.com/troupe-mq/troupe/storage/volume"
)

// recovery reads a log from its folder. It trusts the checkpoint as far as the
// sizes of the files agree with it, replays the batches from there on, and then
// makes the files match the result. If it finds damage, it cuts nothing.
type recovery struct {
	folder *volume.Folder
	config Config
	now    int64
	// limit is the offset at which to cut the log, or never.
	limit int64
	// closedCleanly says that the checkpoint's name is known to be durable.
	closedCleanly bool
	// start and highWatermark are the owner's, which a checkpoint may not have yet.
	start, highWatermark int64
	// keepBelow is, for a cut, the offset below which records may be committed. It is never if the log is damaged.
	keepBelow int64
	// redundant says that the leader has the records that the cut removes.
	redundant bool

	entries []vfs.Entry
	sizes   map[string]int64
	// saved is the checkpoint if one was found, and otherwise an empty one.
	saved *checkpoint
	found bool
	// corrupt is why a checkpoint that exists could not be used.
	corrupt error
	// startFlag names the flag that has taken segments out of saved, if any.
	startFlag string
	// tail holds the base offsets of the segments that are newer than the checkpoint.
	tail []int64
	// The segments below syncedBelow were synced, although no checkpoint says so.
	syncedBelow int64
	// maxEpoch is the greatest leader epoch that the log can hold.
	maxEpoch int32

	// rewound is set if the replay began before the recovery point, with segment rewoundTo.
	rewound   bool
	rewoundTo int
	// tailGaps is set if batches past the recovery point skip offsets.
	tailGaps bool
	// cutBytes counts what the repair has removed from the end of the log.
	cutBytes int64
}

func (r *recovery) run() (*logState, error) {
	if err := r.openFolder(); err != nil {
		return nil, err
	}
	c, err := r.loadCheckpoint()
	if err != nil {
		return nil, err
	}
	err = r.replay(c)
	if damage := segment.AsDamage(err); damage != nil {
		return r.damaged(damage, c.end()), nil
	}
	if err != nil {
		return nil, err
	}
	if err := r.setAsideRest(c); err != nil {
		return nil, err
	}
	return c, r.repair(c)
}

func (r *recovery) list() (err error) {
	if r.entries, err = r.folder.Disk.List(r.folder.Dir); err != nil {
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

// numbers returns, in order, the numbers of the files with a suffix.
func (r *recovery) numbers(suffix string) (numbers []int64) {
	for _, entry := range r.entries {
		if number, s, ok := segment.ParseFileName(entry.Name); ok && s == suffix {
			numbers = append(numbers, number)
		}
	}
	return numbers
}

// readFolder reads the folder and the checkpoint, and changes nothing.
func (r *recovery) readFolder() error {
	if err := r.list(); err != nil {
		return err
	}
	bases := r.numbers(segment.LogSuffix)
	r.saved = emptyCheckpoint(append(bases, 0)[0])
	if r.has(checkpointName) {
		cp := new(checkpoint)
		switch err := decode(r.folder, checkpointFormat, checkpointName, cp); {
		case err == nil:
			r.saved, r.found = cp, true
		case errors.Is(err, vfs.ErrCorrupt) || errors.Is(err, fs.ErrNotExist):
			r.corrupt, r.syncedBelow = err, never
		default:
			return err
		}
	} else if snapshots := r.numbers(segment.ProducersSuffix); len(snapshots) > 0 {
		// A snapshot is written only after the segments before it have been synced.
		r.syncedBelow = snapshots[len(snapshots)-1]
	}
	for _, start := range r.numbers(startSuffix) {
		// A start flag that is not at the end of a listed segment is left over from another checkpoint.
		if slices.ContainsFunc(r.saved.Segments, func(info segment.Info) bool { return info.Size > 0 && info.Next == start }) {
			r.saved, r.startFlag = r.saved.from(start), segment.FileName(start, startSuffix)
		}
	}
	last := r.saved.Segments[len(r.saved.Segments)-1]
	r.tail = slices.DeleteFunc(bases, func(base int64) bool { return base <= last.Base || base < last.Next })

	r.maxEpoch = r.saved.Epochs.at(r.saved.end())
	if flags := r.numbers(epochSuffix); len(flags) > 0 {
		r.maxEpoch = max(r.maxEpoch, int32(flags[len(flags)-1]))
	} else if !r.found {
		r.maxEpoch = math.MaxInt32
	}
	return nil
}

// openFolder is readFolder, and then finishes storing the checkpoint in case a crash interrupted that.
func (r *recovery) openFolder() error {
	err := r.readFolder()
	if r.corrupt != nil {
		r.folder.Warn("the checkpoint is damaged; rebuilding it from the segments, which may bring back records that DeleteRecords hid", r.corrupt)
	}
	if err != nil || !r.found {
		return err
	}
	// A process may have died between the checkpoint's rename and its sync.
	if !r.closedCleanly {
		if err := r.folder.SyncNames(); err != nil {
			return err
		}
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
		for _, name := range info.FileNames() {
			if r.has(name + swapSuffix) {
				if err := f.Rename(name+swapSuffix, name); err != nil {
					return err
				}
				renamed = true
			}
		}
	}
	if !renamed {
		return nil
	}
	if err := f.SyncNames(); err != nil {
		return err
	}
	return r.list()
}

// guessedStart returns the log's start if only its first segment vouches for it, and otherwise 0.
// Without the checkpoint, nothing in the folder shows whether earlier segments have expired or are lost.
func (r *recovery) guessedStart() int64 {
	start := r.saved.Start
	if start > r.start && (!r.found || r.has(segment.FileName(start, guessedSuffix))) {
		return start
	}
	return 0
}

// loadCheckpoint returns the part of the log that needs no replay.
func (r *recovery) loadCheckpoint() (*logState, error) {
	cp := r.saved
	c := &logState{
		start: max(cp.Start, r.start), highWatermark: max(cp.HighWatermark, r.highWatermark), cleaned: cp.Cleaned, purged: cp.Purged,
		epochs: slices.Clone(cp.Epochs), synced: cp.end(), recoveryPoint: cp.end(), durableStart: cp.Start, folderSynced: r.found,
		guessedStart: r.guessedStart(),
	}
	if r.startFlag != "" {
		c.dirty.checkpointNow()
	}
	if cp.Segments[0].Base == cp.end() && len(cp.Producers.Producers) > 0 {
		// Retention may have emptied the checkpoint before the snapshot at its start was stored.
		c.dirty.snapshots = []producer.Snapshot{cp.Producers}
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
	r.rewound = keep < len(cp.Segments) || !r.found && (cp.Start > 0 || r.syncedBelow > 0)
	if r.rewound {
		keep, snapshot = r.snapshotAtOrBefore(min(keep, len(cp.Segments)-1))
		r.rewoundTo = keep
	}
	for _, info := range cp.Segments[:keep] {
		c.segments, c.size = append(c.segments, segment.New(r.folder, info)), c.size+info.Size
	}
	if r.rewound {
		base := cp.Segments[keep].Base
		c.segments = append(c.segments, segment.New(r.folder, segment.Empty(base)))
		c.aborted = c.aborted[:len(c.aborted)-len(c.aborted.From(base))]
	}
	c.producers = snapshot.Restore()
	return c, nil
}

// loadIntact reports whether a segment's files look as the checkpoint says, and
// if so loads its aborted transactions.
func (r *recovery) loadIntact(info *segment.Info, c *logState) (bool, error) {
	if info.Size == 0 {
		return true, nil
	}
	if r.sizes[info.LogName()] < info.Size || r.has(segment.FileName(info.Base, suspectSuffix)) {
		return false, nil
	}
	for i, sum := range info.IndexSums {
		if r.sizes[info.IndexName(i)] < sum.Size {
			return false, nil
		}
	}
	sum := info.IndexSums[segment.TxnIndex]
	if sum.Size == 0 {
		return true, nil
	}
	data, err := vfs.ReadFile(r.folder.Disk, r.folder.Path(info.IndexName(segment.TxnIndex)))
	if err != nil || !sum.Matches(data) {
		return false, err
	}
	c.aborted = c.aborted.Decode(data[:sum.Size])
	return true, nil
}

// snapshotAtOrBefore finds the last segment up to i at whose start the state of
// the producers is known. Failing that, it returns the first and no producers.
func (r *recovery) snapshotAtOrBefore(i int) (int, *producer.Snapshot) {
	for ; i >= 0; i-- {
		if s := r.snapshotAt(r.saved.Segments[i].Base); s != nil {
			return i, s
		}
	}
	return 0, &producer.Snapshot{}
}

// snapshotAt returns the snapshot at the start of a segment, or nil. It ignores one in the
// compacted part, which may have an open transaction whose marker compaction has removed.
func (r *recovery) snapshotAt(base int64) *producer.Snapshot {
	name := segment.FileName(base, segment.ProducersSuffix)
	if !r.has(name) || base < r.saved.Cleaned || !r.found && r.config.Compact {
		return nil
	}
	var s producer.Snapshot
	if err := decode(r.folder, producersFormat, name, &s); err != nil || s.Offset != base {
		r.folder.Warn("cannot use a producer snapshot; replaying from an earlier one", err)
		return nil
	}
	return &s
}

// damaged returns the state of a damaged log, whose offsets say what it should hold. Its end
// is at least that of the checkpoint, and at least the offset that the replay reached.
func (r *recovery) damaged(damage *segment.Damage, reached int64) *logState {
	cp := r.saved
	c := &logState{start: max(cp.Start, r.start), highWatermark: max(cp.HighWatermark, r.highWatermark), epochs: cp.Epochs, damage: damage}
	for _, info := range cp.Segments {
		c.segments = append(c.segments, segment.New(r.folder, info))
	}
	for _, entry := range r.entries {
		if strings.HasSuffix(entry.Name, segment.LogSuffix) {
			c.size += entry.Size
		}
	}
	c.active().Next = max(c.end(), reached, c.highWatermark, damage.Offset)
	c.synced, c.durableStart, c.guessedStart = c.end(), cp.Start, r.guessedStart()
	return c
}
