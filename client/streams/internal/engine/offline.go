package engine

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/troupe-mq/troupe/client/streams/internal/state"
)

// Offline runs a plan with no broker, as if every topic had one partition.
type Offline struct {
	Directory *Directory
	// Written has what was sent to the user's topics.
	Written map[string][]Record

	env     *Env
	backend state.Backend
	tasks   []*Task
	kvs     [][]state.KV
	queues  map[string]*queue
}

type queue struct {
	records []Record
	offset  int64
}

func (q *queue) next(r *Record) (bool, error) {
	if len(q.records) == 0 {
		return false, nil
	}
	*r, q.records = q.records[0], q.records[1:]
	r.Offset = q.offset
	q.offset++
	return true, nil
}

// NewOffline starts every task, with empty stores. It sets the env's Send.
func NewOffline(env *Env) (*Offline, error) {
	backend, err := openBackend(env.Config)
	if err != nil {
		return nil, err
	}
	o := &Offline{Directory: NewDirectory(env.Plan), Written: map[string][]Record{}, env: env, backend: backend, queues: map[string]*queue{}}
	env.Send = o.send
	for _, subtopology := range env.Plan.Subtopologies {
		for _, topic := range env.Plan.topics(subtopology) {
			o.queues[topic] = new(queue)
		}
		o.kvs = append(o.kvs, kvsOf(backend, subtopology, 0))
		o.Directory.list(subtopology, 0, 1, o.kvs[len(o.kvs)-1])
	}
	for _, kv := range slices.Concat(o.kvs...) {
		if err := kv.Clear(); err != nil {
			return nil, errors.Join(err, backend.Close())
		}
	}
	o.Restart()
	return o, nil
}

func kvsOf(backend state.Backend, subtopology *Subtopology, partition int32) (kvs []state.KV) {
	for _, n := range subtopology.stores {
		kvs = append(kvs, backend.KV(fmt.Sprint(n.store, "/", partition)))
	}
	return kvs
}

// Restart makes the tasks anew, from what they have committed.
func (o *Offline) Restart() {
	for _, t := range o.tasks {
		t.close()
	}
	o.tasks = nil
	for i, subtopology := range o.env.Plan.Subtopologies {
		var feeds []feed
		for _, topic := range o.env.Plan.topics(subtopology) {
			feeds = append(feeds, o.queues[topic])
		}
		o.tasks = append(o.tasks, newTask(o.env, subtopology, 0, o.kvs[i], feeds))
	}
}

func (o *Offline) send(r *Record) error {
	kept := Record{Topic: r.Topic, Timestamp: r.Timestamp, Key: bytes.Clone(r.Key), Value: bytes.Clone(r.Value), Headers: slices.Clone(r.Headers)}
	if q := o.queues[r.Topic]; q != nil {
		q.records = append(q.records, kept)
	}
	if o.Writes(r.Topic) {
		o.Written[r.Topic] = append(o.Written[r.Topic], kept)
	}
	return nil
}

// Writes reports whether the application writes to a topic of the user's.
func (o *Offline) Writes(topic string) bool {
	return slices.Contains(o.env.Plan.Outputs, topic) || topic != "" && topic == o.env.DeadLetterTopic
}

// Add queues a record on an input topic.
func (o *Offline) Add(r Record) error {
	q := o.queues[r.Topic]
	if q == nil {
		return fmt.Errorf("the topology does not read topic %q", r.Topic)
	}
	q.records = append(q.records, r)
	return nil
}

// RunUntilIdle processes and commits until nothing is left to do.
func (o *Offline) RunUntilIdle() error {
	o.env.WallTime = o.env.Now().UnixMilli()
	for busy := true; busy; {
		busy = false
		for _, t := range o.tasks {
			for t.step() {
				busy = true
				if t.Cache.Full() {
					break
				}
				t.Cache.Trim()
			}
			t.forwardChanges()
			if t.failure != nil {
				return t.failure
			}
			if err := cmp.Or(o.commitStores(t), t.halt); err != nil {
				return err
			}
		}
	}
	return nil
}

func (o *Offline) commitStores(t *Task) error {
	o.Directory.mu.Lock()
	defer o.Directory.mu.Unlock()
	for _, n := range t.subtopology.stores {
		if err := t.Store(n).Commit(state.Checkpoint{}); err != nil {
			return err
		}
	}
	return nil
}

// Close closes the stores.
func (o *Offline) Close() error {
	for _, t := range o.tasks {
		o.Directory.unlist(t.subtopology, 0)
	}
	return o.backend.Close()
}
