package balance

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/vmihailenco/msgpack/v5"

	"github.com/troupe-mq/troupe/messages/unpack"
)

// tag is the number of the tagged field by which Kafka's two reassignment requests
// speak of the balancer. Kafka ignores it.
const tag = 10000

// Mark sets the tag on a request. ListPartitionReassignments then asks for the
// [Cluster] too. AlterPartitionAssignments then pins nothing: it makes a move on the
// balancer's behalf, or, where it names the assignment in force, takes the pin away.
func Mark(tags *kmsg.Tags) { tags.Set(tag, []byte{}) }

// Marked reports whether a request has the tag.
func Marked(tags *kmsg.Tags) bool {
	_, found := tagged(tags)
	return found
}

func tagged(tags *kmsg.Tags) (value []byte, found bool) {
	tags.Each(func(key uint32, v []byte) {
		if key == tag {
			value, found = v, true
		}
	})
	return value, found
}

// Attach puts the cluster into a response's tags.
func (c Cluster) Attach(tags *kmsg.Tags) error {
	data, err := msgpack.Marshal(c)
	if err == nil {
		tags.Set(tag, data)
	}
	return err
}

// Attached gives the cluster in a response's tags, if there is one.
func Attached(tags *kmsg.Tags) (c Cluster, found bool, err error) {
	data, found := tagged(tags)
	if !found {
		return c, false, nil
	}
	if err := unpack.Own(data, &c); err != nil {
		return c, true, fmt.Errorf("read the balancer's state: %w", err)
	}
	return c, true, nil
}
