package secure

import (
	"cmp"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"sync"
	"time"

	"github.com/troupe-mq/troupe/messages/wire"
)

const (
	// readAhead is the ciphertext that one read takes from a busy socket. The transport's
	// credit does not count it, so it is kept to a few records.
	readAhead = 64 << 10
	// writeAhead is the buffer for the ciphertext of one write, and maxPlaintext what
	// fits in it with the records' headers and tags.
	writeAhead   = 256 << 10
	maxPlaintext = writeAhead - 2<<10
	// oneRecord is the most plaintext in a record.
	oneRecord = 16 << 10
	// closeTimeout bounds Close's wait for a socket that is full.
	closeTimeout = 50 * time.Millisecond
)

// Conn is a TLS connection for bulk data. crypto/tls makes a system call for each
// record of 16 KiB, and gives one record to a Read. Conn makes one for many, through
// pooled buffers that an idle connection does not hold.
//
// As with crypto/tls, a Read may be tried again after a timeout, and a Write may not.
type Conn struct {
	*tls.Conn
	wire    *ciphertext
	reading sync.Mutex
	writing sync.Mutex
}

// Server gives the listening end of a connection. seen is what was already read from it.
func Server(socket net.Conn, config *tls.Config, seen []byte) *Conn {
	w := &ciphertext{Conn: socket, unread: seen}
	return &Conn{Conn: tls.Server(w, config), wire: w}
}

// Client gives the dialing end of a connection.
func Client(socket net.Conn, config *tls.Config) *Conn {
	w := &ciphertext{Conn: socket}
	return &Conn{Conn: tls.Client(w, config), wire: w}
}

// Read waits for one record, and adds those that have already been taken from the socket.
func (c *Conn) Read(p []byte) (int, error) {
	c.reading.Lock()
	defer c.reading.Unlock()
	n, err := c.Conn.Read(p)
	c.wire.bufferedOnly = true
	for err == nil && n < len(p) {
		var more int
		more, err = c.Conn.Read(p[n:])
		n += more
	}
	c.wire.bufferedOnly = false
	switch {
	case errors.Is(err, errDrained):
		err = nil
	case errors.Is(err, io.ErrUnexpectedEOF):
		err = io.EOF // frames state their lengths, so the caller knows if one was cut
	}
	return n, err
}

// Write sends p.
func (c *Conn) Write(p []byte) (n int, err error) {
	if err := c.Handshake(); err != nil {
		return 0, err
	}
	c.writing.Lock()
	defer c.writing.Unlock()
	if len(p) <= oneRecord {
		return c.Conn.Write(p)
	}
	for n < len(p) {
		// Pieces of equal size, so that none is a system call for a few bytes.
		left := len(p) - n
		pieces := (left + maxPlaintext - 1) / maxPlaintext
		piece := p[n : n+(left+pieces-1)/pieces]
		c.wire.cork()
		_, err := c.Conn.Write(piece)
		if err := cmp.Or(err, c.wire.uncork()); err != nil {
			return n, err
		}
		n += len(piece)
	}
	return n, nil
}

// CloseWrite tells the other end that nothing more will come, if it is listening.
func (c *Conn) CloseWrite() error {
	defer time.AfterFunc(closeTimeout, func() { _ = c.wire.Close() }).Stop() // Closing ends a write that is stuck.
	return c.Conn.CloseWrite()
}

// Close ends the connection, and any Read or Write that waits on it.
func (c *Conn) Close() error {
	_ = c.CloseWrite() // If this fails, closing the socket tells the other end as much.
	return c.wire.Close()
}

// errDrained is temporary, which tells crypto/tls that the connection is still good.
var errDrained net.Error = drainedError{}

type drainedError struct{}

func (drainedError) Error() string   { return "no more has been read from the socket" }
func (drainedError) Timeout() bool   { return false }
func (drainedError) Temporary() bool { return true }

// ciphertext is the socket as crypto/tls sees it.
type ciphertext struct {
	net.Conn

	// These belong to the reader. unread lies in ahead, if that is set.
	ahead        *wire.Buffer
	unread       []byte
	streaming    bool // the last read filled its buffer, so the socket probably has more
	bufferedOnly bool // Read must not go to the socket

	// A reader writes too, as when it answers a key update.
	mu       sync.Mutex
	gathered *wire.Buffer // nil unless corked
	err      error
}

func (w *ciphertext) Read(p []byte) (int, error) {
	if len(w.unread) == 0 {
		if w.bufferedOnly {
			return 0, errDrained
		}
		if !w.streaming { // This read may wait for long, so it gets no pooled buffer.
			n, err := w.Conn.Read(p)
			w.streaming = n == len(p)
			return n, err
		}
		w.ahead = wire.NewBuffer(readAhead)
		n, err := w.Conn.Read(w.ahead.B)
		w.unread, w.streaming = w.ahead.B[:n], n == readAhead
		if n == 0 {
			w.release()
			return 0, err
		}
	}
	n := copy(p, w.unread)
	w.unread = w.unread[n:]
	if len(w.unread) == 0 {
		w.release()
	}
	return n, nil
}

func (w *ciphertext) release() {
	if w.ahead != nil {
		w.ahead.Release()
	}
	w.ahead, w.unread = nil, nil
}

func (w *ciphertext) Write(p []byte) (n int, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if g := w.gathered; g != nil {
		if len(g.B)+len(p) <= cap(g.B) {
			g.B = append(g.B, p...)
			return len(p), nil
		}
		w.flush()
	}
	if w.err == nil {
		n, w.err = w.Conn.Write(p)
	}
	return n, w.err
}

func (w *ciphertext) cork() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.gathered = wire.NewBuffer(writeAhead)
	w.gathered.B = w.gathered.B[:0]
}

func (w *ciphertext) uncork() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.flush()
	w.gathered.Release()
	w.gathered = nil
	return w.err
}

// flush keeps its error, since no record may follow one that was cut short.
func (w *ciphertext) flush() {
	if w.err == nil && len(w.gathered.B) > 0 {
		_, w.err = w.Conn.Write(w.gathered.B)
	}
	w.gathered.B = w.gathered.B[:0]
}
