package batch

// Reader walks the records of a batch at its caller's pace. Unlike those that
// [Batch.Each] shows, their bytes stay valid: they are the batch's own, or a
// decompressed copy that nothing reuses.
type Reader struct {
	// Record is the one that Next found. Its Headers are left empty: see [Reader.NextHeader].
	Record
	// HeaderCount is the number of its headers.
	HeaderCount int

	rest, headers             []byte
	left                      int32
	baseOffset, baseTimestamp int64
	appendTime                bool
}

// Reset starts on a batch. It allocates only to decompress.
func (r *Reader) Reset(b Batch) error {
	*r = Reader{baseOffset: b.BaseOffset(), baseTimestamp: b.int64(baseTimestampAt), appendTime: b.IsLogAppendTime()}
	if r.appendTime {
		r.baseTimestamp = b.MaxTimestamp()
	}
	if b.Count() < 0 {
		return errCount
	}
	if b.Count() == 0 {
		return nil
	}
	var c cursor
	defer c.close()
	if err := c.open(b); err != nil {
		return err
	}
	records := c.window
	if c.decompressor != nil {
		var out boundedBuffer
		if err := c.copyTo(&out); err != nil {
			return err
		}
		records = out.data
	}
	r.rest, r.left = records, b.Count()
	return nil
}

// Next moves to the next record, and reports whether there is one.
func (r *Reader) Next() (bool, error) {
	if r.left == 0 {
		if len(r.rest) > 0 {
			return false, errCount
		}
		return false, nil
	}
	data, end := field(r.rest, 0)
	if data == nil {
		return false, errRecord
	}
	var raw rawRecord
	if err := raw.parse(data); err != nil {
		return false, err
	}
	r.rest, r.left = r.rest[end:], r.left-1
	r.Offset, r.Timestamp = r.baseOffset+raw.offsetDelta, r.baseTimestamp
	if !r.appendTime {
		r.Timestamp += raw.timestampDelta
	}
	r.Key, r.Value, r.headers, r.HeaderCount = raw.key, raw.value, raw.headers, 0
	for at := 0; at < len(r.headers); r.HeaderCount++ {
		_, at = field(r.headers, at)
		_, at = field(r.headers, at)
	}
	return true, nil
}

// NextHeader returns the header of the current record that starts at a position,
// which is 0 for the first, and the position of the one after it.
func (r *Reader) NextHeader(at int) (key, value []byte, next int) {
	key, at = field(r.headers, at)
	value, next = field(r.headers, at)
	return key, value, next
}
