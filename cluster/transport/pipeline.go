package transport

import (
	"sync"
	"sync/atomic"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages/wire"
)

// maxInFlight bounds a connection's overlapping requests. At the bound, the next one waits,
// and the socket is not read.
const maxInFlight = 256

// endpoint is a socket or a [Conn]. Its methods are called from any goroutine, with no lock
// held, and must not block.
type endpoint interface {
	// send takes the next response. more says that requests are still in flight.
	send(response *Response, more bool)
	// stop ends the connection after the responses that were sent.
	stop(cause error)
	retry()
	schedule(task func(*stage.Carrier))
}

// Pipeline puts the responses of one connection in the order of its requests. Consecutive
// requests that their handler marks as overlapping run together. Any other request runs alone,
// so it sees the effects of those before it.
type Pipeline struct {
	out     endpoint
	handler Handler
	// overlapping says that the newest request overlaps, and so do all others in flight.
	// Only [Handler.Offer] touches it.
	overlapping bool

	mu sync.Mutex
	// inFlight and ending change under mu. ending says that the connection is closed, or that
	// a request in flight will close it, so no other may start.
	inFlight   atomic.Int32
	ending     atomic.Bool
	head, tail *Slot // in flight, oldest first
	delivering bool  // some goroutine is handing responses to the endpoint
	wantsRetry bool  // the endpoint waits for a request to finish
	closed     bool
}

// Slot is a request's place in a [Pipeline]. A handler embeds it in the state of the request.
type Slot struct {
	// Hurry, if set during [Handler.Offer], is called when the connection is ending. It makes
	// a request that waits for other clients, such as a long poll, answer at once.
	Hurry func()

	observer Observer
	next     *Slot
	done     bool
	response *Response
	cause    error
}

// Observer follows one request through a [Pipeline].
type Observer interface {
	// Finished is called once, under the pipeline's lock, when the outcome is known.
	Finished()
	// Delivered is called when the response has been passed on. The slot may then be reused.
	Delivered()
}

func (p *Pipeline) open(out endpoint, handler Handler) {
	p.out, p.handler = out, handler
	handler.Open(p)
}

// MayStart reports whether it is the next request's turn. If not, its frame is offered again later.
func (p *Pipeline) MayStart(overlaps bool) bool {
	var allowed int32
	if overlaps && p.overlapping {
		allowed = maxInFlight - 1
	}
	if p.inFlight.Load() <= allowed {
		return true
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.wantsRetry = p.inFlight.Load() > allowed
	return !p.wantsRetry
}

// Start queues a request whose turn it is. It gives false if the connection is ending, and
// the request must then be dropped.
func (p *Pipeline) Start(slot *Slot, observer Observer, overlaps bool) bool {
	slot.observer, p.overlapping = observer, overlaps
	return p.enqueue(slot)
}

func (p *Pipeline) enqueue(slot *Slot) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ending.Load() {
		return false
	}
	if p.head == nil {
		p.head = slot
	} else {
		p.tail.next = slot
	}
	p.tail = slot
	p.inFlight.Add(1)
	return true
}

// Finish records a request's outcome, and delivers the responses whose turn has come. A cause
// closes the connection. With neither a response nor a cause, nothing is sent. Only the first
// outcome counts.
func (p *Pipeline) Finish(slot *Slot, response *Response, cause error) {
	p.mu.Lock()
	if slot.done || p.closed {
		p.mu.Unlock()
		response.Release()
		return
	}
	slot.done, slot.response, slot.cause = true, response, cause
	if slot.observer != nil {
		slot.observer.Finished()
	}
	if cause != nil {
		p.ending.Store(true)
	}
	if p.delivering {
		p.mu.Unlock()
		return
	}
	p.delivering = true
	for p.head != nil && p.head.done {
		first := p.head
		p.head = first.next
		p.inFlight.Add(-1)
		more := p.head != nil
		if !more {
			p.tail = nil
		}
		p.mu.Unlock()
		p.deliver(first, more)
		p.mu.Lock()
	}
	retry := p.wantsRetry
	p.delivering, p.wantsRetry = false, false
	p.mu.Unlock()
	if retry {
		p.Retry()
	}
}

func (p *Pipeline) deliver(slot *Slot, more bool) {
	if slot.cause != nil {
		p.Abort(slot.cause)
		return
	}
	if slot.response != nil {
		p.out.send(slot.response, more)
	}
	slot.observer.Delivered()
}

// Reject closes the connection after the responses to the requests that have started.
func (p *Pipeline) Reject(cause error) {
	if slot := new(Slot); p.enqueue(slot) {
		p.Finish(slot, nil, cause)
	}
}

// Abort closes the connection without waiting for the requests in flight.
func (p *Pipeline) Abort(cause error) {
	p.close()
	p.out.stop(cause)
}

// Retry has a frame that the handler declined offered again.
func (p *Pipeline) Retry() { p.out.retry() }

// Schedule runs task soon, outside any actor. At most one task may be pending.
func (p *Pipeline) Schedule(task func(*stage.Carrier)) { p.out.schedule(task) }

// Drained reports whether every request has been answered. If not, a retry follows when that
// may have changed.
func (p *Pipeline) Drained() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.wantsRetry = p.head != nil || p.delivering
	return !p.wantsRetry
}

// Hurry calls [Slot.Hurry] of the oldest request. It must not overlap [Handler.Offer].
func (p *Pipeline) Hurry() {
	var hurry func()
	p.mu.Lock()
	if p.head != nil {
		hurry = p.head.Hurry
	}
	p.mu.Unlock()
	if hurry != nil {
		hurry()
	}
}

// close drops the responses that are not yet delivered, and any that come later. It leaves inFlight
// as it is, because those requests may still be running, and an offer may be under way.
func (p *Pipeline) close() {
	var dropped []*Response
	p.mu.Lock()
	for slot := p.head; slot != nil; slot = slot.next {
		dropped = append(dropped, slot.response)
	}
	p.closed, p.head, p.tail = true, nil, nil
	p.ending.Store(true)
	p.mu.Unlock()
	for _, response := range dropped {
		response.Release()
	}
	p.handler.Close()
}

// offer drops the frames of a connection that is ending.
func (p *Pipeline) offer(frame []byte, buffer *wire.Buffer, carrier *stage.Carrier) (taken bool) {
	return p.ending.Load() || p.handler.Offer(frame, buffer, carrier)
}
