package peerlink

import (
	"bufio"
	"context"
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

// stallCheckInterval is how long a fetch waits for the reply function of the last one to return.
const stallCheckInterval = 10 * time.Millisecond

var (
	errFetchUnderWay = errors.New("a fetch is already under way on this link")
	fetchFormatter   = kmsg.NewRequestFormatter(kmsg.FormatterClientID("troupe-follower"))
)

// fetchLink implements [peer.FetchLink] with one goroutine, which owns the
// connection and takes one request at a time. That goroutine also runs the replicas
// that a response is for, so it is replaced if one of them stalls.
type fetchLink struct {
	address string
	network *Network
	ctx     context.Context
	cancel  context.CancelFunc
	next    chan fetch // It holds at most one fetch, as busy ensures.

	mu          sync.Mutex
	busy        bool
	correlation int32
	request     []byte // Reused: only the fetch under way points into it.
	// replying is true while the goroutine is in a reply function, and checking while a call of
	// checkStall is due. owner numbers the goroutine that has the connection, and grows when it is replaced.
	replying, checking bool
	owner              int

	conn        net.Conn
	reader      *bufio.Reader
	stopClosing func() bool
}

type fetch struct {
	request     []byte
	version     int16
	correlation int32
	deadline    time.Time
	reply       func(*kmsg.FetchResponse, messages.Releaser, error)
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
		l.planCheck()
	}
	l.mu.Unlock()
	if err != nil {
		reply(nil, nil, peerError(l.address, err))
	}
}

func (l *fetchLink) Close() { l.cancel() }

// planCheck sets the timer if a fetch waits for a reply function to return. That is usual and
// brief, so the timer is left to expire and not stopped each time. The caller holds mu.
func (l *fetchLink) planCheck() {
	if l.busy && l.replying && !l.checking {
		l.checking = true
		waiting := l.correlation
		time.AfterFunc(stallCheckInterval, func() { l.checkStall(waiting) })
	}
}

// checkStall gives the connection to a new goroutine if the same fetch is still waiting.
func (l *fetchLink) checkStall(waiting int32) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.checking = false
	if l.busy && l.replying && l.correlation == waiting {
		l.replying = false
		l.owner++
		l.network.running.Go(l.run)
	}
	l.planCheck()
}

func (l *fetchLink) run() {
	for {
		select {
		case f := <-l.next:
			if replaced := l.serve(f); replaced {
				return
			}
		case <-l.ctx.Done():
			l.disconnect()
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

func (l *fetchLink) serve(f fetch) (replaced bool) {
	response, buffer, err := l.exchange(f)
	if err != nil {
		l.disconnect()
		err = peerError(l.address, err)
	}
	l.mu.Lock()
	l.busy, l.replying = false, true
	owner := l.owner
	l.mu.Unlock()
	f.reply(response, buffer, err)
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.owner == owner {
		l.replying = false
	}
	return l.owner != owner
}

func (l *fetchLink) disconnect() {
	if l.conn != nil {
		l.stopClosing()
		hangUp(l.conn)
		l.conn, l.reader = nil, nil
	}
}

func (l *fetchLink) exchange(f fetch) (*kmsg.FetchResponse, messages.Releaser, error) {
	if l.conn == nil {
		ctx, cancel := context.WithDeadline(l.ctx, f.deadline)
		conn, err := l.network.connect(ctx, l.address, forFetching)
		cancel()
		if err != nil {
			return nil, nil, err
		}
		// The reader's 4 KiB let a small response arrive in one system call. Anything
		// past them goes from the socket straight into the pooled buffer.
		l.conn, l.reader, l.stopClosing = conn, bufio.NewReader(conn), closeWith(l.ctx, conn)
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
	// A leader has proved itself, so its length is believed: a buffer that grew
	// with the bytes received would copy them.
	buffer, err := wire.ReadFrame(r, maxFetchResponse)
	if err != nil {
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
