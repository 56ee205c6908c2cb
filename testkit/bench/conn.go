package main

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/messages/wire"
	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

// loadTimeout is the Java client's default request timeout.
const loadTimeout = 30 * time.Second

const maxResponse = 128 << 20

// conn is a connection to a broker with as little client in it as can be, since
// the client shares the brokers' cores.
type conn struct {
	socket  net.Conn
	reader  *bufio.Reader
	timeout time.Duration
	frame   []byte
}

func dial(addr string, timeout time.Duration) (*conn, error) {
	socket, err := dialBroker(addr, timeout)
	if err != nil {
		return nil, err
	}
	return &conn{socket: socket, reader: bufio.NewReader(socket), timeout: timeout}, nil
}

// close ignores the error: every answer that matters has been read.
func (c *conn) close() { _ = c.socket.Close() }

func encode(request kmsg.Request) []byte {
	return kmsg.NewRequestFormatter(kmsg.FormatterClientID("bench")).AppendRequest(nil, request, 0)
}

func (c *conn) send(frame []byte) error {
	if err := c.socket.SetDeadline(time.Now().Add(c.timeout)); err != nil {
		return err
	}
	_, err := c.socket.Write(frame)
	return err
}

// receive decodes the next response. Its bytes are valid until the next call.
func (c *conn) receive(response kmsg.Response) error {
	var prefix [4]byte
	if _, err := io.ReadFull(c.reader, prefix[:]); err != nil {
		return err
	}
	size := binary.BigEndian.Uint32(prefix[:])
	if size > maxResponse {
		return fmt.Errorf("a response of %d bytes", size)
	}
	c.frame = slices.Grow(c.frame[:0], int(size))[:size]
	if _, err := io.ReadFull(c.reader, c.frame); err != nil {
		return err
	}
	_, err := wire.ParseResponse(c.frame, response)
	return err
}

func (c *conn) call(request kmsg.Request) (kmsg.Response, error) {
	if err := c.send(encode(request)); err != nil {
		return nil, err
	}
	response := request.ResponseKind()
	return response, c.receive(response)
}

// mustCall is [conn.call] for a request whose failure ends the line.
func mustCall[R kmsg.Response](t rig.T, c *conn, request kmsg.Request) R {
	response, err := c.call(request)
	rig.Check(t, err)
	return response.(R)
}

// produceRequest sends the same batch to each of the partitions, under acks=all.
func (c *conn) produceRequest(topic string, records batch.Batch, partitions ...int32) *kmsg.ProduceRequest {
	request := kmsg.NewPtrProduceRequest()
	request.Version, request.Acks, request.TimeoutMillis = 9, -1, int32(c.timeout.Milliseconds())
	request.Topics = []kmsg.ProduceRequestTopic{{Topic: topic}}
	for _, p := range partitions {
		request.Topics[0].Partitions = append(request.Topics[0].Partitions, kmsg.ProduceRequestTopicPartition{Partition: p, Records: records})
	}
	return request
}

// produce writes one batch and gives its offset.
func (c *conn) produce(topic string, partition int32, records batch.Batch) (int64, error) {
	response, err := c.call(c.produceRequest(topic, records, partition))
	if err != nil {
		return 0, err
	}
	produced := response.(*kmsg.ProduceResponse)
	if err := checkProduced(produced, 1); err != nil {
		return 0, err
	}
	return produced.Topics[0].Partitions[0].BaseOffset, nil
}

func checkProduced(response *kmsg.ProduceResponse, partitions int) error {
	if len(response.Topics) != 1 || len(response.Topics[0].Partitions) != partitions {
		return errors.New("a Produce response does not match its request")
	}
	for _, p := range response.Topics[0].Partitions {
		if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
			return fmt.Errorf("produce to partition %d: %w", p.Partition, err)
		}
	}
	return nil
}

func oneRecord(key, value []byte) batch.Batch {
	var builder batch.Builder
	builder.Add(time.Now().UnixMilli(), key, value)
	return builder.Build()
}

