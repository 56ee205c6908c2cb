package storage

import (
	"cmp"
	"hash/fnv"
	"log/slog"
	"sync"

	"github.com/troupe-mq/troupe/storage/vfs"
)

// StoreOptions are the bounds that a broker's logs share. Zero selects a default.
type StoreOptions struct {
	// MaxOpenFiles caps the cache of open files, 1,024 by default. When leases pin
	// that many, further reads are copied into memory.
	MaxOpenFiles int
	// ScrubBytesPerSecond paces the scrub of all logs together, 8 MiB by default.
	ScrubBytesPerSecond int64
	// CleanerBytes bounds the key table of compaction, 128 MiB by default. A key
	// takes 48 bytes; more keys than fit take more passes.
	CleanerBytes int64
	// Spend is asked before compaction, or the copy of records to set aside, writes so many bytes, and may refuse. It may be nil.
	Spend  func(bytes int64) bool
	Logger *slog.Logger
}

// diskWorkers bounds the goroutines, and so the threads, that wait on the disk.
const diskWorkers = 32

// Store opens logs and holds what they share. It is safe for concurrent use.
type Store struct {
	disk    vfs.FS
	options StoreOptions
	files   fileCache
	// workers, checks and cleaner are semaphores. One compaction runs at a time, so that
	// CleanerBytes bounds the broker and not each log.
	workers, checks, cleaner chan struct{}

	mu      sync.Mutex
	folders map[string]*folder
	// scrubFree is when the next step of any scrub may start; scrubSeen is the last clock reading.
	scrubFree, scrubSeen int64
}

// NewStore gives a store with no open log.
func NewStore(disk vfs.FS, options StoreOptions) *Store {
	options.MaxOpenFiles = cmp.Or(options.MaxOpenFiles, 1024)
	options.ScrubBytesPerSecond = cmp.Or(options.ScrubBytesPerSecond, 8<<20)
	options.CleanerBytes = cmp.Or(options.CleanerBytes, 128<<20)
	options.Logger = cmp.Or(options.Logger, slog.New(slog.DiscardHandler))
	s := &Store{
		disk: disk, options: options, folders: map[string]*folder{},
		workers: make(chan struct{}, diskWorkers), checks: make(chan struct{}, maxChecks), cleaner: make(chan struct{}, 1),
	}
	s.files.init(disk, options)
	return s
}

// Open recovers the log in a folder, which must exist. It blocks. An earlier Log
// of that folder stops working, and its jobs are waited out. A damaged log opens
// without an error: see [Log.Damage]. For an empty folder Open writes nothing.
func (s *Store) Open(dir string, config Config, now int64) (*Log, error) {
	f, generation := s.claim(dir)
	l := &Log{folder: f, generation: generation, config: config.bounded(), now: now, inherited: never}
	err := f.exclusively(generation, func() error {
		c, err := (&recovery{folder: f, config: l.config, now: now, limit: never, verify: true}).run()
		if err == nil {
			l.install(c)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return l, nil
}

// Release blocks until no job touches the folder, and keeps any from starting.
// Call it before the folder is removed or renamed.
func (s *Store) Release(dir string) {
	f, generation := s.claim(dir)
	f.access.Lock()
	defer f.access.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	if f.generation.Load() == generation && s.folders[dir] == f {
		delete(s.folders, dir)
	}
}

// Close stops every log without syncing it, waits for running jobs, and closes
// the files that no lease holds.
func (s *Store) Close() error {
	s.mu.Lock()
	folders := make([]*folder, 0, len(s.folders))
	for _, f := range s.folders {
		f.generation.Add(1)
		folders = append(folders, f)
	}
	s.mu.Unlock()
	for _, f := range folders {
		f.access.Lock()
		f.access.Unlock() //nolint:staticcheck // Taking the lock is the wait.
	}
	return s.files.close()
}

func (s *Store) claim(dir string) (*folder, uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f := s.folders[dir]
	if f == nil {
		hash := fnv.New32a()
		hash.Write([]byte(dir))
		f = &folder{store: s, disk: s.disk, dir: dir, spread: int64(hash.Sum32())}
		s.folders[dir] = f
	}
	return f, f.generation.Add(1)
}

// reserveScrub gives the time at which a scrub may read so many bytes.
func (s *Store) reserveScrub(bytes, now int64) int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	if now < s.scrubSeen-minute {
		s.scrubFree = now
	}
	start := max(s.scrubFree, now)
	s.scrubFree, s.scrubSeen = start+bytes*1000/s.options.ScrubBytesPerSecond, now
	return start
}
