package kafkaapi

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages/diagnostics"
	"github.com/troupe-mq/troupe/messages/health"
)

var _ = register(API{
	Key: kmsg.DescribeCluster, Max: 2, MaxFrame: smallFrame,
	layout: layout{i8, i8.since(1), i8.since(2)},
	access: inHandler,
	refuse: codeAt(func(r *kmsg.DescribeClusterResponse) *int16 { return &r.ErrorCode }),
	handle: handler((*exchange).describeCluster),
})

// The kinds of endpoint that DescribeCluster asks for.
const (
	brokerEndpoints     = 1
	controllerEndpoints = 2
)

func (x *exchange) describeCluster(request *kmsg.DescribeClusterRequest) {
	view, response := x.view(), request.ResponseKind().(*kmsg.DescribeClusterResponse)
	if request.Version > 0 && request.EndpointType != brokerEndpoints {
		response.ErrorCode = kerr.UnsupportedEndpointType.Code
		if request.EndpointType == controllerEndpoints {
			response.ErrorCode = kerr.MismatchedEndpointType.Code
		}
		response.ErrorMessage = new("This is a broker's endpoint. Controllers have none of their own.")
		x.respond(response)
		return
	}
	response.ClusterID, response.ControllerID = view.ClusterID, x.conn.controllerID(view)
	if request.IncludeClusterAuthorizedOperations {
		response.ClusterAuthorizedOperations = x.conn.caller(view).clusterOperations()
	}
	for _, broker := range view.Brokers {
		if node, ok := x.conn.address(broker); ok && (!broker.Fenced || request.IncludeFencedBrokers) {
			response.Brokers = append(response.Brokers, kmsg.DescribeClusterResponseBroker{
				NodeID: node.ID, Host: node.Host, Port: node.Port, Rack: nullable(node.Rack), IsFenced: broker.Fenced,
			})
		}
	}
	if !diagnostics.Asked(&request.UnknownTags) {
		x.respond(response)
		return
	}
	// Anyone may learn whether it is healthy. The causes, and making the brokers test the registry
	// again at will, are for those who may describe the cluster.
	trusted := x.conn.caller(view).AllowsCluster(opDescribe)
	x.backend().Health(trusted, func(report health.Report) {
		defer x.contain()
		if !trusted {
			report = report.Redacted()
		}
		diagnostics.Put(&response.UnknownTags, report)
		x.respond(response)
	})
}
