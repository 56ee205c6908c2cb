package metadata

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/rights"
	"github.com/troupe-mq/troupe/messages/table"
)

// kind ties a field of [Image] to the fields of [Delta] that carry its changes.
type kind struct {
	// diff adds to d what turns before into after.
	diff func(before, after *Image, d *Delta)
	// apply replaces the field in im, which is a shallow copy of the image before d.
	apply func(im *Image, d *Delta) error
}

// kinds has an entry for each kind of metadata. Drafts, deltas and snapshots need no
// other code for it, and TestEveryFieldSurvives fails for a field that has no entry.
var kinds = []kind{
	valueKind(func(im *Image, d *Delta) (*string, *string) { return &im.ClusterID, &d.ClusterID }),
	valueKind(func(im *Image, d *Delta) (*int64, *int64) { return &im.NextProducerID, &d.NextProducerID }),
	valueKind(func(im *Image, d *Delta) (*messages.UUID, *messages.UUID) { return &im.Access.Decoy, &d.Access.Decoy }),
	tableKind(func(im *Image, d *Delta) tableFields[Removal] {
		return tableFields[Removal]{table: &im.Removals, put: &d.Removals, deleted: &d.EndedRemovals}
	}),
	tableKind(func(im *Image, d *Delta) tableFields[rights.ACL] {
		return tableFields[rights.ACL]{table: &im.Access.ACLs, put: &d.Access.ACLs, deleted: &d.Access.DeletedACLs}
	}),
	tableKind(func(im *Image, d *Delta) tableFields[rights.User] {
		return tableFields[rights.User]{table: &im.Access.Users, put: &d.Access.Users, tombstone: rights.User.Key}
	}),
	tableKind(func(im *Image, d *Delta) tableFields[rights.Quota] {
		return tableFields[rights.Quota]{table: &im.Access.Quotas, put: &d.Access.Quotas, tombstone: rights.Quota.Key}
	}),
	{diffBootstrapped, applyBootstrapped},
	{diffController, applyController},
	{diffBrokers, applyBrokers},
	{diffTopics, applyTopics},
	{diffConfigs, applyConfigs},
}

// valueKind describes a single value. A delta holds zero if the value has not changed,
// so the value can never return to zero.
func valueKind[T comparable](fields func(*Image, *Delta) (inImage, inDelta *T)) kind {
	diff := func(before, after *Image, d *Delta) {
		was, _ := fields(before, d)
		if is, inDelta := fields(after, d); *is != *was {
			*inDelta = *is
		}
	}
	return kind{diff, func(im *Image, d *Delta) error {
		if inImage, inDelta := fields(im, d); *inDelta != *new(T) {
			*inImage = *inDelta
		}
		return nil
	}}
}

// tableFields locates a table in an image, and its changes in a delta.
type tableFields[T table.Row[T]] struct {
	table *table.Table[T]
	// put lists the new and changed rows. deleted lists the rows that they replace and the
	// rows that are gone, and is applied first.
	put, deleted *[]T
	// tombstone is for a table that has no list of deleted rows. It strips a row to its
	// key, and such a row in put deletes the one that has the key.
	tombstone func(T) T
}

// tableKind describes a table.
func tableKind[T table.Row[T]](fields func(*Image, *Delta) tableFields[T]) kind {
	diff := func(before, after *Image, d *Delta) {
		f := fields(after, d)
		var tombstones []T
		for was, is := range f.table.Changes(*fields(before, d).table) {
			if is != nil {
				*f.put = append(*f.put, *is)
			}
			if was != nil && f.tombstone == nil {
				*f.deleted = append(*f.deleted, *was)
			} else if is == nil {
				tombstones = append(tombstones, f.tombstone(*was))
			}
		}
		*f.put = append(*f.put, tombstones...)
	}
	return kind{diff, func(im *Image, d *Delta) error {
		f := fields(im, d)
		if f.tombstone == nil {
			*f.table = f.table.Without(*f.deleted...).With(*f.put...)
			return nil
		}
		for _, row := range *f.put {
			if reflect.DeepEqual(row, f.tombstone(row)) {
				*f.table = f.table.Without(row)
			} else {
				*f.table = f.table.With(row)
			}
		}
		return nil
	}}
}

