package local

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/troupe-mq/troupe/messages/registry"
)

// The file has one bucket. Its keys are big-endian sequence numbers, and its
// values are entries in the form of [registry.EncodeStored]. The first entry is a
// snapshot, the others are deltas, and the last one's head is the log's.
//
// The file's folder is not synced: a file that a power cut takes away is rebuilt
// from the brokers' own copies.
var logBucket = []byte("log")

type entry struct {
	Head registry.Head `msgpack:"head"`
	Data []byte        `msgpack:"data"`
}

type file struct {
	db *bolt.DB
}

func openFile(path string, options Options) (*file, registry.MetadataLog, error) {
	var log registry.MetadataLog
	if err := os.MkdirAll(filepath.Dir(path), 0o750); err != nil {
		return nil, log, fmt.Errorf("make the registry's folder: %w", err)
	}
	f := &file{}
	err := f.load(path, options, &log)
	if err == nil {
		return f, log, nil
	}
	if f.db != nil {
		err = errors.Join(err, f.db.Close())
	}
	switch {
	case errors.Is(err, bolterrors.ErrTimeout):
		err = fmt.Errorf("the data folder %s is in use by another process, which has locked %s", filepath.Dir(path), filepath.Base(path))
	case errors.Is(err, registry.ErrStoredDamaged), errors.Is(err, bolterrors.ErrInvalid), errors.Is(err, bolterrors.ErrChecksum):
		err = fmt.Errorf("the registry %s is damaged (%w): move it away, and it is rebuilt from the broker's copy", path, err)
	default:
		err = fmt.Errorf("open the registry %s: %w", path, err)
	}
	return nil, registry.MetadataLog{}, err
}

func (f *file) load(path string, options Options, log *registry.MetadataLog) (err error) {
	// bbolt trusts its pages, and meets a damaged one with a panic or a fault.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if reason := recover(); reason != nil {
			err = fmt.Errorf("%w: %v", registry.ErrStoredDamaged, reason)
		}
	}()
	f.db, err = bolt.Open(path, 0o600, &bolt.Options{Timeout: time.Millisecond, NoSync: options.NoSync, NoGrowSync: options.NoSync})
	if err != nil {
		return err
	}
	return f.db.View(func(tx *bolt.Tx) error {
		bucket := tx.Bucket(logBucket)
		if bucket == nil {
			return nil
		}
		return bucket.ForEach(func(_, value []byte) error {
			var e entry
			if err := registry.DecodeStored(value, &e); err != nil {
				return err
			}
			if log.Head == nil {
				log.Snapshot = e.Data
			} else {
				log.Deltas = append(log.Deltas, e.Data)
			}
			log.Head = &e.Head
			return nil
		})
	})
}

func (f *file) write(commit registry.Commit) error {
	value, err := registry.EncodeStored(entry{Head: commit.Head, Data: commit.Data})
	if err != nil {
		return err
	}
	err = f.db.Update(func(tx *bolt.Tx) error {
		if commit.Snapshot && tx.Bucket(logBucket) != nil {
			if err := tx.DeleteBucket(logBucket); err != nil {
				return err
			}
		}
		bucket, err := tx.CreateBucketIfNotExists(logBucket)
		if err != nil {
			return err
		}
		return bucket.Put(binary.BigEndian.AppendUint64(nil, uint64(commit.Head.Position.Sequence)), value)
	})
	if err != nil {
		return fmt.Errorf("write the registry %s: %w", f.db.Path(), err)
	}
	return nil
}

func (f *file) close() error {
	if err := f.db.Close(); err != nil {
		return fmt.Errorf("close the registry: %w", err)
	}
	return nil
}
