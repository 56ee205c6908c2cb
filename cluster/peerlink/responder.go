package peerlink

import (
	"bufio"
	"context"
	"errors"
	"net"
	"sync"

	"github.com/troupe-mq/troupe/messages/peer"
)

var errNoAnswer = errors.New("the broker could not answer")

// responder is the listening end of one call connection.
type responder struct {
	handle peer.Handler
	out    *sendQueue
	end    context.CancelCauseFunc
	// slots holds a token for each unanswered request. When it is full the
	// connection is not read.
	slots chan struct{}
}

// respond serves calls until the connection or ctx ends, and gives the reason.
func respond(ctx context.Context, conn net.Conn, handle peer.Handler) error {
	ctx, end := context.WithCancelCause(ctx)
	r := &responder{handle: handle, out: newSendQueue(), end: end, slots: make(chan struct{}, maxCalls)}
	var writer sync.WaitGroup
	writer.Go(func() { end(r.out.drain(conn, ctx.Done())) })
	closeWith(ctx, conn)
	end(r.read(ctx, conn))
	writer.Wait()
	return context.Cause(ctx)
}

func (r *responder) read(ctx context.Context, conn net.Conn) error {
	reader := bufio.NewReader(conn)
	for {
		f, err := readFrame(reader)
		if err != nil {
			return err
		}
		switch f.typ {
		case frameProbe:
			r.send(frame{typ: frameEcho})
		case frameRequest:
			select {
			case r.slots <- struct{}{}:
				r.serve(f)
			case <-ctx.Done():
				return ctx.Err()
			}
		default: // A newer release's frame.
		}
	}
}

func (r *responder) serve(f frame) {
	request, err := peer.Decode(f.kind, f.body)
	if err != nil {
		r.fail(f.id, err)
		return
	}
	id := f.id
	r.handle(request, func(answer peer.Message) {
		if answer == nil {
			r.fail(id, errNoAnswer)
		} else if f, err := messageFrame(frameAnswer, id, answer); err != nil {
			r.fail(id, err)
		} else {
			<-r.slots
			r.send(f)
		}
	})
}

func (r *responder) fail(id uint64, err error) {
	<-r.slots
	r.send(frame{typ: frameFailure, id: id, body: []byte(err.Error())})
}

// send ends the connection of a caller that does not read its answers, which
// fails its calls at once instead of dropping one silently.
func (r *responder) send(f frame) {
	if err := r.out.put(f); err != nil {
		r.end(err)
	}
}