// consume reads a whole topic, which the consumers share as a group would, and
// checks that it holds exactly what was acknowledged.
func consume(leaders []string, topic string, consumers int, acknowledged recordCounts) (flow, error) {
	var (
		group errgroup.Group
		mu    sync.Mutex
		total flow
		read  = recordCounts{}
		start = time.Now()
	)
	for i := range consumers {
		for addr, partitions := range byLeader(leaders, i, consumers) {
			group.Go(func() error {
				var own flow
				seen := recordCounts{}
				err := readToEnd(addr, topic, partitions, func(partition int32, b batch.Batch) error {
					own.add(flow{bytes: int64(len(b)), records: int64(b.Count())})
					return seen.add(partition, b)
				})
				mu.Lock()
				defer mu.Unlock()
				total.add(own)
				maps.Copy(read, seen)
				return err
			})
		}
	}
	if err := group.Wait(); err != nil {
		return flow{}, err
	}
	total.elapsed = time.Since(start)
	return total, read.check(acknowledged)
}

// readToEnd visits each batch of the partitions from offset 0 to the high
// watermark.
func readToEnd(addr, topic string, partitions []int32, visit func(partition int32, b batch.Batch) error) error {
	c, err := dial(addr, loadTimeout)
	if err != nil {
		return err
	}
	defer c.close()
	return c.fetch(topic, partitions, false, visit)
}

// fetch reads from offset 0 with the Java consumer's default limits. If it is to
// follow the log, only an error ends it.
func (c *conn) fetch(topic string, partitions []int32, follow bool, visit func(partition int32, b batch.Batch) error) error {
	var wanted []kmsg.FetchRequestTopicPartition
	for _, index := range partitions {
		p := kmsg.NewFetchRequestTopicPartition()
		p.Partition, p.PartitionMaxBytes = index, 1<<20
		wanted = append(wanted, p)
	}
	request := kmsg.NewPtrFetchRequest()
	request.Version, request.ReplicaID, request.MaxBytes = 12, -1, 50<<20
	request.MinBytes, request.MaxWaitMillis = 1, 500
	for lastBatch := time.Now(); len(wanted) > 0; {
		request.Topics = []kmsg.FetchRequestTopic{{Topic: topic, Partitions: wanted}}
		response, err := c.call(request)
		if err != nil {
			return err
		}
		topics := response.(*kmsg.FetchResponse).Topics
		if len(topics) != 1 {
			return errors.New("a Fetch response does not match its request")
		}
		for _, got := range topics[0].Partitions {
			i := slices.IndexFunc(wanted, func(p kmsg.FetchRequestTopicPartition) bool { return p.Partition == got.Partition })
			if i < 0 {
				return fmt.Errorf("a Fetch response has partition %d, which was not asked for", got.Partition)
			}
			from := wanted[i].FetchOffset
			if wanted[i].FetchOffset, err = visitBatches(&got, from, visit); err != nil {
				return fmt.Errorf("fetch %s-%d: %w", topic, got.Partition, err)
			}
			// A broker may leave a slow partition to a later response, and give -1 as its high watermark.
			if wanted[i].FetchOffset > from {
				lastBatch = time.Now()
			} else if !follow && time.Since(lastBatch) > loadTimeout {
				return fmt.Errorf("%s-%d gives no batch at offset %d, with the high watermark at %d", topic, got.Partition, from, got.HighWatermark)
			}
			if !follow && got.HighWatermark >= 0 && wanted[i].FetchOffset >= got.HighWatermark {
				wanted = slices.Delete(wanted, i, i+1)
			}
		}
	}
	return nil
}

func visitBatches(p *kmsg.FetchResponseTopicPartition, offset int64, visit func(int32, batch.Batch) error) (next int64, err error) {
	if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
		return 0, err
	}
	next = offset
	for rest := p.RecordBatches; len(rest) > 0; {
		var b batch.Batch
		b, rest, err = batch.Split(rest)
		if errors.Is(err, batch.ErrTruncated) {
			break // the size limit may cut the last batch
		} else if err != nil {
			return 0, err
		}
		if err := visit(p.Partition, b); err != nil {
			return 0, err
		}
		next = b.NextOffset()
	}
	return next, nil
}

// eachRecord visits every record of one partition.
func (g *target) eachRecord(topic string, partition int32, visit func(*batch.Record)) error {
	leaders, err := g.leaders(topic)
	if err != nil {
		return err
	}
	return readToEnd(leaders[partition], topic, []int32{partition}, func(_ int32, b batch.Batch) error {
		return errors.Join(b.Verify(), b.Each(func(r *batch.Record) bool {
			visit(r)
			return true
		}))
	})
}
