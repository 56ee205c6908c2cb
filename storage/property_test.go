package storage_test

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/storage"
	"github.com/troupe-mq/troupe/storage/vfs"
	"github.com/troupe-mq/troupe/storage/volume"
	"github.com/troupe-mq/troupe/testkit/simdisk"
)

// machine drives a log and its model with random operations, any of which may be
// interrupted by a crash or by a failing disk.
type machine struct {
	*rig
	t     *rapid.T
	model model
	// others holds what the log may also be after a crash: its states before cuts,
	// and the outcome of an operation that the crash interrupted.
	others []model
	// durable and durableStart are what the log has promised to keep; committed is
	// the greatest high watermark ever set.
	durable, durableStart, committed int64
	planned, ran                     []*storage.Job
	serial                           int
}

func TestLogMatchesItsModel(t *testing.T) {
	for _, compact := range []bool{false, true} {
		t.Run(fmt.Sprintf("compact=%v", compact), rapid.MakeCheck(func(t *rapid.T) {
			config := smallConfig()
			config.SegmentBytes = rapid.SampledFrom([]int64{300, 900, 5000}).Draw(t, "segment bytes")
			config.FlushMessages = rapid.SampledFrom([]int64{1, 5, noLimit}).Draw(t, "flush messages")
			config.CheckpointMs, config.ScrubIntervalMs = 200, 500
			config.Compact = compact
			if compact {
				config.CleanerBackoffMs, config.DeleteRetentionMs, config.MinCleanableRatio = 10, 100, 0.1
			} else {
				config.RetentionBytes = rapid.SampledFrom([]int64{-1, 1500}).Draw(t, "retention bytes")
			}
			m := &machine{rig: newRig(t, rapid.Uint64().Draw(t, "disk"), config), t: t}
			m.options = volume.Options{MaxOpenFiles: m.draw(1, 8), CleanerBytes: int64(m.draw(1, 1000))}
			m.restart()
			for range m.draw(20, 120) {
				m.step()
			}
			m.wantModel(m.model)
		}))
	}
}

func (m *machine) draw(low, high int) int { return rapid.IntRange(low, high).Draw(m.t, "") }

func (m *machine) between(low, high int64) int64 { return low + int64(m.draw(0, int(high-low))) }

func (m *machine) step() {
	steps := []struct {
		name string
		run  func() error
	}{
		{"lead", m.lead}, {"commit", m.commit}, {"work", m.doWork}, {"follow", m.follow}, {"lead", m.lead},
		{"tend", m.tend}, {"cut", m.cut}, {"tend", m.tend}, {"lead", m.lead}, {"retry", m.retry}, {"commit", m.commit},
		{"advance start", m.advanceStart}, {"stop", m.stop}, {"tend", m.tend}, {"work", m.doWork},
	}
	step := steps[m.draw(0, 1000)%len(steps)]
	m.t.Logf("%s; log %d to %d", step.name, m.StartOffset(), m.EndOffset())
	if trouble := m.draw(0, 12); trouble >= 11 {
		m.disk.CrashAfter(m.draw(1, 25))
	} else if trouble >= 9 && step.name != "stop" {
		fault := []error{simdisk.ErrIO, vfs.ErrNoSpace}[trouble-9]
		m.failAfter(m.draw(1, 20), m.draw(1, 3), fault)
	}
	err := step.run()
	m.disk.CrashAfter(0)
	m.disk.SetFault(nil)
	if err != nil && !errors.Is(err, simdisk.ErrDead) && !errors.Is(err, simdisk.ErrIO) && !errors.Is(err, vfs.ErrNoSpace) {
		m.t.Fatalf("%s: %v", step.name, err)
	}
	if _, dead := m.fs.List("/"); dead != nil {
		m.crash()
	} else if err != nil {
		m.t.Logf("%v; log error: %v", err, m.Err())
		if m.Err() != nil {
			m.reopen()
		}
		m.identify(false)
	}
	m.durable, m.durableStart = max(m.durable, m.SyncedOffset()), m.DurableStartOffset()
	if m.config.FlushMessages == 1 && m.AckableOffset() > m.SyncedOffset() {
		m.t.Fatalf("offsets below %d may be acknowledged, but only those below %d are synced", m.AckableOffset(), m.SyncedOffset())
	}
	if step.name != "cut" && step.name != "stop" && err == nil && m.draw(0, 3) < 3 {
		return
	}
	m.wantModel(m.model)
	offset := m.between(m.StartOffset(), m.EndOffset())
	m.wantRead(offset, m.between(offset, m.EndOffset()), m.draw(0, 1200), m.draw(0, 1) == 0)
	m.wantTimes(m.between(launch, m.now+50), m.between(offset, m.EndOffset()))
}

