package console

import (
	"errors"
	"math/rand/v2"
	"net/http"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/messages/metadata"
)

// sendRecord writes one record with acks=all, and never tries twice.
func sendRecord(c *call) (any, error) {
	t, err := c.topic()
	if err != nil {
		return nil, err
	}
	var given struct {
		Partition *int32   `json:"partition"`
		Key       *payload `json:"key"`
		// Value is required, so that an oversight does not write a tombstone.
		Value   required `json:"value"`
		Headers []header `json:"headers"`
	}
	if err := c.decodeBody(&given); err != nil {
		return nil, err
	}
	if !given.Value.given {
		return nil, invalid(`A record needs a value: {"text": "..."}, {"base64": "..."}, or null for a tombstone.`)
	}
	key, keyErr := given.Key.bytes()
	value, valueErr := given.Value.bytes()
	if err := errors.Join(keyErr, valueErr); err != nil {
		return nil, err
	}
	headers := make([]batch.Header, len(given.Headers))
	for i, h := range given.Headers {
		headers[i].Key = h.Name
		if headers[i].Value, err = h.Value.bytes(); err != nil {
			return nil, err
		}
	}
	index := rand.Int32N(int32(len(t.Partitions)))
	if given.Partition != nil {
		if index, err = parsePartition(t, strconv.Itoa(int(*given.Partition))); err != nil {
			return nil, err
		}
	} else if key != nil {
		index = batch.KeyHash(key) % int32(len(t.Partitions))
	}
	var builder batch.Builder
	builder.Add(time.Now().UnixMilli(), key, value, headers...)
	offset, err := c.produce(t, index, builder.Build())
	c.status = http.StatusCreated
	return map[string]any{"partition": index, "offset": wide(offset)}, err
}

// required tells a payload that is null from one that was left out.
type required struct {
	*payload
	given bool
}

func (r *required) UnmarshalJSON(data []byte) error {
	r.given = true
	return decodeStrictly(data, &r.payload)
}

func (c *call) produce(t *metadata.Topic, index int32, records batch.Batch) (offset int64, err error) {
	leader := t.Partitions[index].Leader
	if leader == messages.NoNode {
		return 0, unavailable("%s has no leader.", messages.PartitionName(t.Name, index))
	}
	response, err := ask[*kmsg.ProduceResponse](c, leader, &kmsg.ProduceRequest{
		Version: 11, Acks: -1, TimeoutMillis: int32((writeTimeout - time.Second).Milliseconds()),
		Topics: []kmsg.ProduceRequestTopic{{Topic: t.Name, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: index, Records: records}}}},
	})
	if err == nil {
		var topic kmsg.ProduceResponseTopic
		var result kmsg.ProduceResponseTopicPartition
		if topic, err = sole(response.Topics); err == nil {
			if result, err = sole(topic.Partitions); err == nil {
				offset, err = result.BaseOffset, kafkaProblem(result.ErrorCode, result.ErrorMessage)
			}
		}
	}
	if p, ok := errors.AsType[*problem](err); ok && p.status == http.StatusServiceUnavailable {
		p.Message += " The record may or may not have been written."
	}
	return offset, err
}
