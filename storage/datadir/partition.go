package datadir

import (
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"strconv"
	"strings"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/storage/vfs"
)

const (
	// A folder's stamp is an empty file with the topic ID in its name, which cannot tear and needs no fsync.
	stampSuffix = ".topic"
	// A folder is renamed to <topic ID in hex>-<index>.<n> and one of these.
	straySuffix   = ".stray"
	deletedSuffix = ".deleted"

	maxNameLength = 255
)

// Folder is a partition's folder.
type Folder struct {
	Topic string               `msgpack:"topic"`
	ID    messages.PartitionID `msgpack:"id"`
	// Used is set if the folder holds more than its stamp.
	Used bool `msgpack:"used"`
}

// folderName admits only Kafka's characters, so no name can leave the data folder.
func folderName(topic string, index int32) (string, error) {
	name := messages.PartitionName(topic, index)
	illegal := func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && r != '.' && r != '_' && r != '-'
	}
	if topic == "" || index < 0 || len(name) > maxNameLength || strings.ContainsFunc(topic, illegal) {
		return "", fmt.Errorf("topic %q with partition %d does not make a legal folder name", topic, index)
	}
	return name, nil
}

// inspect returns the topic ID on a folder, or zero, and counts its other entries.
func (d *Dir) inspect(name string) (topic messages.UUID, others int, err error) {
	entries, err := d.disk.List(d.join(name))
	for _, e := range entries {
		digits, ok := strings.CutSuffix(e.Name, stampSuffix)
		if id, err := hex.DecodeString(digits); ok && err == nil && len(id) == len(topic) {
			topic = messages.UUID(id)
		} else {
			others++
		}
	}
	return topic, others, err
}

// Partition returns the path of a partition's folder, which it makes if need be.
// That takes no fsync: the log syncs the folder along with its first data. A
// folder of another topic with the same name is renamed aside, and one with no
// stamp is refused with [ErrForeign], unless the list of logs names it.
func (d *Dir) Partition(topic string, id messages.PartitionID) (string, error) {
	name, err := folderName(topic, id.Index)
	if err != nil {
		return "", err
	}
	path, stampPath := d.join(name), d.join(name, hex.EncodeToString(id.Topic[:])+stampSuffix)
	// At a restart nearly every folder is there, and finding its stamp costs less than listing it.
	if vfs.With(d.disk, stampPath, vfs.ReadOnly, func(vfs.File) error { return nil }) == nil {
		return path, nil
	}
	d.names.Lock()
	defer d.names.Unlock()
	stamp, others, err := d.inspect(name)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		// Finish any removal that failed half way, since nothing retries it once the replica is back.
		if err = d.removeAside(id, deletedSuffix); err == nil {
			err = d.disk.Mkdir(path)
		}
	case err != nil:
	case stamp.IsZero() && others > 0 && !d.listed(id):
		err = fmt.Errorf("%s: %w: troupe did not write it; move it away", path, ErrForeign)
	case stamp.IsZero():
	case stamp == id.Topic:
		return path, nil
	default:
		if err = d.checkCase(name); err == nil {
			err = d.moveAside(name, messages.PartitionID{Topic: stamp, Index: id.Index}, straySuffix)
		}
		if err == nil {
			err = d.disk.Mkdir(path)
		}
	}
	if err == nil {
		err = vfs.WriteFile(d.disk, stampPath, nil)
	}
	if err != nil {
		return "", err
	}
	return path, nil
}

// checkCase keeps a file system that ignores case from passing off another live topic's folder as a stray.
func (d *Dir) checkCase(name string) error {
	entries, err := d.disk.List(d.path)
	if contains(entries, name) {
		return nil
	}
	return errors.Join(err, fmt.Errorf("%s: this file system cannot tell it from the folder of a topic whose name differs only in case", d.join(name)))
}

// moveAside durably gives a folder a name that no partition can have.
func (d *Dir) moveAside(name string, id messages.PartitionID, suffix string) error {
	for n := 0; ; n++ {
		aside := d.asidePath(id, n, suffix)
		if _, err := d.disk.List(aside); err == nil {
			continue
		} else if !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if err := d.disk.Rename(d.join(name), aside); err != nil {
			return err
		}
		return d.disk.SyncDir(d.path)
	}
}

// Remove durably deletes a partition's folder, also one that was renamed aside. It
// leaves a folder of that name with another stamp alone. No log may be open on it.
func (d *Dir) Remove(topic string, id messages.PartitionID) error {
	name, err := folderName(topic, id.Index)
	if err != nil {
		return err
	}
	d.mu.Lock()
	delete(d.extents, id)
	d.mu.Unlock()
	// The rename comes first, so that a crash cannot leave half a log under its name.
	d.names.Lock()
	stamp, _, err := d.inspect(name)
	if err == nil && stamp == id.Topic {
		err = d.moveAside(name, id, deletedSuffix)
	} else if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	d.names.Unlock()
	if err != nil {
		return err
	}
	for _, suffix := range []string{deletedSuffix, straySuffix} {
		if err := d.removeAside(id, suffix); err != nil {
			return err
		}
	}
	return d.disk.SyncDir(d.path)
}

func (d *Dir) removeAside(id messages.PartitionID, suffix string) error {
	for n := 0; ; n++ {
		aside := d.asidePath(id, n, suffix)
		if _, err := d.disk.List(aside); errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		if err := d.disk.RemoveAll(aside); err != nil {
			return err
		}
	}
}

func (d *Dir) asidePath(id messages.PartitionID, n int, suffix string) string {
	return d.join(fmt.Sprintf("%x-%d.%d%s", id.Topic[:], id.Index, n, suffix))
}

// finishRemovals finishes those that a crash interrupted.
func (d *Dir) finishRemovals(entries []vfs.Entry) error {
	for _, e := range entries {
		digits, _, _ := strings.Cut(e.Name, "-")
		if id, err := hex.DecodeString(digits); err == nil && len(id) == len(messages.UUID{}) && e.IsDir && strings.HasSuffix(e.Name, deletedSuffix) {
			if err := d.disk.RemoveAll(d.join(e.Name)); err != nil {
				return err
			}
		}
	}
	return nil
}

// Partitions lists the stamped partition folders, by name.
func (d *Dir) Partitions() ([]Folder, error) {
	d.names.Lock()
	defer d.names.Unlock()
	entries, err := d.disk.List(d.path)
	if err != nil {
		return nil, err
	}
	var folders []Folder
	for _, e := range entries {
		dash := strings.LastIndexByte(e.Name, '-')
		index, err := strconv.ParseInt(e.Name[dash+1:], 10, 32)
		if !e.IsDir || dash <= 0 || err != nil {
			continue
		}
		stamp, others, err := d.inspect(e.Name)
		if err != nil {
			return nil, err
		}
		if !stamp.IsZero() {
			folders = append(folders, Folder{Topic: e.Name[:dash], ID: messages.PartitionID{Topic: stamp, Index: int32(index)}, Used: others > 0})
		}
	}
	return folders, nil
}