// failAfter makes a few changes to the disk fail, from the nth on.
func (m *machine) failAfter(n, count int, fault error) {
	m.disk.SetFault(func(op simdisk.Op, path string) error {
		// A disk too full for this empty file, whose next fsync fails, is beyond the log's promise.
		if op < simdisk.OpCreate || errors.Is(fault, vfs.ErrNoSpace) && strings.HasSuffix(path, "troupe.unsynced") {
			return nil
		}
		n--
		if n <= 0 && n > -count {
			return fault
		}
		return nil
	})
}

// crash recovers, perhaps through more crashes.
func (m *machine) crash() {
	lostPower := false
	var agrees func()
	for err := simdisk.ErrDead; err != nil; err = m.tryBoot() {
		if !errors.Is(err, simdisk.ErrDead) {
			m.t.Fatalf("recovery: %v", err)
		}
		m.disk.Kill()
		if m.draw(0, 2) > 0 {
			m.disk.PowerLoss()
			lostPower = true
		}
		m.t.Logf("crash; power lost: %v", lostPower)
		agrees = m.inspect()
		if m.draw(0, 3) == 3 {
			m.disk.CrashAfter(m.draw(1, 10))
		}
	}
	m.disk.CrashAfter(0)
	m.planned, m.ran = nil, nil
	agrees()
	m.identify(lostPower)
}

// identify finds which of its possible states the log is in.
func (m *machine) identify(lostPower bool) {
	m.must(m.Err())
	candidates := append([]model{m.model}, m.others...)
	i := slices.IndexFunc(candidates, m.holds)
	if i < 0 || m.EndOffset() < m.durable || m.StartOffset() < m.durableStart {
		m.t.Fatalf("recovered %d to %d as candidate %d; durable were start %d and end %d", m.StartOffset(), m.EndOffset(), i, m.durableStart, m.durable)
	}
	if !lostPower && len(m.others) == 0 && m.EndOffset() != m.model.end() {
		m.t.Fatalf("the death of the process cut the log from %d to %d", m.model.end(), m.EndOffset())
	}
	m.model = candidates[i].below(m.EndOffset())
	if lostPower {
		m.others = nil
	} else {
		m.others = candidates
	}
	m.committed = min(m.committed, m.EndOffset())
}

// next makes a batch that may follow the model's.
func (m *machine) next(after model) (batch.Batch, messages.Origin) {
	builder := batch.Builder{Codec: batch.Codec(max(m.draw(0, 30)-26, 0))}
	if id := int64(m.draw(0, 3)); id > 0 {
		epoch, sent := after.sent(id)
		if id > 1 && m.draw(0, 2) == 2 {
			marker := batch.Marker{ProducerID: id, ProducerEpoch: epoch + int16(m.draw(0, 1)), Commit: m.draw(0, 1) == 1}
			return marker.Build(m.now), messages.FromCoordinator
		}
		builder.Producer = &batch.Producer{ID: id, Epoch: epoch, Transactional: id > 1}
		if len(sent) > 0 {
			builder.Producer.Sequence = sent[len(sent)-1].LastSequence() + 1
		}
	}
	for range m.draw(1, 4) {
		m.serial++
		value := fmt.Appendf(nil, "v%d", m.serial)
		if m.draw(0, 5) == 5 {
			value = nil
		}
		builder.Add(m.now+int64(m.draw(0, 50)), []byte{'a' + byte(m.draw(0, 9))}, value)
	}
	return builder.Build(), messages.FromClient
}

// extend gives the model with a few more batches, which the log is about to get.
func (m *machine) extend(gaps bool) (longer model, entries []storage.Entry) {
	if gaps || m.draw(0, 4) == 4 {
		m.epoch++
	}
	longer = model{m.model.base, slices.Clone(m.model.batches)}
	for range m.draw(1, 5) {
		b, origin := m.next(longer)
		entries = append(entries, storage.Entry{Batch: bytes.Clone(b), Origin: origin})
		b.SetBaseOffset(longer.end())
		if gaps {
			b.SetBaseOffset(longer.end() + int64(m.draw(0, 3)))
		}
		b.SetLeaderEpoch(m.epoch)
		longer.batches = append(longer.batches, b)
	}
	return longer, entries
}

func (m *machine) adopt(next model, err error) error {
	if err == nil {
		m.model = next
	} else {
		m.others = append(m.others, next)
	}
	return err
}

