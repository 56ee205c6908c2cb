//go:build long

package streams

import (
	"maps"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

func TestCountsAreExactWhileProcessesAreKilled(t *testing.T) {
	brokers := rig.StartTroupe(t, rig.TroupeConfig{Brokers: 3, Settings: []string{"min.insync.replicas=2"}})
	l := newLedger(t, brokers)
	trickle := func() {
		for range 20 {
			l.feed(strconv.Itoa(l.fed), "w"+strconv.Itoa(rand.IntN(1000)))
		}
	}
	// Records keep coming, so each fault interrupts work in progress.
	flow := func(after string) {
		began := time.Now()
		l.reach(l.fed+2000, trickle)
		// Every task must have got that far, and not just those that the fault spared.
		for word, fed := range maps.Clone(l.want) {
			for l.got[word] < fed {
				l.reach(l.counted+1, trickle)
				if time.Since(began) > rig.Patience {
					t.Fatalf("after %s, %s is stuck at %d of %d", after, word, l.got[word], fed)
				}
			}
		}
		t.Logf("%d counted after %s, in %v", l.counted, after, time.Since(began).Round(time.Millisecond))
	}
	copies := []*rig.Process{newCopy(t, brokers, "counter", t.TempDir()), newCopy(t, brokers, "counter", t.TempDir()), newCopy(t, brokers, "counter", "")}
	copies[0].Launch()
	copies[1].Launch()
	flow("the start")
	for i, b := range brokers.Brokers {
		victim, spare := copies[i], copies[(i+2)%3]
		spare.Launch()
		flow("a copy joined")
		b.Kill()
		victim.Kill()
		victim.Launch()
		flow("a broker and a copy were killed")
		b.Start()
		spare.Pause()
		flow("a copy froze")
		spare.Resume()
		flow("it woke")
		rig.Check(t, victim.Stop())
		flow("a copy left")
		for _, topic := range []string{"in", "out", "counter-words-repartition", "counter-words-changelog", "__consumer_offsets", "__transaction_state"} {
			brokers.AwaitInSync(topic)
		}
	}
	rig.Check(t, l.in.Flush(t.Context()))
	l.reach(l.fed, func() {})
	if !maps.Equal(l.got, l.want) {
		t.Fatalf("the counts differ: %v, want %v", l.got, l.want)
	}
}
