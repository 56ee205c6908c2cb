package messages

import "github.com/twmb/franz-go/pkg/kerr"

// Code is a Kafka error code. Zero is success.
type Code = int16

// CodeName returns Kafka's name for a code, for logs and test failures.
func CodeName(code Code) string {
	if code == 0 {
		return "NONE"
	}
	return kerr.TypedErrorForCode(code).Message
}
