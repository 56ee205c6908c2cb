package kafkaapi

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/wire"
)

const (
	// maxBacklog bounds the answers that a client has not read. At the bound no more
	// requests start. Each answer counts responseOverhead more than its length.
	maxBacklog       = 1 << 20
	responseOverhead = 256
	// A region under copyBelow bytes is copied: reading it costs less than the two
	// more system calls and packets that sendfile needs.
	copyBelow = 32 << 10
	// maxWrite is the most that is gathered for one write.
	maxWrite = 256 << 10
)

// outbox writes a socket's answers, in order and as many at a time as are ready.
//
// One of three goroutines writes. While the reader is busy with requests the outbox
// is corked, and the reader writes afterwards. An actor that brings the last answer
// due writes it itself if the socket takes it at once and it has no batches. All else
// goes to the connection's writer, which is started when first needed. So no actor
// ever waits for a client, or for the disk on a client's behalf.
type outbox struct {
	socket  *socket
	backlog atomic.Int64 // changed under mu

	mu      sync.Mutex
	queue   []*Response
	corks   int
	writing bool
	closed  bool
	task    func(*stage.Carrier)
	kick    chan struct{} // nil until the writer is started
	writer  sync.WaitGroup

	// These belong to whoever set writing.
	spare    []*Response
	gathered []byte
}

func (o *outbox) init(s *socket) { o.socket = s }

func (o *outbox) full() bool  { return o.backlog.Load() >= maxBacklog }
func (o *outbox) empty() bool { return o.backlog.Load() == 0 }

func weight(r *Response) int64 { return int64(r.Len() + responseOverhead) }

func (o *outbox) send(response *Response, more bool) {
	o.mu.Lock()
	if o.closed {
		o.mu.Unlock()
		response.Release()
		return
	}
	o.backlog.Add(weight(response))
	busy := o.corks > 0 || o.writing
	if busy || more || len(o.queue) > 0 || len(response.regions) > 0 {
		o.queue = append(o.queue, response)
		if !busy {
			o.wakeWriter()
		}
		o.mu.Unlock()
		return
	}
	o.writing = true
	o.mu.Unlock()

	response.sent = o.socket.link.tryWrite(response.frame)

	o.mu.Lock()
	o.writing = false
	if response.sent < len(response.frame) && !o.closed {
		o.queue = slices.Insert(o.queue, 0, response)
	} else {
		o.backlog.Add(-weight(response))
		response.Release()
	}
	if len(o.queue) > 0 {
		o.wakeWriter()
	}
	o.mu.Unlock()
	o.socket.retry()
}

func (o *outbox) schedule(task func(*stage.Carrier)) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.closed {
		o.task = task
		o.wakeWriter()
	}
}

// wakeWriter is called under mu, before close.
func (o *outbox) wakeWriter() {
	if o.kick == nil {
		o.kick = make(chan struct{}, 1)
		o.writer.Go(o.runWriter)
	}
	select {
	case o.kick <- struct{}{}:
	default:
	}
}

func (o *outbox) runWriter() {
	var carrier stage.Carrier
	for range o.kick {
		o.mu.Lock()
		task := o.task
		o.task = nil
		o.corks++
		o.mu.Unlock()
		if task != nil {
			task(&carrier)
			carrier.Run()
		}
		o.uncork()
	}
}

func (o *outbox) cork() {
	o.mu.Lock()
	o.corks++
	o.mu.Unlock()
}

// uncork writes what has queued up, unless someone else is at it. It may block.
func (o *outbox) uncork() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.corks--
	if o.writing {
		return
	}
	o.writing = true
	for len(o.queue) > 0 {
		batch := o.queue
		o.queue = o.spare[:0]
		o.mu.Unlock()

		var total int64
		for _, response := range batch {
			total += weight(response)
		}
		err := o.write(batch, int(total))
		for _, response := range batch {
			response.Release()
		}
		if err != nil {
			o.socket.broken(err)
		}
		clear(batch)

		o.mu.Lock()
		o.spare = batch
		o.backlog.Add(-total)
		if err != nil {
			o.discard()
		}
		o.socket.retry()
	}
	o.writing = false
}

// write sends responses of at most size bytes in all.
func (o *outbox) write(batch []*Response, size int) error {
	if first := batch[0]; len(batch) == 1 && len(first.regions) == 0 && size <= maxWrite {
		return o.socket.link.write(first.frame[first.sent:], false)
	}
	buffer := wire.NewBuffer(min(size, maxWrite))
	o.gathered = buffer.B[:0]
	defer func() {
		o.gathered = nil
		buffer.Release()
	}()
	for _, response := range batch {
		from := response.sent
		for _, region := range response.regions {
			if err := o.gather(response.frame[from:region.At]); err != nil {
				return err
			}
			if err := o.writeLease(region.Lease); err != nil {
				return err
			}
			from = region.At
		}
		if err := o.gather(response.frame[from:]); err != nil {
			return err
		}
	}
	return o.flush(false)
}

func (o *outbox) gather(bytes []byte) error {
	for len(bytes) > 0 {
		space, err := o.space(len(bytes))
		if err != nil {
			return err
		}
		bytes = bytes[copy(space, bytes):]
	}
	return nil
}

func (o *outbox) writeLease(lease messages.Lease) error {
	size := lease.Len()
	if link, ok := o.socket.link.(fileLink); ok && size >= copyBelow {
		if fd, position, ok := lease.Descriptor(); ok {
			if err := o.flush(true); err != nil {
				return err
			}
			o.socket.work.moved.Add(int64(size))
			return link.sendFile(fd, position, size)
		}
	}
	for offset := 0; offset < size; {
		space, err := o.space(size - offset)
		if err != nil {
			return err
		}
		if err := readLease(lease, space, offset); err != nil {
			return err
		}
		offset += len(space)
	}
	return nil
}

// space claims up to n bytes at the end of what is gathered.
func (o *outbox) space(n int) ([]byte, error) {
	if len(o.gathered) == cap(o.gathered) {
		if err := o.flush(true); err != nil {
			return nil, err
		}
	}
	from := len(o.gathered)
	o.gathered = o.gathered[:from+min(n, cap(o.gathered)-from)]
	return o.gathered[from:], nil
}

func (o *outbox) flush(more bool) error {
	bytes := o.gathered
	o.gathered = bytes[:0]
	if len(bytes) == 0 {
		return nil
	}
	o.socket.work.moved.Add(int64(len(bytes)))
	return o.socket.link.write(bytes, more)
}

// discard drops the queue and all later answers. The caller holds mu.
func (o *outbox) discard() {
	for _, response := range o.queue {
		o.backlog.Add(-weight(response))
		response.Release()
	}
	o.queue, o.closed = nil, true
}

// close waits for the writer. The socket must be closed already.
func (o *outbox) close() {
	o.mu.Lock()
	o.discard()
	if o.kick != nil {
		close(o.kick)
	}
	o.mu.Unlock()
	o.writer.Wait()
}
