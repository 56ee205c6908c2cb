package records

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/cli"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/display"
	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/messages/recordfmt"
)

const (
	// pollTimeout bounds a poll, since a position can reach the end without any record arriving.
	pollTimeout = 100 * time.Millisecond
	// periodicInterval is how often a member commits, and any other reader checks for new partitions.
	periodicInterval = time.Second
)

// Stored gives a message as the record that the log holds. The two share their bytes.
func Stored(m *client.Message[[]byte, []byte]) *batch.Record {
	r := &batch.Record{Offset: m.Offset, Timestamp: batch.NoTimestamp, Key: m.Key, Value: m.Value}
	if !m.Timestamp.IsZero() {
		r.Timestamp = m.Timestamp.UnixMilli()
	}
	for _, h := range m.Headers {
		r.Headers = append(r.Headers, batch.Header(h))
	}
	return r
}

// format is how a record is printed.
type format struct {
	asJSON, raw bool
	separator   string
}

func (f format) append(out []byte, m message) []byte {
	if f.asJSON {
		return append(out, display.SafeJSON(recordfmt.AppendLine(nil, m.Topic, m.Partition, Stored(&m)))...)
	}
	if f.separator != "" {
		out = append(f.appendField(out, m.Key), f.separator...)
	}
	return append(f.appendField(out, m.Value), '\n')
}

func (f format) appendField(out, data []byte) []byte {
	if f.raw {
		return append(out, data...)
	}
	return append(out, display.Safe(string(data))...)
}

// source is a reader or a consumer.
type source interface {
	Poll(context.Context) ([]message, error)
	Positions() map[client.TopicPartition]client.Offset
	Pause(...client.TopicPartition) error
	Seek(client.Position, ...client.TopicPartition) error
}

// printer prints records until it has done what was asked.
type printer struct {
	session *cli.Session
	format  format
	// limit is the number of records to print, or 0 for any.
	limit, count int64
	// ends is nil, or has the offset at which to stop in each partition that has not reached it.
	ends map[client.TopicPartition]int64
	out  []byte
	// missed is why the command must fail in the end, if records were skipped.
	missed error
	// periodic is called between polls, once in each periodicInterval.
	periodic func(context.Context) error

	// The rest is for a member of a group.
	consumer *client.Consumer[[]byte, []byte]
	group    string
	// emptied has the partitions that hold nothing, and in which the group has missed records.
	emptied []client.TopicPartition
	// printed has the offsets that are waiting to be committed. committed has an entry for each
	// partition from which anything has been printed: its last commit, or -1.
	printed, committed map[client.TopicPartition]client.Offset
}

func (t *printer) done() bool {
	return t.limit > 0 && t.count == t.limit || t.ends != nil && len(t.ends) == 0
}

func (t *printer) follow(ctx context.Context, from source) error {
	for lastActive, lastPeriodic := time.Now(), time.Now(); !t.done(); {
		polling, cancel := context.WithTimeout(ctx, pollTimeout)
		messages, err := from.Poll(polling)
		idle := err != nil && errors.Is(err, polling.Err())
		cancel()
		if err != nil && !idle {
			if err := t.reposition(ctx, from, err); err != nil {
				return err
			}
		}
		if err := t.print(from, messages); err != nil {
			return err
		}
		if ctx.Err() != nil {
			// Ctrl-C is the normal end of a read without --max or --until-end, and a failure of any other.
			if !t.done() && (t.limit > 0 || t.ends != nil) {
				return ctx.Err()
			}
			return t.missed
		}
		if !idle {
			lastActive = time.Now()
		} else if t.consumer == nil && len(t.ends) > 0 && time.Since(lastActive) > t.session.Timeout {
			// These records are known to exist. A group member gets no deadline, since it may be waiting for a rebalance.
			return fmt.Errorf("reading to the end, with %s to go: %w", display.Plural(len(t.ends), "partition"), context.DeadlineExceeded)
		}
		if !t.done() && time.Since(lastPeriodic) >= periodicInterval {
			if err := t.periodic(ctx); err != nil && ctx.Err() == nil {
				return err
			}
			lastPeriodic = time.Now()
		}
	}
	return t.missed
}

