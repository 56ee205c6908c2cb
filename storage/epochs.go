package storage

import (
	"sort"

	"github.com/troupe-mq/troupe/messages"
)

// epochStart is the first offset of a leader epoch.
type epochStart struct {
	Epoch  int32
	Offset int64
}

// epochs lists a log's leader epochs. Both fields rise strictly, and only the last epoch may have no batch yet.
type epochs []epochStart

// assign records that the log, which ends at end, goes on in an epoch from an offset.
func (e *epochs) assign(epoch int32, offset, end int64) {
	if n := len(*e); n > 0 && (*e)[n-1].Epoch == epoch {
		return
	}
	*e = e.before(end)
	if epoch > e.at(end) {
		*e = append(*e, epochStart{Epoch: epoch, Offset: offset})
	}
}

// before returns the epochs that start before an offset.
func (e epochs) before(offset int64) epochs {
	return e[:sort.Search(len(e), func(i int) bool { return e[i].Offset >= offset })]
}

// at returns the epoch of an offset, or -1.
func (e epochs) at(offset int64) int32 {
	e = e.before(offset + 1)
	if len(e) == 0 {
		return -1
	}
	return e[len(e)-1].Epoch
}

// StartEpoch begins a leader epoch at the end of the log, unless it has begun
// already, and returns its first offset.
func (l *Log) StartEpoch(epoch int32) int64 {
	end := l.EndOffset()
	l.epochs.assign(epoch, end, end)
	if n := len(l.epochs); n > 0 && l.epochs[n-1].Epoch == epoch {
		return l.epochs[n-1].Offset
	}
	return end
}

// LastEpoch returns the leader epoch of the last batch, or -1.
func (c *logState) LastEpoch() int32 { return c.epochs.at(c.end() - 1) }

// EpochAt returns the leader epoch in which an offset was or will be written, or -1.
func (l *Log) EpochAt(offset int64) int32 { return l.epochs.at(offset) }

// EpochEnd returns the log's greatest epoch up to the one asked for, and the offset
// after that epoch. Both are -1 if the log knows no epoch as new as that.
func (l *Log) EpochEnd(epoch int32) messages.EpochEnd {
	e := l.epochs
	next := sort.Search(len(e), func(i int) bool { return e[i].Epoch > epoch })
	switch {
	case epoch < 0 || len(e) == 0 || epoch > e[len(e)-1].Epoch:
		return messages.EpochEnd{Epoch: -1, EndOffset: -1}
	case next == len(e):
		return messages.EpochEnd{Epoch: epoch, EndOffset: l.EndOffset()}
	case next == 0:
		return messages.EpochEnd{Epoch: epoch, EndOffset: e[0].Offset}
	default:
		return messages.EpochEnd{Epoch: e[next-1].Epoch, EndOffset: e[next].Offset}
	}
}
