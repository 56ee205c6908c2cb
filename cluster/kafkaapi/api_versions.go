package kafkaapi

import (
	"regexp"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/diagnostics"
)

var _ = register(API{
	Key: kmsg.ApiVersions, Max: 5, MaxFrame: smallFrame,
	layout: layout{str.since(3), str.since(3), str.since(5), i32.since(5)},
	access: anyone,
	refuse: codeAt(func(r *kmsg.ApiVersionsResponse) *int16 { return &r.ErrorCode }),
	handle: handler((*exchange).apiVersions),
})

// features are protocols that clients use only if the cluster says that they are on. Each is
// always on, at one level.
var features = []kmsg.ApiVersionsResponseSupportedFeature{
	{Name: "group.version", MinVersion: 1, MaxVersion: 1},       // the consumer protocol, KIP-848
	{Name: "transaction.version", MinVersion: 2, MaxVersion: 2}, // an epoch for each transaction, KIP-890
}

// softwareName is what Kafka allows as a client's software name or version.
var softwareName = regexp.MustCompile(`^[a-zA-Z0-9]([a-zA-Z0-9.-]*[a-zA-Z0-9])?$`)

func (x *exchange) apiVersions(request *kmsg.ApiVersionsRequest) {
	if code := x.checkAPIVersions(request); code != 0 {
		x.refuse(request, code)
		return
	}
	response := request.ResponseKind().(*kmsg.ApiVersionsResponse)
	for _, api := range APIs() {
		response.ApiKeys = append(response.ApiKeys, advertise(api))
	}
	response.SupportedFeatures, response.FinalizedFeaturesEpoch = features, x.view().Position.Sequence
	for _, f := range features {
		response.FinalizedFeatures = append(response.FinalizedFeatures, kmsg.ApiVersionsResponseFinalizedFeature{Name: f.Name, MinVersionLevel: f.MinVersion, MaxVersionLevel: f.MaxVersion})
	}
	if x.conn.signIn != nil {
		request.UnknownTags.Each(func(tag uint32, _ []byte) {
			if tag == diagnostics.SignInTag {
				response.UnknownTags.Set(tag, nil)
			}
		})
	}
	x.respond(response)
}

func (x *exchange) checkAPIVersions(request *kmsg.ApiVersionsRequest) messages.Code {
	switch view := x.view(); {
	case request.Version >= 3 && (!softwareName.MatchString(request.ClientSoftwareName) || !softwareName.MatchString(request.ClientSoftwareVersion)):
		return kerr.InvalidRequest.Code
	case request.Version < 5: // From then on the client may say whom it meant to reach, in case the address has changed hands.
	case (request.ClusterID == nil) != (request.NodeID == messages.NoNode):
		return kerr.InvalidRequest.Code
	case request.ClusterID != nil && (*request.ClusterID != view.ClusterID || request.NodeID != view.Self):
		return kerr.RebootstrapRequired.Code
	}
	return 0
}

// unsupportedAPIVersions answers a version that is too new in version 0, which every
// client can read, with the versions to try instead.
func unsupportedAPIVersions(api *API) kmsg.Response {
	response := kmsg.NewPtrApiVersionsResponse()
	response.ErrorCode, response.ApiKeys = kerr.UnsupportedVersion.Code, []kmsg.ApiVersionsResponseApiKey{advertise(api)}
	return response
}

func advertise(api *API) kmsg.ApiVersionsResponseApiKey {
	return kmsg.ApiVersionsResponseApiKey{ApiKey: api.Key.Int16(), MinVersion: api.AdvertisedMin(), MaxVersion: api.Max}
}

// AdvertisedMin is the lowest version that ApiVersions states. For Produce that is
// 0, as in Kafka: librdkafka takes any other to mean that it may not compress.
func (a *API) AdvertisedMin() int16 {
	if a.Key == kmsg.Produce {
		return 0
	}
	return a.Min
}
