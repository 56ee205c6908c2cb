package cluster

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// FuzzMetadataAnswer reads the bytes as a broker's answer to Metadata, tags of the header
// included, and builds from it what the client routes by.
func FuzzMetadataAnswer(f *testing.F) {
	answer := kmsg.MetadataResponse{
		Brokers: []kmsg.MetadataResponseBroker{{NodeID: 1, Host: "h", Port: 2}},
		Topics:  []kmsg.MetadataResponseTopic{{Topic: new("t"), Partitions: []kmsg.MetadataResponseTopicPartition{{Partition: 1, Leader: 1}, {Leader: -1}}}},
	}
	f.Add(uint8(0), answer.AppendTo(nil))
	answer.Version = 12
	f.Add(uint8(12), answer.AppendTo([]byte{1, 7, 1, 'x'}))
	f.Fuzz(func(t *testing.T, version uint8, body []byte) {
		response := &kmsg.MetadataResponse{Version: int16(version) % (answer.MaxVersion() + 1)}
		if decode(body, response) != nil {
			return
		}
		metadata, err := parseMetadata(response)
		if err != nil {
			return
		}
		for _, topic := range metadata.Topics {
			if (topic.Err == nil) != (len(topic.Partitions) > 0) {
				t.Fatalf("%+v gives the topic %+v", response, topic)
			}
		}
	})
}
