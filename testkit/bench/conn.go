package main

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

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
