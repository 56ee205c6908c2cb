package admin

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/controller/policy"
)

func (d handler) unregisterBroker(request *kmsg.UnregisterBrokerRequest) kmsg.Response {
	response := kmsg.NewPtrUnregisterBrokerResponse()
	node := request.BrokerID
	switch b := d.Broker(node); {
	case b == nil:
		response.ErrorCode, response.ErrorMessage = policy.Refuse(kerr.BrokerIDNotRegistered, "Broker %d is not registered.", node).Fields()
	case !b.Fenced:
		response.ErrorCode, response.ErrorMessage = policy.Refuse(kerr.InvalidRequest, "Broker %d is running: stop it first.", node).Fields()
	default:
		d.Unregister(node)
	}
	return response
}
