package peerlink

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"github.com/troupe-mq/troupe/messages/peer"
)

// A call connection carries frames, with numbers in big-endian order:
//
//	body length(4) type(1) call ID(8) message kind(2) body
//
// A reader skips a type that it does not know, and answers a kind that it does
// not know with a failure, so a newer release may add either.
const headerSize = 15

type frameType byte

const (
	frameRequest frameType = iota + 1
	frameAnswer
	frameFailure // The body is the reason, as text.
	frameProbe   // Asks for an echo, to tell a slow answer from a dead link.
	frameEcho
)

const (
	// maxBody is far above the largest message, a snapshot of the metadata.
	maxBody = 128 << 20
	// maxQueued bounds the bytes that wait to be written to one connection. An
	// empty queue takes any frame, so the largest message can always be sent.
	maxQueued = 32 << 20
	// writeTimeout ends a connection whose other end has stopped reading.
	writeTimeout = 30 * time.Second
)

var errBacklog = errors.New("too much is already waiting for this peer")

type frame struct {
	typ  frameType
	id   uint64
	kind uint16
	body []byte
}

func messageFrame(typ frameType, id uint64, message peer.Message) (frame, error) {
	body, err := peer.Encode(message)
	if err != nil {
		return frame{}, err
	}
	if len(body) > maxBody {
		return frame{}, fmt.Errorf("a peer message of %d bytes is above the limit of %d", len(body), maxBody)
	}
	return frame{typ: typ, id: id, kind: message.PeerKind(), body: body}, nil
}

func (f frame) appendTo(b []byte) []byte {
	b = binary.BigEndian.AppendUint32(b, uint32(len(f.body)))
	b = append(b, byte(f.typ))
	b = binary.BigEndian.AppendUint64(b, f.id)
	b = binary.BigEndian.AppendUint16(b, f.kind)
	return append(b, f.body...)
}

// readFrame gives a frame that owns its body. Memory follows the bytes that
// arrive, not the length that the header claims.
func readFrame(r io.Reader) (frame, error) {
	var h [headerSize]byte
	if _, err := io.ReadFull(r, h[:]); err != nil {
		return frame{}, err
	}
	size := int64(binary.BigEndian.Uint32(h[:]))
	if size > maxBody {
		return frame{}, fmt.Errorf("a peer frame of %d bytes is above the limit of %d", size, maxBody)
	}
	body := bytes.NewBuffer(make([]byte, 0, min(size, 64<<10)+bytes.MinRead))
	if _, err := io.CopyN(body, r, size); err != nil {
		return frame{}, err
	}
	return frame{
		typ:  frameType(h[4]),
		id:   binary.BigEndian.Uint64(h[5:]),
		kind: binary.BigEndian.Uint16(h[13:]),
		body: body.Bytes(),
	}, nil
}

// sendQueue lets any goroutine send frames without waiting for the socket.
type sendQueue struct {
	mu     sync.Mutex
	queued []byte
	wake   chan struct{}
}

func newSendQueue() *sendQueue { return &sendQueue{wake: make(chan struct{}, 1)} }

func (q *sendQueue) put(f frame) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.queued) > 0 && len(q.queued)+len(f.body) > maxQueued {
		return errBacklog
	}
	q.queued = f.appendTo(q.queued)
	select {
	case q.wake <- struct{}{}:
	default:
	}
	return nil
}

// drain writes whatever has queued up, in one write, until done or an error.
func (q *sendQueue) drain(conn net.Conn, done <-chan struct{}) error {
	for {
		select {
		case <-done:
			return nil
		case <-q.wake:
		}
		q.mu.Lock()
		queued := q.queued
		q.queued = nil
		q.mu.Unlock()
		if err := conn.SetWriteDeadline(time.Now().Add(writeTimeout)); err != nil {
			return err
		}
		if _, err := conn.Write(queued); err != nil {
			return err
		}
	}
}
