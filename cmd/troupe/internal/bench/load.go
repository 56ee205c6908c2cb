package bench

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/cli"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/display"
)

const (
	// poolBytes is far more than a batch, so that no codec finds one value in another.
	poolBytes = 8 << 20
	// progressEvery is the number of records between two updates of the progress bar.
	progressEvery = 256
)

type throughput struct {
	Seconds float64       `json:"seconds"`
	Records display.Count `json:"records_per_second"`
	Bytes   display.Bytes `json:"bytes_per_second"`
}

type latency struct {
	Records int     `json:"records"`
	Median  float64 `json:"median_ms"`
	P99     float64 `json:"p99_ms"`
	Worst   float64 `json:"worst_ms"`
}

// values gives consecutive slices of a pool of random text.
type values struct {
	pool     []byte
	size, at int
}

func newValues(size int) *values {
	const alphabet = "abcdefghijklmnopqrstuvwxyz0123456789"
	v := &values{pool: make([]byte, poolBytes), size: size}
	for i := range v.pool {
		v.pool[i] = alphabet[rand.IntN(len(alphabet))]
	}
	return v
}

func (v *values) next() []byte {
	v.at += v.size
	if v.at > len(v.pool) {
		v.at = v.size
	}
	return v.pool[v.at-v.size : v.at]
}

type load struct {
	session  *cli.Session
	topic    string
	values   *values
	producer *client.Producer[[]byte, []byte]
	reader   *client.Reader[client.None, []byte]
}

func (l *load) record() client.Record[[]byte, []byte] {
	return client.Record[[]byte, []byte]{Topic: l.topic, Value: l.values.next()}
}

func (l *load) throughput(records int64, began time.Time) throughput {
	seconds := max(time.Since(began), time.Microsecond).Seconds()
	rate := float64(records) / seconds
	return throughput{seconds, display.Count(rate), display.Bytes(rate * float64(l.values.size))}
}

// write counts until the last acknowledgement.
func (l *load) write(ctx context.Context, records int64) (throughput, error) {
	bar := l.session.Progress("Writing", display.InItems)
	defer bar.Done()
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	failOnError := func(_ client.Result, err error) {
		if err != nil {
			fail(err)
		}
	}
	began := time.Now()
	for i := int64(0); i < records && ctx.Err() == nil; i++ {
		if i%progressEvery == 0 {
			bar.Set(i, records)
		}
		failOnError(client.Result{}, l.producer.SendFunc(ctx, l.record(), failOnError))
	}
	failOnError(client.Result{}, l.producer.Flush(ctx))
	return l.throughput(records, began), context.Cause(ctx)
}

func (l *load) read(ctx context.Context, records int64) (throughput, error) {
	bar := l.session.Progress("Reading", display.InItems)
	defer bar.Done()
	began := time.Now()
	if err := l.reader.AssignTopic(ctx, client.AtStart(), l.topic); err != nil {
		return throughput{}, err
	}
	err := l.receive(ctx, records, bar)
	return l.throughput(records, began), err
}

// receive reads exactly that many records.
func (l *load) receive(ctx context.Context, records int64, bar *display.Progress) error {
	var got int64
	for got < records {
		polling, cancel := context.WithTimeout(ctx, l.session.Timeout)
		messages, err := l.reader.Poll(polling)
		cancel()
		if err != nil {
			return fmt.Errorf("after %d of %d records: %w", got, records, err)
		}
		got += int64(len(messages))
		bar.Set(got, records)
	}
	if got > records {
		return fmt.Errorf("%d records came back where %d were sent", got, records)
	}
	return nil
}

// roundTrips sends each record when the one before it has been acknowledged and received.
func (l *load) roundTrips(ctx context.Context, records int64) (latency, error) {
	bar := l.session.Progress("Timing", display.InItems)
	defer bar.Done()
	millis := make([]float64, records)
	for i := range millis {
		bar.Set(int64(i), records)
		began := time.Now()
		if _, err := l.producer.Send(ctx, l.record()); err != nil {
			return latency{}, err
		}
		if err := l.receive(ctx, 1, nil); err != nil {
			return latency{}, err
		}
		millis[i] = time.Since(began).Seconds() * 1000
	}
	slices.Sort(millis)
	rank := func(share float64) float64 { return millis[int(math.Ceil(share*float64(records)))-1] }
	return latency{len(millis), rank(0.5), rank(0.99), rank(1)}, nil
}
