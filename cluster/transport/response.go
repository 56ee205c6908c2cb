package transport

import (
	"fmt"
	"slices"
	"sync"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/wire"
)

// maxPooledResponse keeps a rare large answer from staying in the pool.
const maxPooledResponse = 64 << 10

// Response is one response frame. The batches in it are still in their files.
type Response struct {
	// Frame starts with the size, and lacks the batches. Regions says where they belong.
	Frame   []byte
	Regions []wire.Region
	// sent counts the bytes of Frame that a socket has already taken.
	sent int
	// account, if set, has been charged for Frame.
	account wire.Account
}

var responses = sync.Pool{New: func() any { return new(Response) }}

// NewResponse gives an empty response from a pool.
func NewResponse() *Response { return responses.Get().(*Response) }

// Len gives the length of the frame, with its size.
func (r *Response) Len() int {
	n := len(r.Frame)
	for _, region := range r.Regions {
		n += region.Lease.Len()
	}
	return n
}

// AppendTo appends the frame, with its size. It fails if a log was truncated under
// it, after which the connection must be dropped.
func (r *Response) AppendTo(dst []byte) ([]byte, error) {
	dst = slices.Grow(dst, r.Len())
	from := 0
	for _, region := range r.Regions {
		dst = append(dst, r.Frame[from:region.At]...)
		from = region.At
		end := len(dst) + region.Lease.Len()
		if err := readLease(region.Lease, dst[len(dst):end], 0); err != nil {
			return nil, err
		}
		dst = dst[:end]
	}
	return append(dst, r.Frame[from:]...), nil
}

// Release gives up the response and its leases. It must be called exactly once.
func (r *Response) Release() {
	if r == nil {
		return
	}
	for _, region := range r.Regions {
		region.Lease.Release()
	}
	if r.account != nil {
		r.account.Refund(cap(r.Frame))
	}
	if cap(r.Frame) <= maxPooledResponse {
		clear(r.Regions)
		*r = Response{Frame: r.Frame[:0], Regions: r.Regions[:0]}
		responses.Put(r)
	}
}

// shortLeaseError means that batches promised by a frame's size could not be read.
type shortLeaseError struct{ cause error }

func (e shortLeaseError) Error() string {
	return fmt.Sprintf("the log was cut or failed under a fetch response: %v", e.cause)
}

func readLease(lease messages.Lease, dst []byte, offset int) error {
	if n, err := lease.ReadAt(dst, int64(offset)); n < len(dst) {
		return shortLeaseError{err}
	}
	return nil
}
