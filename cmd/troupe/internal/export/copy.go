package export

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/client"
)

const (
	// pollMessages is low to bound memory, since a small compressed batch can hold huge records.
	pollMessages = 16
	// idleCheckInterval is how long a partition may give nothing before its topic is checked.
	idleCheckInterval = time.Second
)

// work takes partitions from the queue until it is empty.
func (j *job) work(ctx context.Context, queue <-chan task) (err error) {
	reader, err := client.NewReader(j.session.Client, client.ReaderConfig[[]byte, []byte]{
		// MaxWait is short because the next partition's first fetch waits for the previous
		// partition's last one, which the broker holds at the end of its log.
		Reset: client.ResetNever, Fetch: client.FetchConfig{MaxMessages: pollMessages, MaxWait: 10 * time.Millisecond},
	})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, reader.Close(ctx)) }()
	for t := range queue {
		for _, s := range t.spans {
			c := &copier{job: j, reader: reader, partition: t.partition, first: s.First, next: s.First, end: s.Last + 1}
			if err := c.copy(ctx); err != nil {
				return err
			}
		}
	}
	return nil
}

// copier exports one span of one partition.
type copier struct {
	*job
	reader    *client.Reader[[]byte, []byte]
	partition client.TopicPartition
	// first <= next <= end. The current file covers the offsets from first up to next.
	first, next, end int64

	// tempFile is nil until the current file has a record.
	tempFile       *tempFile
	encoder        encoder
	records, bytes int64
}

func (c *copier) copy(ctx context.Context) error {
	if err := c.reader.Assign(client.AtOffset(c.next), c.partition); err != nil {
		return err
	}
	defer c.reader.Unassign(c.partition)
	defer func() {
		if c.tempFile != nil {
			c.tempFile.discard()
		}
	}()
	for moved := time.Now(); c.next < c.end; {
		before := c.next
		if err := c.readForInterval(ctx); err != nil {
			return err
		}
		if c.next > before {
			moved = time.Now()
			continue
		}
		// A reader waits for ever for a topic that is gone, or a partition that is down.
		if err := c.checkTopic(ctx); err != nil {
			return err
		}
		if time.Since(moved) >= c.session.Timeout {
			return fmt.Errorf("%s gave nothing at offset %d for %v: see whether it has a leader, and run the export again", c.partition, c.next, c.session.Timeout)
		}
	}
	return c.endFile(ctx)
}

func (c *copier) readForInterval(ctx context.Context) error {
	bounded, cancel := context.WithTimeout(ctx, idleCheckInterval)
	defer cancel()
	for c.next < c.end {
		messages, err := c.reader.Poll(bounded)
		switch {
		case errors.Is(err, kerr.OffsetOutOfRange):
			err = c.handleOutOfRange(ctx, err)
		case err != nil && errors.Is(err, bounded.Err()):
			return ctx.Err()
		case err != nil:
			// A topic that is made again shows as a truncated log.
			if cause := c.checkTopic(ctx); cause != nil {
				return cause
			}
		default:
			err = c.take(ctx, messages)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// advance notes that all below an offset has been read.
func (c *copier) advance(to int64) {
	to = min(to, c.end)
	if to > c.next {
		c.offsetsRead.Add(to - c.next)
		c.next = to
	}
}

func (c *copier) take(ctx context.Context, messages []message) error {
	for i := range messages {
		m := &messages[i]
		c.advance(m.Offset)
		if m.Offset >= c.end {
			break
		}
		if c.window.holds(m.Timestamp) {
			if err := c.add(ctx, m); err != nil {
				return err
			}
		}
	}
	// The reader may be further on, past markers, aborted records and what compaction has removed.
	position, err := c.reader.Position(ctx, c.partition)
	c.advance(position.Next)
	return err
}

// add ends a full file only when another record comes, so that the last file takes in
// the markers and other empty offsets after it.
func (c *copier) add(ctx context.Context, m *message) (err error) {
	if c.bytes >= c.fileBytes {
		if err := c.endFile(ctx); err != nil {
			return err
		}
	}
	if c.tempFile == nil {
		dir := partitionDir(c.out, c.partition.Partition)
		if err := os.MkdirAll(dir, 0o777); err != nil {
			return err
		}
		if c.tempFile, err = newTempFile(dir); err != nil {
			return err
		}
		c.encoder = formats[c.format](c.tempFile)
	}
	c.records++
	c.bytes += approximateSize(m)
	return c.encoder.add(m)
}

// endFile publishes the current file, or notes that its offsets need none.
func (c *copier) endFile(ctx context.Context) error {
	covered, index := span{c.first, c.next - 1}, c.partition.Partition
	// Checking after the read proves that no record came from a newer topic of the same name.
	if err := c.checkTopic(ctx); err != nil {
		return err
	}
	c.first = c.next
	if c.tempFile == nil {
		c.update(func() { c.manifest.Empty[index] = append(c.manifest.Empty[index], covered) })
		return nil
	}
	if err := c.encoder.finish(); err != nil {
		return err
	}
	size, err := c.tempFile.publish(fileName(covered, c.format))
	if err != nil {
		return err
	}
	c.update(func() {
		c.result.Files++
		c.result.Records += c.records
		c.result.Bytes += size
	})
	c.tempFile, c.encoder, c.records, c.bytes = nil, nil, 0, 0
	return nil
}

// handleOutOfRange deals with a log that no longer has the next offset. What has been read is
// kept either way, as it may be the last copy.
func (c *copier) handleOutOfRange(ctx context.Context, cause error) error {
	starts, err := c.session.Admin.StartOffsets(ctx, c.topic.Name)
	if err != nil {
		return err
	}
	if err := c.endFile(ctx); err != nil {
		return err
	}
	lost, index := span{c.next, min(starts[c.partition], c.end) - 1}, c.partition.Partition
	switch {
	case lost.length() == 0:
		return fmt.Errorf("the log was cut short during the export: %w", cause)
	case !c.skipLost:
		return fmt.Errorf("offsets %d to %d of %s were deleted before they were exported: pass --skip-lost to go on without them", lost.First, lost.Last, c.partition)
	}
	c.update(func() {
		c.manifest.Lost[index] = append(c.manifest.Lost[index], lost)
		c.result.LostOffsets += lost.length()
	})
	c.advance(lost.Last + 1)
	c.first = c.next
	return c.reader.Seek(client.AtOffset(c.next), c.partition)
}
