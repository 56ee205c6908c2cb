package main

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

// preparePipe gives a pipe that is already running.
func preparePipe(t rig.T, _ int, _ []string) *rig.Cluster {
	b := &rig.Broker{ID: 1, Addr: rig.FreeAddr(t), Dir: t.TempDir()}
	b.Process = rig.NewProcess(t, "pipe", childCommand(t, "child-pipe", b.Addr, b.Dir)...)
	b.Launch()
	b.Await("the pipe", func() error { return b.Sees(1) })
	return &rig.Cluster{Brokers: []*rig.Broker{b}}
}

// servePipe takes the address to listen on and the folder for the logs.
func servePipe(args []string) error {
	p := &barePipe{dir: args[1], topics: map[string][]*pipeLog{}}
	listener, err := net.Listen("tcp", args[0])
	for err == nil {
		var socket net.Conn
		if socket, err = listener.Accept(); err == nil {
			go func() {
				if err := errors.Join(p.serve(socket), socket.Close()); !errors.Is(err, io.EOF) {
					fmt.Fprintln(os.Stderr, "pipe:", err)
				}
			}()
		}
	}
	return err
}

// barePipe is the least that a broker could do: read a frame, checksum it, append
// it to a file and answer, and serve reads by sendfile. It speaks just enough of
// Kafka's protocol for the generator, which it trusts.
type barePipe struct {
	dir string

	mu        sync.Mutex
	topics    map[string][]*pipeLog
	producers int64
}

type pipeLog struct {
	mu        sync.Mutex
	file      *os.File
	offsets   []int64 // where each batch starts
	positions []int64
	end, size int64
}

func (p *barePipe) logs(topic string) []*pipeLog {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.topics[topic]
}

func (p *barePipe) serve(socket net.Conn) error {
	reader := bufio.NewReader(socket)
	var frame, out []byte
	for {
		prefix, err := reader.Peek(4)
		if err != nil {
			return err
		}
		size := 4 + int(binary.BigEndian.Uint32(prefix))
		frame = slices.Grow(frame[:0], size)[:size]
		if _, err := io.ReadFull(reader, frame); err != nil {
			return err
		}
		header := kbin.Reader{Src: frame[4:]}
		request := kmsg.RequestForKey(header.Int16())
		request.SetVersion(header.Int16())
		out = kbin.AppendInt32(append(out[:0], 0, 0, 0, 0), header.Int32())
		header.UnsafeNullableString()
		if request.IsFlexible() {
			kmsg.SkipTags(&header)
			out = append(out, 0)
		}
		if err := request.ReadFrom(header.Src); err != nil {
			return err
		}
		response := request.ResponseKind()
		switch request := request.(type) {
		case *kmsg.FetchRequest:
			if err := p.fetch(socket, out, request); err != nil {
				return err
			}
			continue
		case *kmsg.ProduceRequest:
			err = p.produce(request, response.(*kmsg.ProduceResponse))
		default:
			err = p.administer(request, response)
		}
		if err != nil {
			return err
		}
		out = response.AppendTo(out)
		binary.BigEndian.PutUint32(out, uint32(len(out)-4))
		if _, err := socket.Write(out); err != nil {
			return err
		}
	}
}

func (p *barePipe) produce(request *kmsg.ProduceRequest, response *kmsg.ProduceResponse) error {
	topic := request.Topics[0]
	logs := p.logs(topic.Topic)
	answers := make([]kmsg.ProduceResponseTopicPartition, len(topic.Partitions))
	response.Topics = []kmsg.ProduceResponseTopic{{Topic: topic.Topic, Partitions: answers}}
	for i, part := range topic.Partitions {
		answers[i].Default()
		if err := logs[part.Partition].append(part.Records); err != nil {
			return err
		}
	}
	return nil
}

func (l *pipeLog) append(b batch.Batch) error {
	if err := b.Verify(); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	b.SetBaseOffset(l.end)
	l.offsets, l.positions = append(l.offsets, l.end), append(l.positions, l.size)
	l.end, l.size = b.NextOffset(), l.size+int64(len(b))
	_, err := l.file.Write(b)
	return err
}

