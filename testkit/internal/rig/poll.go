package rig

import (
	"errors"
	"io"
	"net"

	"github.com/twmb/franz-go/pkg/kgo"
)

// PollError gives the first error of a group member's poll, but for one that no
// broker can prevent: when the coordinator's process goes away during a join,
// franz-go reports the broken connection and joins again by itself.
func PollError(fetches kgo.Fetches) error {
	for _, e := range fetches.Errors() {
		_, inSession := errors.AsType[*kgo.ErrGroupSession](e.Err)
		_, unreachable := errors.AsType[*net.OpError](e.Err)
		if !inSession || !unreachable && !errors.Is(e.Err, io.EOF) {
			return e.Err
		}
	}
	return nil
}
