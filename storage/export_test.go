package storage

// SyncedOffset is the offset below which a power loss must keep the log.
func (l *Log) SyncedOffset() int64 { return l.synced }
