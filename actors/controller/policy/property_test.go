package policy_test

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/troupe-mq/troupe/actors/controller/policy"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/peer"
)

// replica models one broker's copy of the partition. It acts on the last state
// that it has heard of, which may be long out of date.
type replica struct {
	sees *metadata.Partition
	// log holds each record's number, and the leader epoch in which it was written.
	log [][2]int32
	// down is set from a crash until the next registration has committed.
	down bool
	// As leader: how far followers have come, and the proposal that has no answer yet.
	reached  map[int32]progress
	proposal *peer.ReplicaReport
}

type progress struct {
	follower messages.Follower
	end      int
}

// world is one partition's replicas under a controller that decides anything at any time.
type world struct {
	*cluster
	t        *rapid.T
	id       messages.PartitionID
	replicas map[int32]*replica
	written  int32
	// committed is every record that a leader has acknowledged since the last reported
	// loss. Leaders from before lossEpoch are part of that loss.
	committed [][2]int32
	lossEpoch int32
}

var brokerIDs = []int32{1, 2, 3, 4}

func (w *world) node() int32 { return rapid.SampledFrom(brokerIDs).Draw(w.t, "node") }

func (w *world) assignment() string {
	list := rapid.SliceOfNDistinct(rapid.SampledFrom(brokerIDs), 1, 4, rapid.ID).Draw(w.t, "assignment")
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(list), "[]"), " ", ",")
}

func (w *world) hear(node int32) {
	r, p := w.replicas[node], w.image.Partition(w.id)
	if r.down {
		return
	}
	if r.sees == nil || r.sees.LeaderEpoch != p.LeaderEpoch {
		r.reached = map[int32]progress{}
	}
	if r.sees == nil || r.sees.Epoch != p.Epoch {
		r.proposal = nil
	}
	r.sees = p
	if !slices.Contains(p.Replicas, node) {
		r.log = nil
	}
}

// lead lets every broker that thinks it leads write, serve some followers, move its
// high watermark and propose an ISR.
func (w *world) lead() {
	for _, node := range brokerIDs {
		r := w.replicas[node]
		if r.down || r.sees.Leader != node {
			continue
		}
		w.written++
		r.log = append(r.log, [2]int32{w.written, r.sees.LeaderEpoch})
		proposal := peer.ReplicaReport{Partition: w.id, PartitionEpoch: r.sees.Epoch}
		for _, other := range r.sees.Replicas {
			f, b := w.replicas[other], w.image.Broker(other)
			if b != nil && !f.down && f.sees.LeaderEpoch == r.sees.LeaderEpoch && (other == node || rapid.IntRange(0, 2).Draw(w.t, "stalls") < 2) {
				f.log = slices.Clone(r.log)
				r.reached[other] = progress{messages.Follower{Node: other, BrokerEpoch: b.Epoch}, len(f.log)}
				proposal.ISR = append(proposal.ISR, r.reached[other].follower)
			}
		}
		proposal.From = r.reached[node].follower
		if r.proposal == nil {
			r.proposal = &proposal
		}
		watermark := len(r.log)
		for _, member := range r.sees.ISR {
			watermark = min(watermark, r.reached[member].end)
		}
		for _, member := range r.proposal.ISR {
			watermark = min(watermark, r.reached[member.Node].end)
		}
		if len(r.sees.ISR) >= int(r.sees.MinISR) && r.sees.LeaderEpoch >= w.lossEpoch && watermark > len(w.committed) {
			if !slices.Equal(r.log[:len(w.committed)], w.committed) {
				w.t.Fatalf("broker %d committed %v over %v", node, r.log, w.committed)
			}
			w.committed = slices.Clone(r.log[:watermark])
		}
	}
}

func (w *world) restart() {
	node, stop := w.node(), rapid.SampledFrom([]string{"clean", "unclean", "wiped"}).Draw(w.t, "stop")
	r := w.replicas[node]
	if stop != "clean" {
		r.log = r.log[:len(r.log)/2]
	}
	if stop == "wiped" {
		r.log = nil
		w.draft.Fence(node)
	}
	r.down, r.sees = true, nil
	w.start(node, stop, "")
}

func (w *world) answer() {
	for _, q := range w.policy.LogEndQueries(w.image, w.now) {
		r := w.replicas[q.Node]
		if r.down || rapid.Bool().Draw(w.t, "lost") {
			continue
		}
		state := messages.ReplicaState{LeaderEpoch: r.sees.LeaderEpoch, LastEpoch: -1, LogEndOffset: int64(len(r.log))}
		if len(r.log) > 0 {
			state.LastEpoch = r.log[len(r.log)-1][1]
		}
		from := messages.Follower{Node: q.Node, BrokerEpoch: w.image.Broker(q.Node).Epoch}
		w.policy.RecordLogEnds(q.Partitions, &peer.LogEnds{From: from, States: []messages.ReplicaState{state}})
	}
	w.run("wait 2m")
}

