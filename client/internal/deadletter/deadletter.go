// Package deadletter defines the headers that consumer loops and stream applications add to a dead letter.
package deadletter

import (
	"fmt"
	"slices"
	"strconv"
)

// maxErrorText bounds the text of the error in a dead letter.
const maxErrorText = 1024

// Headers returns a record's headers, followed by those that say where it came from and why it failed.
// H is client.Header, which this package cannot import.
func Headers[H ~struct {
	Key   string
	Value []byte
}](own []H, topic string, partition int32, offset, unixMilli int64, group string, reason error) []H {
	return append(slices.Clip(own),
		H{"dead-letter.topic", []byte(topic)},
		H{"dead-letter.partition", strconv.AppendInt(nil, int64(partition), 10)},
		H{"dead-letter.offset", strconv.AppendInt(nil, offset, 10)},
		H{"dead-letter.timestamp", strconv.AppendInt(nil, unixMilli, 10)},
		H{"dead-letter.group", []byte(group)},
		H{"dead-letter.error", fmt.Appendf(nil, "%.*s", maxErrorText, reason.Error())},
	)
}
