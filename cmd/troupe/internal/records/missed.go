package records

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/client"
)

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
