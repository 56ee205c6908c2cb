package records

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/cli"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/display"
	"github.com/troupe-mq/troupe/messages"
)

// redrawEvery is how often a command that waits looks at its progress.
const redrawEvery = 200 * time.Millisecond

// delivery tracks which lines of the input have been acknowledged.
type delivery struct {
	producer *client.Producer[[]byte, []byte]
	topic    string
	// failed is closed at the first failure.
	failed chan struct{}

	mu             sync.Mutex
	written, bytes int64
	// failure is that of the earliest line to fail, which is failedLine.
	failure    error
	failedLine int
	// lastLine is the latest that was written.
	lastLine int
}

// run calls feed, which sends the records, and waits for their results. A read of standard input
// cannot be cancelled, so after a failure or a signal feed may still be blocked in one.
func (d *delivery) run(ctx context.Context, s *cli.Session, feed func(context.Context) error) error {
	feeding, stop := context.WithCancel(ctx)
	defer stop()
	fed := make(chan error, 1)
	go func() { fed <- feed(feeding) }()
	err := d.await(ctx, s, fed)
	stop()
	// After a signal the buffered records are still delivered. After giving up on the cluster they are not.
	closing := ctx
	if errors.Is(context.Cause(ctx), context.Canceled) {
		closing = context.WithoutCancel(ctx)
	}
	closed := d.producer.Close(closing)

	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case d.failure != nil:
		err = d.failure
	case ctx.Err() != nil && s.Terminal.In:
		err = closed // Ctrl-C is one way for a person to say that there is no more.
	case ctx.Err() != nil:
		err = errors.New("interrupted")
	case err == nil:
		err = closed
	}
	switch {
	case err == nil:
		return nil
	case d.written == 0:
		return fmt.Errorf("%w (no record was acknowledged)", err)
	case d.failure != nil && d.lastLine > d.failedLine:
		return fmt.Errorf("%w (wrote %s: every line before that one, and some of those up to line %d)", err, display.Plural(d.written, "record"), d.lastLine)
	default:
		return fmt.Errorf("%w (wrote %s, up to line %d)", err, display.Plural(d.written, "record"), d.lastLine)
	}
}

func (d *delivery) await(ctx context.Context, s *cli.Session, fed <-chan error) error {
	var bar *display.Progress
	if !s.Terminal.In {
		bar = s.Progress("Writing", display.InBytes)
	}
	defer bar.Done()
	ticker := time.NewTicker(redrawEvery)
	defer ticker.Stop()
	for {
		select {
		case err := <-fed:
			return err
		case <-d.failed:
			return nil
		case <-ctx.Done():
			return nil
		case <-ticker.C:
			d.mu.Lock()
			done := d.bytes
			d.mu.Unlock()
			bar.Set(done, 0)
		}
	}
}

func (d *delivery) send(ctx context.Context, line int, r record) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	size := int64(len(r.Key) + len(r.Value))
	err := d.producer.SendFunc(ctx, r, func(_ client.Result, err error) { d.recordResult(line, size, err) })
	if err != nil && ctx.Err() == nil {
		d.recordResult(line, size, err)
	}
	return err
}

func (d *delivery) recordResult(line int, size int64, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if err == nil {
		d.written, d.bytes, d.lastLine = d.written+1, d.bytes+size, max(d.lastLine, line)
		return
	}
	if d.failure == nil {
		close(d.failed)
	} else if line > d.failedLine {
		return
	}
	d.failure, d.failedLine = fmt.Errorf("line %d: %w", line, d.explain(err, size)), line
}

func (d *delivery) explain(err error, size int64) error {
	switch {
	case errors.Is(err, kerr.MessageTooLarge) || errors.Is(err, kerr.RecordListTooLarge):
		return fmt.Errorf("a record of %v is more than the topic takes; raise that with 'troupe topic alter %s --set max.message.bytes=N'", display.Bytes(size), d.topic)
	case errors.Is(err, kerr.UnknownTopicOrPartition):
		return fmt.Errorf("there is no topic %q, and the cluster does not make topics on demand; see 'troupe topic create'", d.topic)
	case errors.Is(err, kerr.InvalidTopicException):
		return fmt.Errorf("%q cannot be written to: a topic's name has up to %d letters, digits, dots, underscores and hyphens, and is not an internal one", d.topic, messages.MaxTopicName)
	case errors.Is(err, client.ErrNoSuchPartition):
		return fmt.Errorf("%w; choose another with --partition, or with --json let the keys decide with --repartition", err)
	default:
		return err
	}
}

func (d *delivery) summary(acks client.Acks, isNew bool) string {
	d.mu.Lock()
	defer d.mu.Unlock()
	verb, topic := "Wrote", d.topic
	if acks == client.AcksNone {
		verb = "Sent, without acknowledgement,"
	}
	if isNew && d.written > 0 {
		topic = "the new topic " + topic
	}
	return fmt.Sprintf("%s %s (%v) to %s.", verb, display.Plural(d.written, "record"), display.Bytes(d.bytes), topic)
}
