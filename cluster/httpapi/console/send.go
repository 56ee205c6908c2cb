package console

import (
	"cmp"
	"errors"
	"math/rand/v2"
	"net/http"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/cluster/httpapi/apierror"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/recordfmt"
)

// sendRecord writes one record with acks=all, and never tries twice.
func sendRecord(c *call, t *metadata.Topic) (any, error) {
	var given struct {
		Partition *int32             `json:"partition"`
		Key       *recordfmt.Payload `json:"key"`
		// Value is required, so that an oversight does not write a tombstone.
		Value   required                  `json:"value"`
		Headers []recordfmt.PreviewHeader `json:"headers"`
	}
	if err := c.decodeBody(&given); err != nil {
		return nil, err
	}
	if !given.Value.given {
		return nil, apierror.Invalid.New(`A record needs a value: {"text": "..."}, {"base64": "..."}, or null for a tombstone.`)
	}
	key, keyErr := bytesOf(given.Key)
	value, valueErr := bytesOf(given.Value.payload)
	err := errors.Join(keyErr, valueErr)
	if err != nil {
		return nil, err
	}
	headers := make([]batch.Header, len(given.Headers))
	for i, h := range given.Headers {
		headers[i].Key = h.Name
		if headers[i].Value, err = bytesOf(h.Value); err != nil {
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
	return map[string]any{"partition": index, "offset": int64String(offset)}, err
}

// required tells a payload that is null from one that was left out.
type required struct {
	payload *recordfmt.Payload
	given   bool
}

func (r *required) UnmarshalJSON(data []byte) error {
	r.given = true
	return decodeStrictly(data, &r.payload)
}

func (c *call) produce(t *metadata.Topic, index int32, records batch.Batch) (int64, error) {
	leader := t.Partitions[index].Leader
	if leader == messages.NoNode {
		return 0, apierror.Unavailable.New("%s has no leader.", messages.PartitionName(t.Name, index))
	}
	response, err := ask[*kmsg.ProduceResponse](c, leader, &kmsg.ProduceRequest{
		Version: 11, Acks: -1, TimeoutMillis: int32((writeTimeout - time.Second).Milliseconds()),
		Topics: []kmsg.ProduceRequestTopic{{Topic: t.Name, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: index, Records: records}}}},
	})
	topic, err := sole(response.Topics, err)
	result, err := sole(topic.Partitions, err)
	err = cmp.Or(err, apierror.FromKafka(result.ErrorCode, result.ErrorMessage))
	if p, ok := errors.AsType[*apierror.Error](err); ok && p.Status == http.StatusServiceUnavailable {
		p.Message += " The record may or may not have been written."
	}
	return result.BaseOffset, err
}

// bytesOf gives the bytes of a key or a value that a caller has sent.
func bytesOf(p *recordfmt.Payload) ([]byte, error) {
	switch {
	case p == nil:
		return nil, nil
	case p.Truncated:
		return nil, apierror.Invalid.New("A truncated key or value cannot be sent: ask for the record alone to get all of it.")
	case (p.Text == nil) == (p.Base64 == nil):
		return nil, apierror.Invalid.New(`A key or a value is null, {"text": "..."} or {"base64": "..."}.`)
	case p.Text != nil:
		return append([]byte{}, *p.Text...), nil
	}
	return p.Base64, nil
}
