package kafkaapi

import (
	"fmt"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages/wire"
)

const (
	// itemBytes is about what an item of a request takes to decode, serve and answer.
	itemBytes = 512
	// lightWork is what a request may take without credit.
	lightWork = 1 << 20
)

// work is a socket's use of the memory for decoded requests and large answers, which
// is half as much as that for frames.
type work struct {
	holder
	// asked is set while the first frame waits for this credit. It belongs to the reader.
	asked bool
	// loan is for the request in hand, until its answer.
	loan atomic.Pointer[loan]
}

type loan struct {
	account wire.Account
	bytes   int
}

func (w *work) repay() {
	if w.loan.Load() != nil {
		if l := w.loan.Swap(nil); l != nil {
			l.account.Refund(l.bytes)
		}
	}
}

func (g *Gateway) clientCreditLimit() int64 {
	if limit := g.backend.View().Settings.QueuedMaxRequestBytes; limit > 0 {
		return limit
	}
	return defaultClientCredit
}

// offer starts the request in a frame, or fails with errWait.
func (s *socket) offer(frame []byte) error {
	if len(frame) > smallChunk && !s.core.origin.Follower {
		brief, err := s.weigh(frame)
		if err != nil {
			return err
		}
		if brief {
			defer s.work.repay()
		}
	}
	if s.core.offer(frame, s.in.chunk, &s.carrier) {
		return nil
	}
	s.carrier.Run() // which may be all that the request waits for
	if s.core.offer(frame, s.in.chunk, &s.carrier) {
		return nil
	}
	if len(frame) > smallChunk {
		s.work.repay()
	}
	return errWait
}

// weigh takes credit for a request that is costly to decode. brief says that it must be
// repaid as soon as the request has started, since the answer may wait for other clients.
func (s *socket) weigh(frame []byte) (brief bool, err error) {
	g := s.core.gateway
	request, err := wire.ParseRequest(frame)
	if err != nil {
		return false, nil // The connection says what is wrong with it.
	}
	items, whole := request.Items()
	if most := int(g.backend.View().Settings.Limits.RequestItems); items > most {
		return false, fmt.Errorf("%w: %s lists over %d items, which is socket.request.max.items", wire.ErrMalformed, request.API.Key.Name(), most)
	} else if !whole {
		return false, fmt.Errorf("%w: %s version %d is cut short", wire.ErrMalformed, request.API.Key.Name(), request.Version)
	}
	bytes, key := items*itemBytes, request.API.Key
	if key != kmsg.Produce {
		bytes += len(frame)
	}
	switch {
	case bytes <= lightWork && !s.work.asked:
		return false, nil
	case s.work.loan.Load() != nil:
		return false, errWait // for the answer to the request before
	}
	granted, overdrawn := g.workCredit.take(&s.work.holder, bytes, g.clientCreditLimit()/2)
	s.work.asked = !granted
	if !granted {
		return false, errWait
	}
	g.workCredit.leave(&s.work.holder)
	l := &loan{&g.workCredit, bytes}
	if overdrawn {
		l.account = (*overdraft)(&g.workCredit)
	}
	s.work.loan.Store(l)
	return key == kmsg.Produce || key == kmsg.Fetch || key == kmsg.JoinGroup || key == kmsg.SyncGroup, nil
}

func (s *socket) send(response *Response, more bool) {
	if bytes := cap(response.frame); bytes > maxPooledResponse && !s.core.origin.Follower {
		g := s.core.gateway
		s.work.bytes.Add(int64(bytes))
		g.workCredit.force(&s.work.holder, bytes, g.clientCreditLimit()/2)
		response.account = &s.work
	}
	s.out.send(response, more)
	if s.work.loan.Load() != nil {
		s.work.repay()
		s.retry()
	}
}

// Refund implements [wire.Account], for an answer that has been written or dropped.
func (w *work) Refund(bytes int) {
	w.bytes.Add(-int64(bytes))
	w.socket.core.gateway.workCredit.Refund(bytes)
}
