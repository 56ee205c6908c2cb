// Package disk keeps a stream application's state in Pebble, so that it may be larger
// than memory and need not be restored after a restart. Only programs that import this
// package link Pebble. Its API is stable.
//
// The folder is a cache of the changelog topics. It may be deleted while its application is stopped.
package disk

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"path/filepath"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"

	"github.com/troupe-mq/troupe/client/streams"
	"github.com/troupe-mq/troupe/client/streams/internal/engine"
	"github.com/troupe-mq/troupe/client/streams/internal/state"
)

// Config says where state is kept. It needs Dir.
type Config struct {
	// Dir gets a folder named after the application. Each copy needs a Dir of its own.
	Dir string
	// MemoryBytes is about what Pebble may use for all stores together, beside the
	// application's CacheBytes. The default is 32 MiB, and the least is 1 MiB.
	MemoryBytes int
	// Logger gets Pebble's errors. The default is [slog.Default].
	Logger *slog.Logger
}

// Storage returns a value for [streams.Config]. The folder is opened, and locked, by [streams.App.Run].
func Storage(config Config) streams.Storage {
	return engine.NewStorage(func(application string) (state.Backend, error) { return open(config, application) })
}

// formatKey has the version of the folder's layout. Every other key is a store's name and partition, a zero
// byte and one of that store's keys. Pebble's blocks have checksums.
const formatKey, format = "\x00format", "1"

// entryOverhead is about what an entry takes in a memory table, beside its bytes.
const entryOverhead = 64

// backend throttles its own writes. Pebble retries a failed flush for ever, and a write that Pebble stalled
// meanwhile could not be cancelled.
type backend struct {
	db *pebble.DB
	// health ends with the first failure of Pebble's work in the background.
	health context.Context
	// unflushed counts the bytes written since the last flush began, and flushEvery is when the next does.
	unflushed, flushEvery int
	// flushed is closed when the last flush has ended, or is nil before the first.
	flushed <-chan struct{}
}

func open(config Config, application string) (state.Backend, error) {
	memory := cmp.Or(config.MemoryBytes, 32<<20)
	if config.Dir == "" || memory < 1<<20 {
		return nil, errors.New("disk config: Dir must be set, and MemoryBytes be at least 1 MiB")
	}
	dir := filepath.Join(config.Dir, application)
	options := &pebble.Options{
		// A crash loses the latest batches, each with its checkpoint, and the changelog has them.
		DisableWAL: true,
		// Memory tables are charged to the cache.
		CacheSize: int64(memory), MemTableSize: uint64(min(memory/4, 256<<20)),
		MemTableStopWritesThreshold: math.MaxInt32,
		// The version is pinned, so that a newer Pebble does not upgrade the files.
		FormatMajorVersion: pebble.FormatColumnarBlocks,
		Logger:             logger{cmp.Or(config.Logger, slog.Default())},
	}
	// By default damage is fatal. This way the read fails, and Run returns its error.
	options.EventListener = &pebble.EventListener{DataCorruption: func(info pebble.DataCorruptionInfo) {
		options.Logger.Errorf("%v: delete %s to restore it from the changelogs", info, dir)
	}}
	health, fail := context.WithCancelCause(context.Background())
	options.EventListener.BackgroundError = func(err error) {
		if !errors.Is(err, pebble.ErrCancelledCompaction) {
			fail(fmt.Errorf("keeping the state in %s: %w", dir, err))
		}
	}
	options.Levels[0].FilterPolicy = bloom.FilterPolicy(10)
	db, err := pebble.Open(dir, options)
	if err != nil {
		return nil, fmt.Errorf("opening the state in %s, which no other copy may use: %w", dir, err)
	}
	b := &backend{db: db, health: health, flushEvery: int(options.MemTableSize) / 8 * 7}
	found, err := kv{backend: b}.Get(formatKey)
	if err == nil && found == nil {
		err = db.Set([]byte(formatKey), []byte(format), pebble.NoSync)
	} else if err == nil && string(found) != format {
		err = fmt.Errorf("it has format %q, which needs a newer release of this library", found)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("opening the state in %s: %w", dir, err), db.Close())
	}
	return b, nil
}

func (b *backend) KV(name string) state.KV { return kv{b, name + "\x00"} }

func (b *backend) Close() error {
	err := b.flush()
	if err == nil {
		err = b.awaitFlush()
	}
	return errors.Join(err, b.db.Close())
}

// flush starts a flush, after waiting for the previous one.
func (b *backend) flush() (err error) {
	if err = b.awaitFlush(); err == nil {
		b.unflushed = 0
		b.flushed, err = b.db.AsyncFlush()
	}
	return err
}

func (b *backend) awaitFlush() error {
	if b.flushed != nil {
		select {
		case <-b.flushed:
		case <-b.health.Done():
		}
	}
	return context.Cause(b.health)
}

type kv struct {
	*backend
	prefix string
}

func (s kv) key(buf []byte, key string) []byte { return append(append(buf, s.prefix...), key...) }

func (s kv) Get(key string) ([]byte, error) {
	value, closer, err := s.db.Get(s.key(nil, key))
	if errors.Is(err, pebble.ErrNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	value = append([]byte{}, value...)
	return value, closer.Close()
}

func (s kv) Scan(lower, upper string, visit func(string, []byte) bool) error {
	if lower >= upper {
		return nil
	}
	it, err := s.db.NewIter(&pebble.IterOptions{LowerBound: s.key(nil, lower), UpperBound: s.key(nil, upper)})
	if err != nil {
		return err
	}
	for more := it.First(); more; more = it.Next() {
		value, err := it.ValueAndErr()
		if value == nil {
			value = []byte{}
		}
		if err != nil || !visit(string(it.Key()[len(s.prefix):]), value) {
			return errors.Join(err, it.Close())
		}
	}
	return it.Close()
}

func (s kv) Apply(changes []state.Change) (err error) {
	batch := s.db.NewBatch()
	defer func() { err = errors.Join(err, batch.Close()) }()
	var key []byte
	for _, c := range changes {
		key = s.key(key[:0], c.Key)
		if c.Value == nil {
			err = batch.Delete(key, nil)
		} else {
			err = batch.Set(key, c.Value, nil)
		}
		if err != nil {
			return err
		}
	}
	if err := context.Cause(s.health); err != nil {
		return err
	}
	s.unflushed += batch.Len() + entryOverhead*len(changes)
	if err := batch.Commit(pebble.NoSync); err != nil || s.unflushed < s.flushEvery {
		return err
	}
	return s.flush()
}

func (s kv) Clear() error {
	end := []byte(s.prefix)
	end[len(end)-1]++
	return s.db.DeleteRange([]byte(s.prefix), end, pebble.NoSync)
}

type logger struct{ *slog.Logger }

func (l logger) Infof(format string, args ...any) {
	l.Debug("pebble", "message", fmt.Sprintf(format, args...))
}

func (l logger) Errorf(format string, args ...any) {
	l.Error("pebble", "message", fmt.Sprintf(format, args...))
}

// Fatalf must not return.
func (l logger) Fatalf(format string, args ...any) { panic("pebble: " + fmt.Sprintf(format, args...)) }
