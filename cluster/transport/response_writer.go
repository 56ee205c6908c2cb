package transport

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

// responseWriter writes a socket's responses, in order and as many at a time as are ready.
//
// One of three goroutines writes. While the reader is starting requests, responses are held
// back (corked), and the reader writes them afterwards. An actor that brings the last response
// due writes it itself, if it has no batches and the socket takes it at once. Everything else
// goes to the connection's own writer goroutine, which is started when first needed. So no
// actor ever waits for a client, or for the disk on a client's behalf.
type responseWriter struct {
	socket  *socket
	backlog atomic.Int64 // changed under mu

	mu      sync.Mutex
	queue   []*Response
	corks   int
	writing bool
	closed  bool
	task    func(*stage.Carrier)
	wake    chan struct{} // nil until the writer is started
	writer  sync.WaitGroup

	// Only the goroutine that set writing touches these.
	spare    []*Response
	gathered []byte
}

func (w *responseWriter) full() bool { return w.backlog.Load() >= maxBacklog }

func backlogSize(r *Response) int64 { return int64(r.Len() + responseOverhead) }

func (w *responseWriter) send(response *Response, more bool) {
	w.mu.Lock()
	if w.closed {
		w.mu.Unlock()
		response.Release()
		return
	}
	w.backlog.Add(backlogSize(response))
	busy := w.corks > 0 || w.writing
	if busy || more || len(w.queue) > 0 || len(response.Regions) > 0 {
		w.queue = append(w.queue, response)
		if !busy {
			w.wakeWriter()
		}
		w.mu.Unlock()
		return
	}
	w.writing = true
	w.mu.Unlock()

	response.sent = w.socket.link.tryWrite(response.Frame)

	w.mu.Lock()
	w.writing = false
	if response.sent < len(response.Frame) && !w.closed {
		w.queue = slices.Insert(w.queue, 0, response)
	} else {
		w.backlog.Add(-backlogSize(response))
		response.Release()
	}
	if len(w.queue) > 0 {
		w.wakeWriter()
	}
	w.mu.Unlock()
	w.socket.retry()
}

func (w *responseWriter) schedule(task func(*stage.Carrier)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.closed {
		w.task = task
		w.wakeWriter()
	}
}

// wakeWriter is called under mu, before close.
func (w *responseWriter) wakeWriter() {
	if w.wake == nil {
		w.wake = make(chan struct{}, 1)
		w.writer.Go(w.runWriter)
	}
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

func (w *responseWriter) runWriter() {
	var carrier stage.Carrier
	for range w.wake {
		w.mu.Lock()
		task := w.task
		w.task = nil
		w.corks++
		w.mu.Unlock()
		if task != nil {
			task(&carrier)
			carrier.Run()
		}
		w.uncork()
	}
}

func (w *responseWriter) cork() {
	w.mu.Lock()
	w.corks++
	w.mu.Unlock()
}

// uncork writes what has queued up, unless another goroutine is writing. It may block.
func (w *responseWriter) uncork() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.corks--
	if w.writing {
		return
	}
	w.writing = true
	for len(w.queue) > 0 {
		batch := w.queue
		w.queue = w.spare[:0]
		w.mu.Unlock()

		var total int64
		for _, response := range batch {
			total += backlogSize(response)
		}
		err := w.write(batch, int(total))
		for _, response := range batch {
			response.Release()
		}
		if err != nil {
			w.socket.stop(err)
			w.socket.markDead()
		}
		clear(batch)

		w.mu.Lock()
		w.spare = batch
		w.backlog.Add(-total)
		if err != nil {
			w.discard()
		}
		w.socket.retry()
	}
	w.writing = false
}

// write sends responses of at most size bytes in all.
func (w *responseWriter) write(batch []*Response, size int) error {
	if first := batch[0]; len(batch) == 1 && len(first.Regions) == 0 && size <= maxWrite {
		return w.socket.link.write(first.Frame[first.sent:], false)
	}
	buffer := wire.NewBuffer(min(size, maxWrite))
	w.gathered = buffer.B[:0]
	defer func() {
		w.gathered = nil
		buffer.Release()
	}()
	for _, response := range batch {
		from := response.sent
		for _, region := range response.Regions {
			if err := w.gather(response.Frame[from:region.At]); err != nil {
				return err
			}
			if err := w.writeLease(region.Lease); err != nil {
				return err
			}
			from = region.At
		}
		if err := w.gather(response.Frame[from:]); err != nil {
			return err
		}
	}
	return w.flush(false)
}

func (w *responseWriter) gather(bytes []byte) error {
	for len(bytes) > 0 {
		space, err := w.space(len(bytes))
		if err != nil {
			return err
		}
		bytes = bytes[copy(space, bytes):]
	}
	return nil
}

func (w *responseWriter) writeLease(lease messages.Lease) error {
	size := lease.Len()
	if link, ok := w.socket.link.(fileLink); ok && size >= copyBelow {
		if fd, position, ok := lease.Descriptor(); ok {
			if err := w.flush(true); err != nil {
				return err
			}
			w.socket.work.moved.Add(int64(size))
			return link.sendFile(fd, position, size)
		}
	}
	for offset := 0; offset < size; {
		space, err := w.space(size - offset)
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
func (w *responseWriter) space(n int) ([]byte, error) {
	if len(w.gathered) == cap(w.gathered) {
		if err := w.flush(true); err != nil {
			return nil, err
		}
	}
	from := len(w.gathered)
	w.gathered = w.gathered[:from+min(n, cap(w.gathered)-from)]
	return w.gathered[from:], nil
}

func (w *responseWriter) flush(more bool) error {
	bytes := w.gathered
	w.gathered = bytes[:0]
	if len(bytes) == 0 {
		return nil
	}
	w.socket.work.moved.Add(int64(len(bytes)))
	return w.socket.link.write(bytes, more)
}

// discard drops the queue and all later answers. The caller holds mu.
func (w *responseWriter) discard() {
	for _, response := range w.queue {
		w.backlog.Add(-backlogSize(response))
		response.Release()
	}
	w.queue, w.closed = nil, true
}

// close waits for the writer. The socket must be closed already.
func (w *responseWriter) close() {
	w.mu.Lock()
	w.discard()
	if w.wake != nil {
		close(w.wake)
	}
	w.mu.Unlock()
	w.writer.Wait()
}
