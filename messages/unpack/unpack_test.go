package unpack_test

import (
	"strings"
	"testing"

	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/unpack"
	"github.com/troupe-mq/troupe/testkit/heap"
)

func TestOwnBelievesNoLengthAndBoundsNesting(t *testing.T) {
	for name, data := range map[string]string{
		"an array of 2 billion":  "\x81\xa6topics\xdd\x7f\xff\xff\xff",
		"a map of 2 billion":     "\x81\xa7configs\xdf\x7f\xff\xff\xff",
		"a string of 2 GB":       "\x81\xa7cluster\xdb\x7f\xff\xff\xff",
		"arrays a thousand deep": "\x81\xa1x" + strings.Repeat("\x91", 1000) + "\x00",
	} {
		heap.Within(t, 0, func() {
			if unpack.Own([]byte(data), new(metadata.Image)) == nil {
				t.Errorf("%s was accepted", name)
			}
		})
	}
}