// reposition goes on after a poll has found no valid position, and notes any records that
// were missed. It gives any other error back.
func (t *printer) reposition(ctx context.Context, from source, err error) error {
	if cut, ok := errors.AsType[*client.TruncationError](err); ok {
		t.session.Warnf("%v", cut)
		t.lowerEnd(cut.Partition, cut.End)
		return nil
	}
	gone, ok := errors.AsType[*client.PartitionError](err)
	switch {
	case ok && errors.Is(err, kerr.OffsetOutOfRange):
		t.reportOutOfRange(ctx, gone.Partition, gone.Offset)
	case ok && errors.Is(err, client.ErrNoOffset): // A new group has missed nothing.
	default:
		return err
	}
	if err := from.Seek(client.AtStart(), gone.Partition); !errors.Is(err, client.ErrNotAssigned) {
		return err
	}
	return nil
}

// print writes the messages that lie within --max and --until-end. Their offsets may be
// committed only once that write has succeeded.
func (t *printer) print(from source, messages []message) error {
	t.out = t.out[:0]
	reached := from.Positions()
	held := map[client.TopicPartition]bool{}
	for _, m := range messages {
		tp := m.TopicPartition()
		end, open := t.ends[tp]
		if t.limit > 0 && t.count == t.limit || t.ends != nil && (!open || m.Offset >= end) {
			if !held[tp] {
				held[tp], reached[tp] = true, client.Offset{Next: m.Offset}
			}
			continue
		}
		if _, begun := t.committed[tp]; t.consumer != nil && !begun {
			t.committed[tp] = client.Offset{Next: -1}
		}
		t.out, t.count = t.format.append(t.out, m), t.count+1
	}
	if len(t.out) > 0 {
		if _, err := t.session.Stdout.Write(t.out); err != nil {
			return err
		}
	}
	for tp, at := range reached {
		end, open := t.ends[tp]
		if t.ends != nil && !open {
			continue // Its position may be past records that were held back.
		}
		// Other members stop when they see the end committed, so it is committed even if nothing was printed.
		ended := open && at.Next >= end
		if last, begun := t.committed[tp]; t.consumer != nil && (begun || ended) && at != last {
			t.printed[tp] = at
		}
		if ended {
			delete(t.ends, tp)
			if err := from.Pause(tp); err != nil && !errors.Is(err, client.ErrNotAssigned) {
				return err
			}
		}
	}
	return nil
}

func (t *printer) followInGroup(ctx context.Context, config client.ConsumerConfig[[]byte, []byte]) (err error) {
	t.group = config.Group
	t.periodic = func(ctx context.Context) error { return errors.Join(t.commit(ctx), t.dropFinishedByOthers(ctx)) }
	t.printed, t.committed = map[client.TopicPartition]client.Offset{}, map[client.TopicPartition]client.Offset{}
	forget := func(_ context.Context, partitions []client.TopicPartition) {
		for _, tp := range partitions {
			delete(t.printed, tp)
			delete(t.committed, tp)
		}
	}
	config.ManualCommit, config.OnLost = true, forget
	config.OnRevoked = func(ctx context.Context, partitions []client.TopicPartition) {
		if err := t.commit(ctx); err != nil {
			t.session.Warnf("some records will be read again: %v", err)
		}
		forget(ctx, partitions)
	}
	if t.consumer, err = client.NewConsumer(t.session.Client, config); err != nil {
		return err
	}
	err = t.follow(ctx, t.consumer)
	// What was printed is committed after a signal too, but not to a cluster that was given up on.
	if errors.Is(context.Cause(ctx), context.Canceled) {
		ctx = context.WithoutCancel(ctx)
	}
	err = errors.Join(err, t.commit(ctx))
	clear(t.printed)
	return errors.Join(err, t.consumer.Close(ctx))
}

