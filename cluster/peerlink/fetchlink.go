package peerlink

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/wire"
)

// maxFetchResponse stops a length that is garbage from being allocated.
const maxFetchResponse = 1 << 30

var (
	errFetchUnderWay = errors.New("a fetch is already under way on this link")
	fetchFormatter   = kmsg.NewRequestFormatter(kmsg.FormatterClientID("troupe-follower"))
)

// fetchLink implements [peer.FetchLink] with one goroutine, which owns the
// connection and takes one request at a time.
type fetchLink struct {
	address string
	connect connectFunc
	ctx     context.Context
	cancel  context.CancelFunc
	next    chan fetch // Holds at most the one fetch that busy admits.

	mu          sync.Mutex
	busy        bool
	correlation int32
	request     []byte // Reused: only the fetch under way points into it.

	conn   net.Conn
	reader *bufio.Reader
	keep   func() bool
}

type fetch struct {
	request     []byte
	version     int16
	correlation int32
	deadline    time.Time
	reply       func(*kmsg.FetchResponse, messages.Releaser, error)
}

func newFetchLink(ctx context.Context, address string, connect connectFunc) *fetchLink {
	l := &fetchLink{address: address, connect: connect, next: make(chan fetch, 1)}
	l.ctx, l.cancel = context.WithCancel(ctx)
	return l
}

// Fetch encodes the request before it returns, so the caller may reuse it.
func (l *fetchLink) Fetch(request *kmsg.FetchRequest, timeout time.Duration, reply func(*kmsg.FetchResponse, messages.Releaser, error)) {
	var err error
	l.mu.Lock()
	switch {
	case l.ctx.Err() != nil:
		err = errClosed
	case l.busy:
		err = errFetchUnderWay
	default:
		l.busy = true
		l.correlation++
		l.request = fetchFormatter.AppendRequest(l.request[:0], request, l.correlation)
		l.next <- fetch{l.request, request.Version, l.correlation, time.Now().Add(timeout), reply}
	}
	l.mu.Unlock()
	if err != nil {
		reply(nil, nil, peerError(l.address, err))
	}
}

func (l *fetchLink) Close() { l.cancel() }

func (l *fetchLink) run() {
	defer l.disconnect()
	for {
		select {
		case f := <-l.next:
			l.serve(f)
		case <-l.ctx.Done():
			// Past this lock Fetch sees that the link is closed, and queues nothing.
			l.mu.Lock()
			queued := l.busy
			l.mu.Unlock()
			if queued {
				(<-l.next).reply(nil, nil, peerError(l.address, errClosed))
			}
			return
		}
	}
}

func (l *fetchLink) serve(f fetch) {
	response, buffer, err := l.exchange(f)
	if err != nil {
		l.disconnect()
		err = peerError(l.address, err)
	}
	l.mu.Lock()
	l.busy = false
	l.mu.Unlock()
	f.reply(response, buffer, err)
}

func (l *fetchLink) disconnect() {
	if l.conn != nil {
		l.keep()
		hangUp(l.conn)
		l.conn, l.reader = nil, nil
	}
}

func (l *fetchLink) exchange(f fetch) (*kmsg.FetchResponse, messages.Releaser, error) {
	if l.conn == nil {
		ctx, cancel := context.WithDeadline(l.ctx, f.deadline)
		conn, err := l.connect(ctx, l.address, forFetching)
		cancel()
		if err != nil {
			return nil, nil, err
		}
		// The reader's 4 KiB let a small response arrive in one system call. Anything
		// past them goes from the socket straight into the pooled buffer.
		l.conn, l.reader, l.keep = conn, bufio.NewReader(conn), closeWith(l.ctx, conn)
	}
	if err := l.conn.SetDeadline(f.deadline); err != nil {
		return nil, nil, err
	}
	if _, err := l.conn.Write(f.request); err != nil {
		return nil, nil, err
	}
	return readFetchResponse(l.reader, f.version, f.correlation)
}

// readFetchResponse gives a response whose batches lie in the buffer.
func readFetchResponse(r io.Reader, version int16, correlation int32) (*kmsg.FetchResponse, messages.Releaser, error) {
	var head [4]byte
	if _, err := io.ReadFull(r, head[:]); err != nil {
		return nil, nil, err
	}
	size := binary.BigEndian.Uint32(head[:])
	if size > maxFetchResponse {
		return nil, nil, fmt.Errorf("a fetch response claims %d bytes", size)
	}
	// A leader has proved itself, so its length is believed: a buffer that grew
	// with the bytes received would copy them.
	buffer := wire.NewBuffer(int(size))
	if _, err := io.ReadFull(r, buffer.B); err != nil {
		buffer.Release()
		return nil, nil, err
	}
	response := kmsg.NewPtrFetchResponse()
	response.Version = version
	got, err := wire.ParseResponse(buffer.B, response)
	if err == nil && got != correlation {
		err = fmt.Errorf("the answer to fetch %d came in place of %d", got, correlation)
	}
	if err != nil {
		buffer.Release()
		return nil, nil, err
	}
	return response, buffer, nil
}
