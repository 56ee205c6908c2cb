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

	site    *Site
	backend state.Backend
	tasks   []*Task
	shelves [][]state.Shelf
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

// NewOffline starts every task, with empty stores. It sets the site's Send.
func NewOffline(site *Site) (*Offline, error) {
	backend, err := openBackend(site.Config)
	if err != nil {
		return nil, err
	}
	o := &Offline{Directory: NewDirectory(site.Plan), Written: map[string][]Record{}, site: site, backend: backend, queues: map[string]*queue{}}
	site.Send = o.send
	for _, stage := range site.Plan.Stages {
		for _, topic := range site.Plan.topics(stage) {
			o.queues[topic] = new(queue)
		}
		o.shelves = append(o.shelves, shelvesOf(backend, stage, 0))
		o.Directory.list(stage, 0, 1, o.shelves[len(o.shelves)-1])
	}
	for _, shelf := range slices.Concat(o.shelves...) {
		if err := shelf.Clear(); err != nil {
			return nil, errors.Join(err, backend.Close())
		}
	}
	o.Restart()
	return o, nil
}

func shelvesOf(backend state.Backend, stage *Stage, partition int32) (shelves []state.Shelf) {
	for _, n := range stage.stores {
		shelves = append(shelves, backend.Shelf(fmt.Sprint(n.store, "/", partition)))
	}
	return shelves
}

// Restart makes the tasks anew, from what they have committed.
func (o *Offline) Restart() {
	for _, t := range o.tasks {
		t.close()
	}
	o.tasks = nil
	for i, stage := range o.site.Plan.Stages {
		var feeds []feed
		for _, topic := range o.site.Plan.topics(stage) {
			feeds = append(feeds, o.queues[topic])
		}
		o.tasks = append(o.tasks, newTask(o.site, stage, 0, o.shelves[i], feeds))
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
	return slices.Contains(o.site.Plan.Outputs, topic) || topic != "" && topic == o.site.DeadLetterTopic
}

// Add puts a record in an input, for Settle.
func (o *Offline) Add(r Record) error {
	q := o.queues[r.Topic]
	if q == nil {
		return fmt.Errorf("the topology does not read topic %q", r.Topic)
	}
	q.records = append(q.records, r)
	return nil
}

// Settle works and commits until nothing is left to do.
func (o *Offline) Settle() error {
	o.site.WallTime = o.site.Now().UnixMilli()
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
			t.announce()
			if t.failure != nil {
				return t.failure
			}
			if err := cmp.Or(o.shelve(t), t.halt); err != nil {
				return err
			}
		}
	}
	return nil
}

func (o *Offline) shelve(t *Task) error {
	o.Directory.mu.Lock()
	defer o.Directory.mu.Unlock()
	for _, n := range t.stage.stores {
		if err := t.Store(n).Shelve(state.Checkpoint{}); err != nil {
			return err
		}
	}
	return nil
}

// Close closes the stores.
func (o *Offline) Close() error {
	for _, t := range o.tasks {
		o.Directory.unlist(t.stage, 0)
	}
	return o.backend.Close()
}
