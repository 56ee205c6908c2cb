package kafkaapi

import (
	"regexp"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/diagnostics"
	"github.com/troupe-mq/troupe/messages/wire"
)

// softwareName is what Kafka allows as a client's software name or version.
var softwareName = regexp.MustCompile(`^[a-zA-Z0-9]([a-zA-Z0-9.-]*[a-zA-Z0-9])?$`)

func (x *exchange) apiVersions(request *kmsg.ApiVersionsRequest) {
	if code := x.checkAPIVersions(request); code != 0 {
		x.refuse(request, code)
		return
	}
	response := request.ResponseKind().(*kmsg.ApiVersionsResponse)
	for _, api := range wire.APIs() {
		response.ApiKeys = append(response.ApiKeys, advertise(&api))
	}
	response.FinalizedFeaturesEpoch = x.view().Position.Sequence
	for _, f := range wire.Features() {
		response.SupportedFeatures = append(response.SupportedFeatures, kmsg.ApiVersionsResponseSupportedFeature{Name: f.Name, MinVersion: f.Level, MaxVersion: f.Level})
		response.FinalizedFeatures = append(response.FinalizedFeatures, kmsg.ApiVersionsResponseFinalizedFeature{Name: f.Name, MinVersionLevel: f.Level, MaxVersionLevel: f.Level})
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
	if request.Version >= 3 && (!softwareName.MatchString(request.ClientSoftwareName) || !softwareName.MatchString(request.ClientSoftwareVersion)) {
		return kerr.InvalidRequest.Code
	}
	if request.Version < 5 {
		return 0
	}
	// The client may say whom it meant to reach, in case the address has changed hands.
	switch view := x.view(); {
	case (request.ClusterID == nil) != (request.NodeID == messages.NoNode):
		return kerr.InvalidRequest.Code
	case request.ClusterID != nil && (*request.ClusterID != view.ClusterID || request.NodeID != view.Self):
		return kerr.RebootstrapRequired.Code
	}
	return 0
}

// unsupportedAPIVersions answers a version from the future in version 0, which every
// client can read, with the versions to try instead.
func unsupportedAPIVersions(api *wire.API) kmsg.Response {
	response := kmsg.NewPtrApiVersionsResponse()
	response.ErrorCode, response.ApiKeys = kerr.UnsupportedVersion.Code, []kmsg.ApiVersionsResponseApiKey{advertise(api)}
	return response
}

func advertise(api *wire.API) kmsg.ApiVersionsResponseApiKey {
	return kmsg.ApiVersionsResponseApiKey{ApiKey: api.Key.Int16(), MinVersion: api.AdvertisedMin(), MaxVersion: api.Max}
}