func (t *printer) commit(ctx context.Context) error {
	if len(t.printed) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, t.session.Timeout)
	defer cancel()
	err := t.consumer.CommitOffsets(ctx, t.printed)
	if errors.Is(err, client.ErrEvicted) {
		t.session.Warnf("some records will be read again: %v", err)
	} else if err != nil {
		return err
	} else {
		maps.Copy(t.committed, t.printed)
	}
	clear(t.printed)
	return nil
}

// dropFinishedByOthers stops waiting for the partitions that other members have read to their ends.
func (t *printer) dropFinishedByOthers(ctx context.Context) error {
	mine := t.consumer.Assigned()
	others := slices.DeleteFunc(slices.Collect(maps.Keys(t.ends)), func(tp client.TopicPartition) bool { return slices.Contains(mine, tp) })
	if len(others) == 0 {
		return nil
	}
	offsets, err := t.session.Admin.GroupOffsets(ctx, t.group)
	for _, tp := range others {
		// Another member need never commit in a partition that has no records.
		if offsets[tp].Next >= t.ends[tp] || len(mine) > 0 && slices.Contains(t.emptied, tp) {
			delete(t.ends, tp)
		}
	}
	return err
}

// reportOutOfRange finds out on which side of its partition an offset lies.
func (t *printer) reportOutOfRange(ctx context.Context, tp client.TopicPartition, offset int64) {
	ctx, cancel := context.WithTimeout(ctx, t.session.Timeout)
	defer cancel()
	extents, _ := t.session.Admin.Extents(ctx, tp.Topic) // The first case covers a failure.
	switch extent, known := extents[tp]; {
	case !known:
		t.session.Warnf("%s has no offset %d, so reading goes on at the first record that is kept", tp, offset)
		t.missed = fmt.Errorf("records of %s, from offset %d on, may have been deleted before they were printed", tp, offset)
	case offset < extent.Start:
		t.reportDeleted(tp, offset)
	default:
		t.session.Warnf("offset %d is beyond the end of %s, so reading goes on at the first record that is kept", offset, tp)
		t.lowerEnd(tp, extent.End)
	}
}

func (t *printer) reportDeleted(tp client.TopicPartition, offset int64) {
	if !slices.Contains(t.emptied, tp) {
		t.session.Warnf("%s no longer has offset %d, so reading goes on at the first record that is kept", tp, offset)
	}
	t.missed = fmt.Errorf("records of %s, from offset %d on, were deleted before they were printed", tp, offset)
}

// lowerEnd stops waiting for the records that a partition has lost from its end.
func (t *printer) lowerEnd(tp client.TopicPartition, end int64) {
	if awaited, open := t.ends[tp]; open && end < awaited {
		t.ends[tp] = end
		t.missed = fmt.Errorf("%s lost its records from offset %d on before they were all printed", tp, end)
	}
}

// reportEmptied reports the partitions that were emptied before the group had read them. It
// also adds them to t.ends, so that their end is committed and the next run does not fail again.
func (t *printer) reportEmptied(ctx context.Context, group string, extents map[client.TopicPartition]client.Extent) error {
	var empty []client.TopicPartition
	for tp, extent := range extents {
		if extent.Start > 0 && extent.Start >= extent.End {
			empty = append(empty, tp)
		}
	}
	if len(empty) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, t.session.Timeout)
	defer cancel()
	offsets, err := t.session.Admin.GroupOffsets(ctx, group)
	if err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return err
	}
	for _, tp := range empty {
		if at, committed := offsets[tp]; committed && at.Next < extents[tp].Start {
			t.reportDeleted(tp, at.Next)
			t.ends[tp], t.emptied = extents[tp].Start, append(t.emptied, tp)
		}
	}
	return nil
}
