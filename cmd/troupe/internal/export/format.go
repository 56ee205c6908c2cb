package export

import (
	"io"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/records"
	"github.com/troupe-mq/troupe/messages/recordfmt"
)

type message = client.Message[[]byte, []byte]

// encoder writes one file's records. It keeps no reference to a message.
type encoder interface {
	add(*message) error
	// finish writes what is buffered and whatever ends the file.
	finish() error
}

// formats is by name, which is also the files' extension.
var formats = map[string]func(io.Writer) encoder{"jsonl": newJSONLines, "parquet": newParquet}

type jsonLines struct{ w io.Writer }

func newJSONLines(w io.Writer) encoder { return jsonLines{w} }

func (e jsonLines) add(m *message) error {
	_, err := e.w.Write(recordfmt.AppendRow(nil, records.Stored(m)))
	return err
}

func (jsonLines) finish() error { return nil }

// approximateSize is about what a record takes in a file before compression, or in memory.
func approximateSize(m *message) int64 {
	const perRecord, perHeader = 32, 16
	n := perRecord + len(m.Key) + len(m.Value)
	for _, h := range m.Headers {
		n += perHeader + len(h.Key) + len(h.Value)
	}
	return int64(n)
}
