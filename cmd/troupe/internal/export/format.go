package export

import (
	"io"

	"github.com/parquet-go/parquet-go"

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

// rowGroupBytes is how much of a Parquet file waits in memory, by [approximateSize].
const rowGroupBytes = 8 << 20

// parquetRecord gives the schema. Header keys are bytes too: nothing makes a producer
// send UTF-8, and readers refuse a file with a string that is not.
type parquetRecord struct {
	Offset    int64  `parquet:"offset"`
	Timestamp int64  `parquet:"timestamp,optional,timestamp(millisecond)"`
	Key       []byte `parquet:"key,optional"`
	Value     []byte `parquet:"value,optional"`
	Headers   []struct {
		Key   []byte `parquet:"key"`
		Value []byte `parquet:"value,optional"`
	} `parquet:"headers,list"`
}

// The schema's columns.
const (
	offsetColumn = iota
	timestampColumn
	keyColumn
	valueColumn
	headerKeyColumn
	headerValueColumn
)

type parquetFile struct {
	writer   *parquet.GenericWriter[any]
	row      [1]parquet.Row
	buffered int64
}

// newParquet keeps to what every reader knows: first-version pages, plain values and Snappy.
func newParquet(w io.Writer) encoder {
	options := []parquet.WriterOption{
		parquet.SchemaOf(parquetRecord{}), parquet.Compression(&parquet.Snappy), parquet.DataPageVersion(1),
		parquet.DefaultEncoding(&parquet.Plain), parquet.WriteBufferSize(0),
	}
	// Statistics would copy the least and the greatest value whole into each page and the footer.
	for _, path := range [][]string{{"key"}, {"value"}, {"headers", "list", "element", "key"}, {"headers", "list", "element", "value"}} {
		options = append(options, parquet.SkipPageBounds(path...), parquet.SkipPageStatistics(path...))
	}
	return &parquetFile{writer: parquet.NewGenericWriter[any](w, options...)}
}

// add states the levels itself. The library's own mapping takes a zero value for null,
// and an empty key or the time 0 is not.
func (f *parquetFile) add(m *message) error {
	timestamp := parquet.NullValue().Level(0, 0, timestampColumn)
	if !m.Timestamp.IsZero() {
		timestamp = parquet.Int64Value(m.Timestamp.UnixMilli()).Level(0, 1, timestampColumn)
	}
	row := append(f.row[0][:0], parquet.Int64Value(m.Offset).Level(0, 0, offsetColumn), timestamp,
		nullable(m.Key, 0, 0, keyColumn), nullable(m.Value, 0, 0, valueColumn))
	if len(m.Headers) == 0 {
		row = append(row, nullable(nil, 0, 0, headerKeyColumn), nullable(nil, 0, 0, headerValueColumn))
	}
	for i, h := range m.Headers {
		row = append(row, parquet.ByteArrayValue([]byte(h.Key)).Level(min(i, 1), 1, headerKeyColumn))
	}
	for i, h := range m.Headers {
		row = append(row, nullable(h.Value, min(i, 1), 1, headerValueColumn))
	}
	f.row[0] = row
	_, err := f.writer.WriteRows(f.row[:])
	clear(row)
	f.buffered += approximateSize(m)
	if err == nil && f.buffered >= rowGroupBytes {
		f.buffered, err = 0, f.writer.Flush()
	}
	return err
}

// nullable gives an optional value whose parents are defined to that depth.
func nullable(data []byte, repetition, depth, column int) parquet.Value {
	if data == nil {
		return parquet.NullValue().Level(repetition, depth, column)
	}
	return parquet.ByteArrayValue(data).Level(repetition, depth+1, column)
}

func (f *parquetFile) finish() error { return f.writer.Close() }
