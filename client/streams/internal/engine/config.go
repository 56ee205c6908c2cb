package engine

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/client/streams/internal/state"
)

// Config has the fields of streams.Config, which documents them.
type Config struct {
	Name               string
	ExactlyOnce        bool
	Storage            Storage
	CacheBytes         int
	CommitInterval     time.Duration
	EveryUpdate        bool
	MaxIdle            time.Duration
	SkipBadRecords     bool
	DeadLetterTopic    string
	Replicas           int16
	Compression        client.Compression
	InstanceID         string
	SessionTimeout     time.Duration
	TransactionTimeout time.Duration
	CloseTimeout       time.Duration
}

// Storage is streams.Storage. Its zero value is memory.
type Storage struct {
	open func(application string) (state.Backend, error)
}

// NewStorage returns a storage that calls open.
func NewStorage(open func(application string) (state.Backend, error)) Storage {
	return Storage{open}
}

func openBackend(c Config) (state.Backend, error) {
	if c.Storage.open == nil {
		return state.Memory(), nil
	}
	return c.Storage.open(c.Name)
}

func (c Config) withDefaults() (Config, error) {
	var errs []error
	check := func(ok bool, format string, args ...any) {
		if !ok {
			errs = append(errs, fmt.Errorf(format, args...))
		}
	}
	check(min(c.CommitInterval, c.MaxIdle, c.SessionTimeout, c.TransactionTimeout, c.CloseTimeout) >= 0 && c.CacheBytes >= 0 && c.Replicas >= 0,
		"no duration, size or count may be negative")
	c.CacheBytes = cmp.Or(c.CacheBytes, 16<<20)
	c.CommitInterval = cmp.Or(c.CommitInterval, 100*time.Millisecond)
	c.SessionTimeout = cmp.Or(c.SessionTimeout, 45*time.Second)
	c.TransactionTimeout = cmp.Or(c.TransactionTimeout, c.CommitInterval+10*time.Second)
	c.CloseTimeout = cmp.Or(c.CloseTimeout, 30*time.Second)
	check(c.Name != "", "Name is empty: it names the application's group and internal topics")
	check(!c.SkipBadRecords || c.DeadLetterTopic == "", "set SkipBadRecords or DeadLetterTopic, not both")
	check(c.TransactionTimeout > c.CommitInterval, "TransactionTimeout, %v, must exceed CommitInterval, %v", c.TransactionTimeout, c.CommitInterval)
	check(c.SessionTimeout >= 10*time.Millisecond && c.SessionTimeout.Milliseconds() <= math.MaxInt32, "SessionTimeout must be from 10 ms to 24 days")
	check(c.Compression >= client.NoCompression && c.Compression <= client.Zstd, "%d is not one of the Compression constants", c.Compression)
	if c.DeadLetterTopic != "" {
		errs = append(errs, nameError("DeadLetterTopic", c.DeadLetterTopic))
	}
	if c.InstanceID != "" {
		errs = append(errs, nameError("InstanceID", c.InstanceID))
	}
	return c, errors.Join(errs...)
}

// NewEnv checks a graph and a config. The caller sets Logger, Now and Send.
func NewEnv(g *Graph, config Config) (*Env, error) {
	config, err := config.withDefaults()
	if err != nil {
		return nil, fmt.Errorf("streams config: %w", err)
	}
	plan, err := Compile(g, config.Name)
	if err != nil {
		return nil, fmt.Errorf("topology: %w", err)
	}
	for _, subtopology := range plan.Subtopologies {
		if slices.Contains(plan.topics(subtopology), config.DeadLetterTopic) {
			return nil, fmt.Errorf("streams config: the DeadLetterTopic %q is also read, so a bad record would go round for ever", config.DeadLetterTopic)
		}
	}
	return &Env{Config: config, Plan: plan, Cache: state.NewCache(config.CacheBytes)}, nil
}