func (w *world) decide() {
	onBroker := func(verb string) func() {
		return func() {
			if node := w.node(); w.draft.Broker(node) != nil {
				w.run(fmt.Sprint(verb, " ", node))
			}
		}
	}
	report := func() {
		for _, node := range brokerIDs {
			if r := w.replicas[node]; r.proposal != nil {
				w.draft.Report(*r.proposal)
			}
		}
	}
	decisions := map[string]func(){
		"report": report, "report again": report, "report once more": report, "restart": w.restart, "answer": w.answer,
		"fence": onBroker("fence"), "unfence": onBroker("unfence"), "drain": onBroker("drain"),
		"unregister": onBroker("unregister"), "withdraw": onBroker("withdraw t-0"),
		"minimum":   func() { w.run(fmt.Sprint("set t min.insync.replicas=", w.node())) },
		"reassign":  func() { w.run("reassign t-0 " + w.assignment()) },
		"cancel":    func() { w.run("cancel t-0") },
		"force":     func() { w.run("elect unclean t-0") },
		"rebalance": w.draft.Rebalance,
		"confirm":   func() { w.draft.ConfirmRemovals(slices.Collect(w.image.Removals.All())) },
	}
	decisions[rapid.SampledFrom(slices.Sorted(maps.Keys(decisions))).Draw(w.t, "decision")]()
}

func (w *world) step() {
	before, stored := w.image, w.image.Encode()
	for range rapid.IntRange(1, 3).Draw(w.t, "decisions") {
		w.decide()
		w.lead()
	}
	if !bytes.Equal(before.Encode(), stored) {
		w.t.Fatal("a draft changed its base")
	}
	log := w.commit()
	p := w.image.Partition(w.id)
	w.t.Log(showPartition(p))
	if strings.Contains(log, policy.DataLossMessage) || strings.Contains(log, "sole replicas") {
		w.committed, w.lossEpoch = nil, p.LeaderEpoch
	}
	for _, node := range brokerIDs {
		if r := w.replicas[node]; r.down || rapid.IntRange(0, 3).Draw(w.t, "lags") < 3 {
			r.down = false
			w.hear(node)
		}
	}
	w.lead()
	w.check(before.Partition(w.id), p)
	for _, b := range w.image.Brokers {
		if was := before.Broker(b.ID); was != nil && (b.Epoch < was.Epoch || b.Epoch == was.Epoch && b.Incarnation != was.Incarnation) {
			w.t.Fatalf("broker %d went from epoch %d to %d", b.ID, was.Epoch, b.Epoch)
		}
	}
}

func (w *world) check(was, p *metadata.Partition) {
	in := slices.Contains[[]int32]
	require := func(holds bool, rule string) {
		if !holds {
			w.t.Fatalf("broken: %s\nbefore: %s\n after: %s", rule, showPartition(was), showPartition(p))
		}
	}
	distinct := func(set []int32) bool { return len(slices.Compact(slices.Sorted(slices.Values(set)))) == len(set) }
	require(distinct(p.Replicas), "no two replicas on one broker")
	require(distinct(slices.Concat(p.ISR, p.Eligible, p.LastKnown)), "ISR, eligible and last known are disjoint")
	require(distinct(slices.Concat(p.Adding, p.Removing)), "no replica is both added and removed")
	require(in(p.ISR, p.Leader) || p.Leader == messages.NoNode && len(p.ISR) == 0, "the leader is in the ISR")
	require(p.MinISR >= 1 && int(p.MinISR) <= len(p.Replicas), "the minimum can be met")
	require(p == was || p.Epoch > was.Epoch, "a change raises the partition epoch")
	require(p.LeaderEpoch > was.LeaderEpoch || p.LeaderEpoch == was.LeaderEpoch && p.Leader == was.Leader, "one leader an epoch")
	for _, node := range slices.Concat(p.ISR, p.Eligible, p.LastKnown, p.Adding, p.Removing) {
		require(in(p.Replicas, node), "every set lies within the assignment")
	}
	for _, node := range slices.Concat(p.ISR, p.Eligible) {
		log, b := w.replicas[node].log, w.image.Broker(node)
		require(len(log) >= len(w.committed) && slices.Equal(log[:len(w.committed)], w.committed), "a candidate has every committed record")
		require(b != nil && (!b.Fenced || !in(p.ISR, node)), "the ISR has no fenced broker")
		require(!b.Active() || p.Leader != messages.NoNode, "a running candidate is elected")
	}
	for _, node := range brokerIDs {
		ordered := slices.ContainsFunc(slices.Collect(w.image.Removals.All()), func(r metadata.Removal) bool { return r.Node == node })
		left := in(was.Replicas, node) && !in(p.Replicas, node)
		require(!ordered || !in(p.Replicas, node), "an assigned replica is never removed")
		require(!left || p.LeaderEpoch > was.LeaderEpoch, "a replica that leaves raises the leader epoch")
		require(!left || ordered || w.image.Broker(node) == nil || w.image.Broker(node).Epoch == w.image.Position.Sequence, "a replica that leaves is removed")
	}
}

func TestCandidatesHoldEveryCommittedRecord(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := &world{cluster: newCluster(nil, metadata.SupportedLevel), t: t, replicas: map[int32]*replica{}}
		w.run("start 1,2,3,4")
		w.run(fmt.Sprintf("create t on=%s min.insync.replicas=%d", w.assignment(), w.node()))
		w.commit()
		w.id = w.partitionID("t-0")
		for _, node := range brokerIDs {
			w.replicas[node] = &replica{}
			w.hear(node)
		}
		t.Repeat(map[string]func(*rapid.T){"step": func(*rapid.T) { w.step() }})
	})
}
