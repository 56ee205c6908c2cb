package group

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/coordination"
	"github.com/troupe-mq/troupe/messages/wire"
)

// respond makes the empty response to a request, at its version.
func respond[R kmsg.Response](request kmsg.Request) R { return request.ResponseKind().(R) }

// refuse answers all of a call with a code, unless the call is nil or has been answered.
func refuse(call *coordination.Call, code messages.Code) {
	if call != nil && call.Reply != nil {
		call.Reply.Send(wire.ErrorResponse(call.Request, code))
	}
}

func refuser(call *coordination.Call) func(messages.Code) {
	return func(code messages.Code) { refuse(call, code) }
}
