package datadir

import (
	"errors"
	"io/fs"
	"slices"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/storage/vfs"
)

// Extent is what a partition's log is known to have held. It is kept outside the
// partition's folder, so comparing the two shows if that folder was removed or restored from a backup.
type Extent struct {
	// Committed is an offset below which the log was committed and on the disk.
	Committed int64 `msgpack:"committed,omitempty"`
	// Start is an offset below which the records were deleted on purpose. At a clean stop it is the log's start.
	Start int64 `msgpack:"start,omitempty"`
	// End is where the log ended at a clean stop, and otherwise zero.
	End messages.EpochEnd `msgpack:"end"`
	// Missing says that the folder has gone, and that it is not known how much it held.
	Missing bool `msgpack:"missing,omitempty"`
}

// LogRecord is the extent of one partition's log.
type LogRecord struct {
	Folder
	Extent
}

// logRecords is the content of the mark of a clean stop, and of the list of logs.
type logRecords struct {
	BrokerEpoch int64       `msgpack:"epoch"`
	Logs        []LogRecord `msgpack:"folders"`
}

// recordsFormat frames [logRecords]. The mark of a clean stop has the cluster's feature level as its
// version, so that a release which can no longer run refuses it, and does not rewrite it without the extents.
func recordsFormat(level metadata.FeatureLevel) vfs.Format {
	return vfs.Format{Magic: "TRCS", Version: uint16(level.OrFirst())}
}

// readExtents reads the mark of a clean stop or else the list of logs. It durably turns
// the mark into the list, so that any crash from now on counts as unclean.
func (d *Dir) readExtents(entries []vfs.Entry) error {
	var records logRecords
	err := recordsFormat(metadata.SupportedLevel).Read(d.disk, d.join(cleanName), &records)
	switch {
	case err == nil:
		d.cleanEpoch = records.BrokerEpoch
		err = d.disk.Rename(d.join(cleanName), d.join(logsName))
	case unusable(err):
		if err = vfs.RemoveIfExists(d.disk, d.join(cleanName)); err == nil {
			err = recordsFormat(metadata.SupportedLevel).Read(d.disk, d.join(logsName), &records)
		}
	}
	if err != nil && !unusable(err) {
		return err
	}
	// The sync is needed even without a mark: an earlier start may have died just before it.
	if err := d.disk.SyncDir(d.path); err != nil {
		return err
	}

	present := make(map[string]bool, len(entries))
	for _, e := range entries {
		present[e.Name] = e.IsDir
	}
	anyMissing := false
	for i := range records.Logs {
		r := &records.Logs[i]
		if !d.WasClean() {
			r.End = messages.EpochEnd{}
		} else if r.End.EndOffset > 0 {
			d.closedCleanly[d.join(messages.PartitionName(r.Topic, r.ID.Index))] = true
		}
		if r.Extent == (Extent{}) && d.gone(r.Folder, present) {
			r.Missing, anyMissing = true, true
		}
		d.extents[r.ID] = r.Extent
	}
	if !anyMissing {
		return nil
	}
	// The folder is about to be made again, and then nothing else would show the loss.
	return recordsFormat(metadata.FirstLevel).Write(d.disk, d.join(logsName), records)
}

func unusable(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, vfs.ErrCorrupt)
}

// gone reports whether a folder has been removed, or emptied since a clean stop.
func (d *Dir) gone(f Folder, present map[string]bool) bool {
	name := messages.PartitionName(f.Topic, f.ID.Index)
	if !present[name] || !d.WasClean() {
		return !present[name]
	}
	_, files, err := d.inspect(name)
	return err == nil && files == 0
}

// TakeClosedCleanly reports whether the last run closed the log at a path cleanly. It says so
// only once, since the log may change from then on. It does not wait for the disk.
func (d *Dir) TakeClosedCleanly(path string) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	defer delete(d.closedCleanly, path)
	return d.closedCleanly[path]
}

// TakeExtent returns what a log held before this start. It is zero if nothing is known,
// and for every call after the first. It does not wait for the disk.
func (d *Dir) TakeExtent(id messages.PartitionID) Extent {
	d.mu.Lock()
	defer d.mu.Unlock()
	extent, found := d.extents[id]
	if found {
		d.extents[id] = Extent{}
	}
	return extent
}

// listed reports whether the folder had this partition before this start.
func (d *Dir) listed(id messages.PartitionID) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	_, found := d.extents[id]
	return found
}

// RecordLogs replaces the list of logs, which tells a start after a crash what must be there.
func (d *Dir) RecordLogs(logs []LogRecord) error {
	// A power cut must not take away a folder that the list names.
	if err := d.disk.SyncDir(d.path); err != nil {
		return err
	}
	return recordsFormat(metadata.FirstLevel).Write(d.disk, d.join(logsName), logRecords{Logs: logs})
}

// MarkClean records a clean stop. Every log must have been closed without an error.
func (d *Dir) MarkClean(brokerEpoch int64, level metadata.FeatureLevel, logs []LogRecord) error {
	// A partition that holds nothing has nothing to lose, and its folder was never synced.
	logs = slices.DeleteFunc(slices.Clone(logs), func(r LogRecord) bool { return r.Extent == Extent{} })
	for i := range logs {
		logs[i].Used = true
	}
	return recordsFormat(level).Write(d.disk, d.join(cleanName), logRecords{BrokerEpoch: brokerEpoch, Logs: logs})
}

// KeepClean puts back the mark of a clean stop, if Open removed one. It is for a broker that has touched no log.
func (d *Dir) KeepClean() error {
	if !d.WasClean() {
		return nil
	}
	if err := d.disk.Rename(d.join(logsName), d.join(cleanName)); err != nil {
		return err
	}
	return d.disk.SyncDir(d.path)
}

func (d *Dir) WasClean() bool { return d.cleanEpoch >= 0 }

// CleanBrokerEpoch returns what the last stop passed to MarkClean, or -1 if it was not clean.
func (d *Dir) CleanBrokerEpoch() int64 { return d.cleanEpoch }
