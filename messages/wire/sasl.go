package wire

import (
	"encoding/binary"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// AppendToken appends a SASL token as it travels after version 0 of SaslHandshake:
// in a frame with no header.
func AppendToken(dst []byte, token string) []byte {
	return append(binary.BigEndian.AppendUint32(dst, uint32(len(token))), token...)
}

func refuseSASL(response kmsg.Response, code int16) bool {
	switch r := response.(type) {
	case *kmsg.SASLHandshakeResponse:
		r.ErrorCode = code
	case *kmsg.SASLAuthenticateResponse:
		r.ErrorCode, r.SASLAuthBytes = code, []byte{}
	default:
		return false
	}
	return true
}
