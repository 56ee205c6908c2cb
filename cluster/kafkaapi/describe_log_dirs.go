package kafkaapi

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
)

var _ = register(API{
	Key: kmsg.DescribeLogDirs, Max: 5, MaxFrame: largeFrame,
	layout: layout{structs(str, array(i32))},
	access: onCluster(opDescribe),
	refuse: codeAt(func(r *kmsg.DescribeLogDirsResponse) *int16 { return &r.ErrorCode }),
	handle: sender((*exchange).describeLogDirs),
})

func (x *exchange) describeLogDirs(request *kmsg.DescribeLogDirsRequest, carrier *stage.Carrier) {
	type hosted struct {
		topic string
		index int32
		state messages.ReplicaState
	}
	var replicas []*hosted
	dir := kmsg.NewDescribeLogDirsResponseDir()
	all := x.gather(func() {
		for _, replica := range replicas {
			if replica.state.Code != 0 {
				continue
			}
			if n := len(dir.Topics); n == 0 || dir.Topics[n-1].Topic != replica.topic {
				dir.Topics = append(dir.Topics, kmsg.DescribeLogDirsResponseDirTopic{Topic: replica.topic})
			}
			topic := &dir.Topics[len(dir.Topics)-1]
			topic.Partitions = append(topic.Partitions, kmsg.DescribeLogDirsResponseDirTopicPartition{
				Partition: replica.index, Size: replica.state.SizeBytes, OffsetLag: max(replica.state.HighWatermark-replica.state.LogEndOffset, 0),
			})
		}
		response := request.ResponseKind().(*kmsg.DescribeLogDirsResponse)
		response.Dirs = []kmsg.DescribeLogDirsResponseDir{dir}
		x.respond(response)
	})

	asked := make(map[string][]int32)
	for _, topic := range request.Topics {
		asked[topic.Topic] = append(asked[topic.Topic], topic.Partitions...)
	}
	for topic := range x.view().Topics.All() {
		indexes := slices.Sorted(slices.Values(asked[topic.Name]))
		for index := range int32(len(topic.Partitions)) {
			if _, named := slices.BinarySearch(indexes, index); !named && request.Topics != nil {
				continue
			}
			if mailbox, code := x.conn.gateway.replica(topic, index); code == 0 {
				replica := &hosted{topic: topic.Name, index: index}
				replicas = append(replicas, replica)
				carrier.Send(mailbox, &messages.Inspect{Reply: part(all, func(state messages.ReplicaState) { replica.state = state })})
			}
		}
	}
	x.conn.gateway.config.Runtime.Go(func() {
		defer x.contain()
		path, total, usable, err := x.backend().DiskSpace()
		if x.backend().DiskState() != metadata.DiskSound {
			usable = 0 // What is left is the broker's reserve, or cannot be written.
		}
		dir.Dir = path
		if err != nil {
			x.conn.gateway.config.Logger.Warn("cannot measure the data folder's disk", "error", err)
			dir.ErrorCode = kerr.KafkaStorageError.Code
		} else {
			dir.TotalBytes, dir.UsableBytes = total, usable
		}
		all.done()
	})
}
