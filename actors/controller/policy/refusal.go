package policy

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/messages"
)

// Refusal says why a decision was refused, in the terms of a Kafka response. nil means success.
type Refusal struct {
	code    messages.Code
	message string
}

// maxMessageBytes keeps a message that quotes a request within what the protocol's strings hold.
const maxMessageBytes = 1000

// Refuse returns a refusal with a formatted message.
func Refuse(kind *kerr.Error, format string, args ...any) *Refusal {
	message := fmt.Sprintf(format, args...)
	return &Refusal{kind.Code, message[:min(len(message), maxMessageBytes)]}
}

// Fields returns the ErrorCode and the ErrorMessage of a response. r may be nil.
func (r *Refusal) Fields() (messages.Code, *string) {
	if r == nil {
		return 0, nil
	}
	return r.code, &r.message
}
