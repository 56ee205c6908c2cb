package journal

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/batch"
)

type pendingWrite struct {
	*Write
	// due is zero once the write has been reported overdue.
	due time.Time
}

func (a *actor) write(now Now, w *Write) {
	limits := a.Limits()
	pending := &pendingWrite{Write: w, due: now.Clock.Add(limits.CommitTimeout)}
	a.writes = append(a.writes, pending)
	a.alarm.By(pending.due)

	request := &messages.Append{
		Batch:          encode(w, now.UnixMilli),
		Origin:         messages.FromCoordinator,
		DecisionOffset: w.DecisionOffset,
		LeaderEpoch:    a.LeaderEpoch,
		WaitForCommit:  true,
		Reply:          stage.Callback(a.ctx, func(answer messages.Appended) { a.onAppended(pending, answer) }),
	}
	if len(request.Batch) > limits.MaxBatchBytes {
		request.Fail(kerr.MessageTooLarge.Code, "")
		return
	}
	a.Replica.Send(request)
}

func encode(w *Write, unixMilli int64) []byte {
	if w.Marker != nil {
		return w.Marker.Build(unixMilli)
	}
	var builder batch.Builder
	if w.Producer != nil {
		builder.Producer = &batch.Producer{ID: w.Producer.ID, Epoch: w.Producer.Epoch, Sequence: -1, Transactional: true}
	}
	for _, record := range w.Records {
		builder.Add(unixMilli, record.Key, record.Value)
	}
	return builder.Build()
}

func (a *actor) onAppended(w *pendingWrite, answer messages.Appended) {
	if i := slices.Index(a.writes, w); i == 0 {
		a.writes[0], a.writes = nil, a.writes[1:]
	} else {
		a.writes = slices.Delete(a.writes, i, i+1)
	}
	switch {
	case !a.serving:
	case answer.Code == 0 && answer.BaseOffset == a.next:
		entries := make([]Entry, len(w.Records))
		for i, record := range w.Records {
			entries[i] = Entry{Offset: a.next + int64(i), Record: record, Producer: w.Producer}
		}
		if w.Marker != nil {
			entries = []Entry{{Offset: a.next, Marker: w.Marker}}
		}
		if a.apply(entries) {
			a.next += int64(len(entries))
			a.backoff = 0
			a.handle(Finished{Write: w.Write})
		}
		return
	case slices.Contains(nothingWritten, answer.Code):
		a.handle(Finished{Write: w.Write, Code: answer.Code})
		return
	default:
		// The log may hold this write, or holds one that the machine has not seen.
		a.ctx.Logger().Info("coordinator reloads its log", "actor", a.ctx.Self().Name(),
			"answer", messages.CodeName(answer.Code), "offset", answer.BaseOffset, "expected", a.next)
		a.discard()
	}
	// A load that began with a write still under way could miss it.
	if len(a.writes) == 0 {
		a.afterBackoff(a.load)
	}
}

// nothingWritten lists the answers which prove that a batch is not in the log.
var nothingWritten = []messages.Code{
	kerr.NotEnoughReplicas.Code, kerr.MessageTooLarge.Code, kerr.RecordListTooLarge.Code,
	kerr.InvalidProducerEpoch.Code, kerr.ProducerFenced.Code, kerr.InvalidTxnState.Code, kerr.TransactionCoordinatorFenced.Code,
}
