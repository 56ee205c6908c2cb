//go:build integration

package cluster

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

// The leader of everything loses data, and is launched again at once: sooner than
// any timeout could tell the others that it was away.
func TestLostDataHealsFromPeers(t *testing.T) {
	t.Parallel()
	l := startLoad(t, 2, rig.TroupeConfig{})
	stop := func(b *rig.Broker) { rig.Check(t, b.Stop()) }
	for _, c := range []struct {
		name        string
		controller  bool
		end, damage func(*rig.Broker)
	}{
		{"killed and wiped", false, (*rig.Broker).Kill, (*rig.Broker).Wipe},
		{"killed and shortened", false, (*rig.Broker).Kill, l.shorten},
		{"the controller, killed and wiped", true, (*rig.Broker).Kill, (*rig.Broker).Wipe},
		{"the controller, killed and shortened", true, (*rig.Broker).Kill, l.shorten},
		{"stopped cleanly and shortened", false, stop, l.shorten},
	} {
		t.Log(c.name)
		victim := l.controller()
		if !c.controller {
			victim = l.other(victim)
		}
		l.leadFrom(victim)
		l.progress()
		var committed [partitions]int64
		for p := range committed {
			victim.Await("its high watermark", func() (err error) {
				committed[p], err = rig.EndOffset(victim.Addr, topic, int32(p))
				return err
			})
		}
		c.end(victim)
		c.damage(victim)
		victim.Start()

		// Only a leader answers for the end offset.
		victim.Await("its logs to heal", func() error {
			var short error
			for p, want := range committed {
				_, refusal := rig.EndOffset(victim.Addr, topic, int32(p))
				if end := l.stored(victim, topic, p).end; end < want {
					short = fmt.Errorf("partition %d ends at %d of %d", p, end, want)
					if refusal == nil {
						t.Fatalf("broker %d leads, though %v", victim.ID, short)
					}
				}
			}
			return short
		})
		l.heal()
	}
	l.verify()
}

// shorten cuts each of a broker's logs in the middle of its records.
func (s *fixture) shorten(b *rig.Broker) {
	for p := range partitions {
		files := s.segments(b, topic, p)
		keep := (len(files) - 1) / 2
		info, err := os.Stat(files[keep])
		rig.Check(s.t, err)
		rig.Check(s.t, os.Truncate(files[keep], info.Size()/2))
		for _, file := range files[keep+1:] {
			rig.Check(s.t, os.Remove(file))
		}
	}
}

func TestScrubHealsAFlippedByte(t *testing.T) {
	t.Parallel()
	l := startLoad(t, 2, rig.TroupeConfig{Settings: []string{"log.scrub.interval.ms=1000"}})
	leader := l.controller()
	l.leadFrom(leader)
	for p, victim := range []*rig.Broker{l.other(leader), leader} {
		victim.Await("a closed segment", func() error {
			if len(l.segments(victim, topic, p)) < 3 {
				return errors.New("none yet")
			}
			return nil
		})
		// The consumer is past this place, so only the scrub reads it.
		l.progress()
		whole, file := l.stored(victim, topic, p).end, l.segments(victim, topic, p)[0]
		flipByte(t, file, 500)
		victim.Await("the log to be whole again", func() error {
			if end := l.stored(victim, topic, p).end; end < whole {
				return fmt.Errorf("it is intact up to offset %d of %d", end, whole)
			}
			return nil
		})
		if !strings.Contains(victim.Log(), file) {
			t.Errorf("broker %d did not name %s in its log", victim.ID, file)
		}
		l.heal()
	}
	l.verify()
}

func flipByte(t *testing.T, path string, position int64) {
	t.Helper()
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	rig.Check(t, err)
	b := make([]byte, 1)
	_, err = file.ReadAt(b, position)
	rig.Check(t, err)
	_, err = file.WriteAt([]byte{^b[0]}, position)
	rig.Check(t, errors.Join(err, file.Close()))
}

func TestEveryBrokerKilled(t *testing.T) {
	t.Parallel()
	l := startLoad(t, 2, rig.TroupeConfig{})
	for _, b := range l.Brokers {
		b.Pause() // so that none sees another die
	}
	for _, b := range l.Brokers {
		b.Kill()
	}
	l.heal()

	// Now they die in turn. The last in sync comes back first, with an empty disk,
	// and then the one that fell behind. Only the third has all that was committed.
	behind, whole, last := l.Brokers[0], l.Brokers[1], l.Brokers[2]
	behind.Kill()
	l.progress()
	whole.Kill()
	l.awaitISR(last)
	last.Kill()
	last.Wipe()
	last.Start()
	behind.Start()
	for _, p := range l.state() {
		if p.Leader >= 0 {
			t.Fatalf("broker %d leads partition %d without the committed records", p.Leader, p.Partition)
		}
	}
	l.verify()
}

func TestLoneBrokerKilledWithTornTailsAndNoIndexes(t *testing.T) {
	t.Parallel()
	l := (&fixture{t, rig.StartTroupe(t, rig.TroupeConfig{})}).startLoad(1, 1)
	b := l.Brokers[0]
	for round := range 6 {
		b.Kill()
		for p := range partitions {
			// The start of a batch, as a write that the crash cut short would leave.
			files := l.segments(b, topic, p)
			first, err := os.ReadFile(files[0])
			rig.Check(t, err)
			active, err := os.OpenFile(files[len(files)-1], os.O_WRONLY|os.O_APPEND, 0)
			rig.Check(t, err)
			_, err = active.Write(first[:5+40*round])
			rig.Check(t, errors.Join(err, active.Close()))
		}
		if round%2 == 1 {
			indexes, err := filepath.Glob(filepath.Join(b.Dir, topic+"-*", "*index"))
			rig.Check(t, err)
			for _, index := range indexes {
				rig.Check(t, os.Remove(index))
			}
		}
		l.heal()
	}
	l.verify()
}
