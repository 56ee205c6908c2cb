// Package wire is the Kafka protocol as bytes: frames, headers, and the pooled
// buffers that frames are read into. Message bodies are kmsg's,
// except on the data path, where Produce and the response to Fetch have codecs
// that neither allocate nor copy batches.
//
// A frame is a big-endian int32 size and that many bytes:
//
//	request:  key int16 | version int16 | correlation int32 | client ID | [tags] | body
//	response: correlation int32 | [tags] | body
//
// The tags are there in a request's flexible versions, but never in the answer to
// ApiVersions, which a client must be able to read before it knows the versions.
//
// This package is the broker's own and may change in any release.
package wire

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// SizeLength is the length of the size that precedes every frame.
const SizeLength = 4

// ErrUnsupported means that the broker does not serve a request's API or version.
var ErrUnsupported = errors.New("unsupported request")

// Request is a request frame with its header decoded. It points into the frame.
type Request struct {
	Key           kmsg.Key
	Version       int16
	CorrelationID int32
	ClientID      []byte
	Body          []byte
}

// ParseRequest decodes the part of the header that all APIs and versions share, from a frame that
// is given without its size. [Request.ParseClientID] must follow.
func ParseRequest(frame []byte) (Request, error) {
	r := NewReader(frame, false)
	request := Request{Key: kmsg.Key(r.Int16()), Version: r.Int16(), CorrelationID: r.Int32()}
	if !r.Ok() {
		return Request{}, fmt.Errorf("%w: %d bytes are too few for a header", ErrMalformed, len(frame))
	}
	request.Body = r.Src
	return request, nil
}

// ParseClientID decodes the rest of the header, which ends in tagged fields if the version is flexible.
func (r *Request) ParseClientID(flexible bool) error {
	header := NewReader(r.Body, false)
	r.ClientID = header.Text()
	header.Flexible = flexible
	header.SkipTags()
	if !header.Ok() {
		return fmt.Errorf("%w: the header of %s is cut short", ErrMalformed, r.Key.Name())
	}
	r.Body = header.Src
	return nil
}

// Decode decodes the body. Byte fields of the result point into it.
func (r *Request) Decode() (kmsg.Request, error) {
	decoded := r.Key.Request()
	decoded.SetVersion(r.Version)
	if err := decoded.ReadFrom(r.Body); err != nil {
		return nil, fmt.Errorf("%w: %s version %d: %w", ErrMalformed, r.Key.Name(), r.Version, err)
	}
	return decoded, nil
}

// FrameSize gives the size that a request claims in its first four bytes, or refuses it, so that
// a frame above socket.request.max.bytes is never read.
func FrameSize(start []byte, limit int) (size int, err error) {
	size = int(int32(binary.BigEndian.Uint32(start)))
	if size <= 0 || size > limit {
		if start[0] == 0x16 && start[1] == 0x03 {
			return 0, fmt.Errorf("%w: the client speaks TLS to a plaintext listener", ErrMalformed)
		}
		return 0, fmt.Errorf("%w: it claims %d bytes, and socket.request.max.bytes is %d", ErrMalformed, size, limit)
	}
	return size, nil
}

func hasHeaderTags(response kmsg.Response) bool {
	return response.IsFlexible() && response.Key() != kmsg.ApiVersions.Int16()
}

// startResponse leaves room for the size, and writes the header.
func startResponse(dst []byte, correlationID int32, flexible bool) writer {
	w := writer{b: dst, flexible: flexible}
	w.int32(0)
	w.int32(correlationID)
	w.tags(0)
	return w
}

// putSize fills in the size of a frame, which has elsewhere more bytes than are in frame.
func putSize(frame []byte, elsewhere int) {
	binary.BigEndian.PutUint32(frame, uint32(len(frame)-SizeLength+elsewhere))
}

// AppendResponse appends a whole response frame.
func AppendResponse(dst []byte, correlationID int32, response kmsg.Response) ([]byte, error) {
	b := response.AppendTo(startResponse(dst, correlationID, hasHeaderTags(response)).b)
	if b == nil {
		return dst, fmt.Errorf("the answer to %s has a field too long for version %d", kmsg.NameForKey(response.Key()), response.GetVersion())
	}
	putSize(b[len(dst):], 0)
	return b, nil
}

// AppendToken appends a SASL token as it travels after version 0 of SaslHandshake:
// in a frame with no header.
func AppendToken(dst []byte, token string) []byte {
	return append(binary.BigEndian.AppendUint32(dst, uint32(len(token))), token...)
}

// ParseResponse decodes a frame that is given without its size into response, whose
// version must be set. Byte fields of response point into the frame.
func ParseResponse(frame []byte, response kmsg.Response) (correlationID int32, err error) {
	r := NewReader(frame, hasHeaderTags(response))
	correlationID = r.Int32()
	r.SkipTags()
	if !r.Ok() {
		return 0, fmt.Errorf("%w: the header of a response is cut short", ErrMalformed)
	}
	if err := response.ReadFrom(r.Src); err != nil {
		return 0, fmt.Errorf("%w: the answer to %s: %w", ErrMalformed, kmsg.NameForKey(response.Key()), err)
	}
	return correlationID, nil
}

// ReadFrame reads one frame of at most limit bytes, and gives it without its size. It allocates
// the size that the frame claims at once, so r must be trusted.
func ReadFrame(r io.Reader, limit int) (*Buffer, error) {
	var prefix [SizeLength]byte
	if _, err := io.ReadFull(r, prefix[:]); err != nil {
		return nil, err
	}
	size := int(int32(binary.BigEndian.Uint32(prefix[:])))
	if size < 0 || size > limit {
		return nil, fmt.Errorf("%w: it claims %d bytes, and may have %d", ErrMalformed, size, limit)
	}
	buffer := NewBuffer(size)
	if _, err := io.ReadFull(r, buffer.B); err != nil {
		buffer.Release()
		return nil, err
	}
	return buffer, nil
}
