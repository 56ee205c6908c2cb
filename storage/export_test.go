package storage

// Read serves what is in the files, unchecked, and may wait for the disk.
func (l *Log) Read(offset, limit int64, maxBytes int, atLeastOne bool) (Slice, error) {
	return l.Serve(Query{Offset: offset, Limit: limit, MaxBytes: maxBytes, AtLeastOne: atLeastOne, Fresh: true})
}
