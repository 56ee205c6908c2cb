package kafkaapi

import (
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages"
)

const (
	// defaultAdminTimeout is for requests that state none. It ends before the 30 s
	// after which clients give up, so that they hear why.
	defaultAdminTimeout = 25 * time.Second
	maxAdminTimeout     = 5 * time.Minute
)

// admin forwards a request that changes metadata to the controller.
func (x *exchange) admin(request kmsg.Request) {
	limit := defaultAdminTimeout
	if timed, ok := request.(kmsg.TimeoutRequest); ok && timed.Timeout() > 0 {
		limit = min(timeout(timed.Timeout()), maxAdminTimeout)
	}
	x.backend().Controller().Admin(request, limit, func(response kmsg.Response, code messages.Code) {
		defer x.contain()
		if code != 0 {
			x.refuse(request, code)
			return
		}
		response.SetVersion(request.GetVersion())
		x.respond(response)
	})
}
