package streams

import (
	"context"
	"errors"
	"time"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/client/streams/internal/engine"
)

// Config says how to run a topology. Only Name is needed.
type Config struct {
	// Name is shared by the copies of an application. It is their consumer group, and
	// the start of their internal topics' names. A new name starts from nothing.
	Name string
	// ExactlyOnce commits results, state and input offsets in one transaction. Otherwise
	// the records since the last commit may count twice after a failure, though none is lost.
	ExactlyOnce bool
	// Storage is where committed state is kept. The default is memory.
	Storage Storage
	// CacheBytes bounds the memory for recently used state and for changes that have not
	// committed. When changes fill half of it, they commit early. The default is 16 MiB.
	CacheBytes int
	// CommitInterval is how often work is committed. The default is 100 ms. A longer one merges more changes
	// to a key into one record, and delays results.
	CommitInterval time.Duration
	// EveryUpdate has tables pass on every change at once. By default they pass on each
	// key's last change at a commit, which ends in the same result with fewer records.
	EveryUpdate bool
	// MaxIdle is how long a task with several inputs waits for an empty one, in case its producer is only
	// slow. By default it does not wait. A task always waits for records that a broker is known to have.
	MaxIdle time.Duration

	// A bad record is one that cannot be deserialized or serialized, has no valid time, or
	// makes a function return an error. By default it ends Run with a [*RecordError].
	// SkipBadRecords logs it and goes on. DeadLetterTopic, which must exist, takes it
	// instead, with the headers that [client.LoopConfig] lists.
	SkipBadRecords  bool
	DeadLetterTopic string

	// Replicas is for the internal topics. The default is the brokers' default.replication.factor.
	Replicas int16
	// Compression is for all that the application writes. The default is none.
	Compression client.Compression
	// InstanceID makes this copy a static member, and must be unique. A copy that restarts within
	// SessionTimeout gets its tasks back without a rebalance. If it does not return, its tasks are stalled
	// for that long.
	InstanceID string
	// SessionTimeout is how long a silent copy keeps its tasks. The default is 45 s.
	SessionTimeout time.Duration
	// TransactionTimeout is how long a crashed copy can block the readers of its output. Processing one
	// record must take less. The default is CommitInterval plus 10 s.
	TransactionTimeout time.Duration
	// CloseTimeout is how long Run may take to commit and leave once its context has ended. The default is 30 s.
	CloseTimeout time.Duration
}

// Storage is a place for state. The zero value is memory, and package disk returns another.
type Storage = engine.Storage

var (
	// ErrNotCopartitioned means that topics whose records meet in a join or a store have
	// different numbers of partitions. The error's text names them.
	ErrNotCopartitioned = engine.ErrNotCopartitioned
	// ErrNotHere means that a key's state is with another copy, or is being restored.
	ErrNotHere = engine.ErrNotHere
)

// RecordError reports the bad record that has stopped an application. The application
// meets it again when it next runs.
type RecordError struct {
	// Topic is empty, and Offset is -1, for a timer or for the result of an aggregate.
	Topic     string
	Partition int32
	Offset    int64
	Err       error
}

func (e *RecordError) Error() string { return (*engine.BadRecord)(e).Error() }

func (e *RecordError) Unwrap() error { return e.Err }

// App is one copy of an application. It is safe for concurrent use.
type App struct{ engine *engine.App }

// New checks a topology and a config. It does no I/O. One topology may serve many apps.
func New(c *client.Client, t *Topology, config Config) (*App, error) {
	env, err := engine.NewEnv((*engine.Graph)(t), engine.Config(config))
	if err != nil {
		return nil, err
	}
	return &App{engine.NewApp(c, env)}, nil
}

// Run creates the internal topics, joins the other copies and processes records on the calling goroutine
// until ctx ends. Then it commits, leaves the group, closes its stores and returns nil. It keeps running
// through rebalances and broker failures.
//
// An error needs fixing before a retry can succeed. It is a [*RecordError], [ErrNotCopartitioned], a missing
// topic, a broker's refusal or a disk failure. No data is lost, and Run may be called again. Close the client
// only after Run has returned.
func (a *App) Run(ctx context.Context) error {
	err := a.engine.Run(ctx)
	if bad, ok := errors.AsType[*engine.BadRecord](err); ok {
		return (*RecordError)(bad)
	}
	return err
}

// State is the committed state of the tasks that one copy is running. See [Table.Get].
type State engine.Directory

// State returns the app's state, which stays current.
func (a *App) State() *State { return (*State)(a.engine.Directory) }

// Stats is what one copy has done since it was made. Records count once their work has committed.
type Stats struct {
	// Processed counts the records read from inputs and repartition topics, except those that could not be
	// decoded.
	Processed int64
	// Late counts the records that came too late: once for each window that they missed,
	// and once if a join no longer keeps records of their time.
	Late int64
	// NullKeys counts the records that a stateful operator dropped for having a null key.
	NullKeys int64
	// Bad counts the bad records that were skipped or sent to the dead-letter topic.
	Bad int64
	// Restored counts the changelog records that were read, and Rollbacks the times that
	// the copy went back to its last commit.
	Restored, Rollbacks int64
	// Running and Restoring count the tasks that the copy has now.
	Running, Restoring int
}

// Stats returns the app's counts.
func (a *App) Stats() Stats { return Stats(a.engine.Stats()) }