// fetch answers at version 12. The response starts with out.
func (p *barePipe) fetch(socket net.Conn, out []byte, request *kmsg.FetchRequest) error {
	type region struct {
		header     []byte // what goes before it
		path       string
		from, size int64
	}
	topic := request.Topics[0]
	out = kbin.AppendCompactArrayLen(append(out, make([]byte, 10)...), 1) // after throttle, error and session
	out = kbin.AppendCompactArrayLen(kbin.AppendCompactString(out, topic.Topic), len(topic.Partitions))
	var regions []region
	total := int64(-4)
	for _, part := range topic.Partitions {
		l := p.logs(topic.Topic)[part.Partition]
		l.mu.Lock()
		from := l.size
		if i, found := slices.BinarySearch(l.offsets, part.FetchOffset); found {
			from = l.positions[i]
		}
		size, end := min(l.size-from, int64(part.PartitionMaxBytes)), l.end
		l.mu.Unlock()
		out = kbin.AppendInt16(kbin.AppendInt32(out, part.Partition), 0)
		out = kbin.AppendInt64(kbin.AppendInt64(kbin.AppendInt64(out, end), end), 0)
		out = kbin.AppendUvarint(kbin.AppendInt32(append(out, 0), -1), uint32(size)+1)
		regions, total = append(regions, region{out, l.file.Name(), from, size}), total+int64(len(out))+size
		out = []byte{0} // the partition's tags
	}
	out = append(out, 0, 0) // the topic's and the response's
	binary.BigEndian.PutUint32(regions[0].header, uint32(total)+uint32(len(out)))
	for _, r := range regions {
		file, err := os.Open(r.path)
		if err != nil {
			return err
		}
		_, headerErr := socket.Write(r.header)
		_, seekErr := file.Seek(r.from, io.SeekStart)
		_, sendErr := io.CopyN(socket, file, r.size) // by sendfile
		if err := errors.Join(headerErr, seekErr, sendErr, file.Close()); err != nil {
			return err
		}
	}
	_, err := socket.Write(out)
	return err
}

// administer answers the requests that surround a measurement.
func (p *barePipe) administer(request kmsg.Request, response kmsg.Response) (err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch response := response.(type) {
	case *kmsg.MetadataResponse:
		response.Brokers = []kmsg.MetadataResponseBroker{{NodeID: 1}}
		for _, asked := range request.(*kmsg.MetadataRequest).Topics {
			topic := kmsg.MetadataResponseTopic{Topic: asked.Topic}
			for i := range p.topics[*asked.Topic] {
				topic.Partitions = append(topic.Partitions, kmsg.MetadataResponseTopicPartition{Partition: int32(i), Leader: 1})
			}
			response.Topics = append(response.Topics, topic)
		}
	case *kmsg.CreateTopicsResponse:
		topic := request.(*kmsg.CreateTopicsRequest).Topics[0]
		response.Topics = make([]kmsg.CreateTopicsResponseTopic, 1)
		for i := range topic.NumPartitions {
			dir := filepath.Join(p.dir, fmt.Sprint(topic.Topic, "-", i))
			dirErr := os.Mkdir(dir, 0o755)
			file, fileErr := os.Create(filepath.Join(dir, "0.log"))
			p.topics[topic.Topic], err = append(p.topics[topic.Topic], &pipeLog{file: file}), errors.Join(err, dirErr, fileErr)
		}
	case *kmsg.DeleteTopicsResponse:
		topic := request.(*kmsg.DeleteTopicsRequest).TopicNames[0]
		response.Topics = make([]kmsg.DeleteTopicsResponseTopic, 1)
		for _, l := range p.topics[topic] {
			err = errors.Join(err, l.file.Close(), os.RemoveAll(filepath.Dir(l.file.Name())))
		}
		delete(p.topics, topic)
	case *kmsg.InitProducerIDResponse:
		p.producers++
		response.ProducerID = p.producers
	case *kmsg.ListOffsetsResponse: // asked only of a new topic
		response.Topics = []kmsg.ListOffsetsResponseTopic{{Partitions: make([]kmsg.ListOffsetsResponseTopicPartition, 1)}}
	default:
		err = fmt.Errorf("no answer to %s", kmsg.NameForKey(request.Key()))
	}
	return err
}
