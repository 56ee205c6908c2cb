package recordfmt_test

import (
	"testing"

	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/messages/recordfmt"
)

func TestLinesAndRowsKeepTheirDocumentedForm(t *testing.T) {
	for _, c := range []struct {
		record    batch.Record
		line, row string
	}{{
		batch.Record{Offset: 7, Timestamp: 1772357400000, Key: []byte("<é>"), Value: []byte("\xff\xfe\x00")},
		`{"topic":"t","partition":0,"offset":7,"timestamp":"2026-03-01T09:30:00.000Z","key":"<é>","value":"//4A","value_encoding":"base64","headers":[]}`,
		`{"offset":7,"timestamp":1772357400000,"key":"<é>","key_encoding":"utf8","value":"//4A","value_encoding":"base64","headers":[]}`,
	}, {
		batch.Record{Timestamp: batch.NoTimestamp, Value: []byte{}, Headers: []batch.Header{{}}},
		`{"topic":"t","partition":0,"offset":0,"timestamp":null,"key":null,"value":"","headers":[{"key":"","value":null}]}`,
		`{"offset":0,"timestamp":null,"key":null,"key_encoding":"utf8","value":"","value_encoding":"utf8","headers":[{"key":"","key_encoding":"utf8","value":null,"value_encoding":"utf8"}]}`,
	}, {
		batch.Record{Timestamp: 1 << 60},
		`{"topic":"t","partition":0,"offset":0,"timestamp":1152921504606846976,"key":null,"value":null,"headers":[]}`,
		`{"offset":0,"timestamp":1152921504606846976,"key":null,"key_encoding":"utf8","value":null,"value_encoding":"utf8","headers":[]}`,
	}} {
		if got := string(recordfmt.AppendLine([]byte("before"), "t", 0, &c.record)); got != "before"+c.line+"\n" {
			t.Errorf("the line is\n%s, want\n%s", got, c.line)
		}
		if got := string(recordfmt.AppendRow(nil, &c.record)); got != c.row+"\n" {
			t.Errorf("the row is\n%s, want\n%s", got, c.row)
		}
	}
}
