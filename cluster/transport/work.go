package transport

import (
	"sync/atomic"

	"github.com/troupe-mq/troupe/messages/wire"
)

// freeWork is the memory that a request may take without credit.
const freeWork = 1 << 20

// workCredit is a socket's use of the pool for decoded requests and large responses, which is
// half as large as the pool for clients' frames.
type workCredit struct {
	holder
	// queued is set while the first frame waits for this credit. Only the reader touches it.
	queued bool
	// reserved is for the request in flight, until its response.
	reserved atomic.Pointer[reservation]
}

type reservation struct {
	account wire.Account
	bytes   int
}

func (w *workCredit) release() {
	if r := w.reserved.Swap(nil); r != nil {
		r.account.Refund(r.bytes)
	}
}

// Refund returns the credit of a response that has been written or dropped.
func (w *workCredit) Refund(bytes int) {
	w.bytes.Add(-int64(bytes))
	w.socket.server.work.Refund(bytes)
}

// offer starts the request in a frame, or fails with ErrWait.
func (s *socket) offer(frame []byte) error {
	if len(frame) > smallChunk && !s.follower {
		bytes, mayWait, err := s.pipeline.handler.Cost(frame)
		if err == nil {
			err = s.reserve(bytes)
		}
		if err != nil {
			return err
		}
		if mayWait && bytes > freeWork {
			defer s.work.release()
		}
	}
	if s.pipeline.offer(frame, s.in.chunk, &s.carrier) {
		return nil
	}
	s.carrier.Run() // This may finish the requests that it waits for.
	if s.pipeline.offer(frame, s.in.chunk, &s.carrier) {
		return nil
	}
	if len(frame) > smallChunk {
		s.work.release()
	}
	return ErrWait
}

// reserve takes credit for a request that is costly to decode, or fails with ErrWait.
func (s *socket) reserve(bytes int) error {
	switch {
	case bytes <= freeWork:
		return nil
	case s.work.reserved.Load() != nil:
		return ErrWait // The previous request holds its credit until it is answered.
	}
	pool := &s.server.work
	account := pool.take(&s.work.holder, bytes, clientLimit(s.server.Settings())/2)
	s.work.queued = account == nil
	if account == nil {
		return ErrWait
	}
	pool.leave(&s.work.holder)
	s.work.reserved.Store(&reservation{account, bytes})
	return nil
}

func (s *socket) send(response *Response, more bool) {
	if bytes := cap(response.Frame); bytes > maxPooledResponse && !s.follower {
		s.work.bytes.Add(int64(bytes))
		s.server.work.force(&s.work.holder, bytes, clientLimit(s.server.Settings())/2)
		response.account = &s.work
	}
	s.out.send(response, more)
	if s.work.reserved.Load() != nil {
		s.work.release()
		s.retry()
	}
}
