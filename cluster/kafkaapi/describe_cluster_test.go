package kafkaapi

import (
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages/diagnostics"
	"github.com/troupe-mq/troupe/messages/health"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/table"
)

// Health finds one problem, and says in its summary how it was asked.
func (*backend) Health(fresh bool, reply func(health.Report)) {
	reply(health.Report{Problems: []health.Problem{{Kind: health.RegistryUnusable, Summary: fmt.Sprint("fresh: ", fresh), Detail: "an address"}}})
}

func TestHealthIsTestedOnRequestAndExplainedToThoseWhoMayDescribeTheCluster(t *testing.T) {
	w := newWatched(t)
	describe := func(ask bool) (health.Report, bool) {
		request := kmsg.NewPtrDescribeClusterRequest()
		if ask {
			diagnostics.Ask(&request.UnknownTags)
		}
		response, _, _ := w.try(Origin{Principal: billing}, request)
		return diagnostics.Get[health.Report](&response.(*kmsg.DescribeClusterResponse).UnknownTags)
	}
	_, attached := describe(false)
	same(t, "a report that nobody asked for", attached, false)

	report, _ := describe(true)
	same(t, "what a stranger gets", report.Summary()+report.Problems[0].Detail, "fresh: false")

	w.setAccess(metadata.Access{ACLs: table.Of(aclsOf(t, allowACL, "cluster:describe")...)})
	report, _ = describe(true)
	same(t, "what an operator gets", report.Summary()+", "+report.Problems[0].Detail, "fresh: true, an address")
}
