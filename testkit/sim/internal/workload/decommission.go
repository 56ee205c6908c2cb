package workload

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages/settings"
)

// Decommission starts a client that asks, until it is answered, for a broker to be
// decommissioned or for that to be undone.
func (w *Workload) Decommission(node int32, undo bool) {
	op := kmsg.IncrementalAlterConfigOpAppend
	if undo {
		op = kmsg.IncrementalAlterConfigOpSubtract
	}
	w.spawn("operator", func(c *client) {
		request := kmsg.NewPtrIncrementalAlterConfigsRequest()
		request.Version = c.version(kmsg.IncrementalAlterConfigs, 0)
		request.Resources = []kmsg.IncrementalAlterConfigsRequestResource{{
			ResourceType: kmsg.ConfigResourceTypeBroker,
			Configs:      []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: settings.DecommissionedKey, Op: op, Value: new(fmt.Sprint(node))}},
		}}
		for ; !c.ending; c.backOff() {
			if response := call[*kmsg.IncrementalAlterConfigsResponse](c, c.anyBroker(), request, adminTimeout); response != nil {
				code := response.Resources[0].ErrorCode
				if c.done(kmsg.IncrementalAlterConfigs, fmt.Sprint("broker ", node), code, kerr.InvalidConfig) || code == kerr.InvalidConfig.Code {
					return
				}
			}
		}
	})
}