func diffBootstrapped(before, after *Image, d *Delta) {
	for _, name := range after.Access.Bootstrapped {
		if !slices.Contains(before.Access.Bootstrapped, name) {
			d.Access.Bootstrapped = append(d.Access.Bootstrapped, name)
		}
	}
}

func applyBootstrapped(im *Image, d *Delta) error {
	im.Access.Bootstrapped = slices.Compact(slices.Sorted(slices.Values(slices.Concat(im.Access.Bootstrapped, d.Access.Bootstrapped))))
	return nil
}

func diffController(before, after *Image, d *Delta) {
	if after.Controller != before.Controller {
		d.Controller = new(after.Controller)
	}
}

func applyController(im *Image, d *Delta) error {
	if d.Controller != nil {
		im.Controller = *d.Controller
	}
	return nil
}

func diffBrokers(before, after *Image, d *Delta) {
	for _, b := range after.Brokers {
		if b != before.Broker(b.ID) {
			d.Brokers = append(d.Brokers, b)
		}
	}
	for _, b := range before.Brokers {
		if after.Broker(b.ID) == nil {
			d.Unregistered = append(d.Unregistered, b.ID)
		}
	}
}

func applyBrokers(im *Image, d *Delta) error {
	if slices.Contains(d.Brokers, nil) {
		return errors.New("a broker is empty")
	}
	for _, id := range d.Unregistered {
		im.Brokers = im.BrokersWithout(id)
	}
	for _, b := range d.Brokers {
		im.Brokers = im.BrokersWith(b)
	}
	return nil
}

func diffTopics(before, after *Image, d *Delta) {
	for was, is := range after.ChangedTopics(before) {
		if is == nil {
			d.DeletedTopics = append(d.DeletedTopics, was.ID)
			continue
		}
		change := TopicChange{ID: is.ID}
		if was == nil || !reflect.DeepEqual(was.header(), is.header()) {
			change.Header = is.header()
		}
		for i, p := range is.Partitions {
			if !p.Equal(was.Partition(int32(i))) {
				change.Partitions = append(change.Partitions, PartitionChange{int32(i), p})
			}
		}
		if change.Header != nil || change.Partitions != nil {
			d.Topics = append(d.Topics, change)
		}
	}
}

// header returns a copy of the topic without its ID and partitions.
func (t *Topic) header() *Topic {
	header := *t
	header.ID, header.Partitions = messages.UUID{}, nil
	return &header
}

func applyTopics(im *Image, d *Delta) error {
	for _, id := range d.DeletedTopics {
		t := im.TopicByID(id)
		if t == nil {
			return fmt.Errorf("it deletes topic %s, which does not exist", id)
		}
		im.Topics = im.Topics.Without(t)
	}
	for _, change := range d.Topics {
		before := im.TopicByID(change.ID)
		after, err := change.applyTo(before)
		switch {
		case err != nil:
			return fmt.Errorf("topic %s: %w", change.ID, err)
		case im.Topic(after.Name) != before:
			return errDuplicateTopic
		}
		im.Topics = im.Topics.With(after)
	}
	return nil
}

func diffConfigs(before, after *Image, d *Delta) {
	nodes := slices.AppendSeq(slices.Collect(maps.Keys(before.Configs)), maps.Keys(after.Configs))
	slices.Sort(nodes)
	for _, node := range slices.Compact(nodes) {
		if !maps.Equal(before.Configs[node], after.Configs[node]) {
			d.Configs = append(d.Configs, ConfigChange{node, after.Configs[node]})
		}
	}
}

func applyConfigs(im *Image, d *Delta) error {
	for _, c := range d.Configs {
		im.Configs = im.ConfigsWith(c.Node, c.Values)
	}
	return nil
}