func (m *machine) lead() error {
	longer, entries := m.extend(false)
	m.StartEpoch(m.epoch)
	err := m.Append(entries, m.epoch, m.now)
	for i, b := range longer.batches[len(m.model.batches):] {
		if e := entries[i]; err == nil && (e.Code != 0 || e.Duplicate || e.BaseOffset != b.BaseOffset() || e.LastOffset != b.LastOffset()) {
			m.t.Fatalf("the batch for offset %d got %d at %d: %s", b.BaseOffset(), e.Code, e.BaseOffset, e.Message)
		}
	}
	return m.adopt(longer, err)
}

func (m *machine) follow() error {
	longer, _ := m.extend(m.draw(0, 3) == 3)
	data := join(longer.batches[len(m.model.batches):])
	return m.adopt(longer, m.AppendReplicated(append(data, data[:m.draw(0, 64)]...), m.epoch, longer.end(), m.now))
}

func (m *machine) retry() error {
	_, sent := m.model.sent(int64(m.draw(1, 3)))
	if len(sent) == 0 {
		return nil
	}
	b := sent[m.draw(0, len(sent)-1)]
	if e := m.append(bytes.Clone(b)); !e.Duplicate || e.BaseOffset != b.BaseOffset() || e.LastOffset != b.LastOffset() {
		m.t.Fatalf("a retry of offset %d got %d at %d: %s", b.BaseOffset(), e.Code, e.BaseOffset, e.Message)
	}
	return nil
}

func (m *machine) commit() error {
	m.SetHighWatermark(m.model.below(m.EndOffset() - m.between(0, m.EndOffset()-m.HighWatermark())).end())
	m.committed = max(m.committed, m.HighWatermark())
	return nil
}

// tend takes one step with one job, so that other operations fall between the steps.
func (m *machine) tend() (err error) {
	m.now += int64(m.draw(0, 100))
	if job := m.NextJob(m.now); job != nil {
		m.planned = append(m.planned, job)
	} else if len(m.ran) > 0 && m.draw(0, 1) == 0 {
		err, m.ran = m.Finish(m.ran[0], m.now), m.ran[1:]
	} else if len(m.planned) > 0 {
		i := m.draw(0, len(m.planned)-1)
		m.planned[i].Run()
		m.ran = append(m.ran, m.planned[i])
		m.planned = slices.Delete(m.planned, i, i+1)
	}
	return err
}

func (m *machine) doWork() (err error) {
	for _, job := range m.planned {
		job.Run()
	}
	for _, job := range append(m.ran, m.planned...) {
		err = errors.Join(err, m.Finish(job, m.now))
	}
	m.planned, m.ran = nil, nil
	if err != nil {
		return err
	}
	return m.pass(int64(m.draw(0, 250)))
}

func (m *machine) advanceStart() error {
	if !m.config.Compact {
		m.AdvanceStart(m.between(0, m.EndOffset()))
	}
	return nil
}

func (m *machine) cut() error {
	// A cut into what is committed, as after an unclean election, can outrun the
	// state that deleted or compacted batches left. TestCutsBelowTheRecoveryPoint covers it.
	offset := m.between(max(m.committed, m.StartOffset()), m.EndOffset())
	shorter := m.model.below(offset)
	var job *storage.Job
	if m.draw(0, 9) == 9 {
		shorter = model{base: m.EndOffset() + int64(m.draw(1000, 1020))}
		job = m.Reset(shorter.base, m.now)
	} else {
		job = m.Truncate(offset, m.now)
	}
	if job == nil {
		return nil
	}
	m.others, m.durable = append(m.others, m.model), min(m.durable, shorter.end())
	return m.adopt(shorter, m.run(job))
}

func (m *machine) stop() (err error) {
	switch m.draw(0, 3) {
	case 0:
		m.disk.Kill()
		return nil
	case 1:
		m.Abandon()
		m.Log, err = storage.Open(m.store, dir, m.config, m.now)
		return err
	}
	hw, start := m.HighWatermark(), m.StartOffset()
	if err := m.Close(); err != nil && strings.Contains(err.Error(), "an fsync of") {
		return simdisk.ErrIO // A job that is not finished met an injected fault.
	} else if err != nil {
		return err
	}
	m.disk.PowerLoss()
	for _, path := range m.files("index") {
		if m.draw(0, 9) == 9 {
			m.must(errors.Join(m.disk.Mount().Remove(path), m.disk.Mount().SyncDir(dir)))
		}
	}
	m.boot()
	m.planned, m.ran, m.others = nil, nil, nil
	if m.HighWatermark() != hw || m.StartOffset() != start {
		m.t.Fatalf("a clean restart moved the start from %d to %d and the high watermark from %d to %d",
			start, m.StartOffset(), hw, m.HighWatermark())
	}
	return nil
}
