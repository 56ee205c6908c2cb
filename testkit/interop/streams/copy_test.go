//go:build long

package streams

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/signal"
	"syscall"
	"testing"
	"time"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/client/streams"
	"github.com/troupe-mq/troupe/client/streams/disk"
	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

// TestMain lets the test binary be a copy of an application: "copy NAME DIR BROKER...".
func TestMain(m *testing.M) {
	if len(os.Args) < 5 || os.Args[1] != "copy" {
		os.Exit(m.Run())
	}
	if err := runCopy(os.Args[2], os.Args[3], os.Args[4:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// newCopy gives a process that keeps its state in dir or, if that is empty, in memory.
func newCopy(t *testing.T, brokers *rig.Cluster, name, dir string) *rig.Process {
	self, err := os.Executable()
	rig.Check(t, err)
	return rig.NewProcess(t, name, append([]string{self, "copy", name, dir}, brokers.Addrs()...)...)
}

const ballastBytes = 2048

func runCopy(name, dir string, brokers []string) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	config := streams.Config{Name: name, ExactlyOnce: true, Replicas: int16(len(brokers)), SessionTimeout: 6 * time.Second}
	if dir != "" {
		config.Storage = disk.Storage(disk.Config{Dir: dir})
	}
	var t streams.Topology
	in := streams.From(&t, streams.Source[string, string]{Topic: "in"})
	if name == "counter" {
		config.EveryUpdate = true
		streams.Count(streams.KeyBy(in, func(_, word string) string { return word }), "words").To("out")
	} else {
		// Each key's state is its count, and bytes that cannot be compressed.
		heavy := streams.Aggregate(in, "ballast", nil, func(_ string, state []byte, _ string) []byte {
			for len(state) < ballastBytes {
				state = binary.LittleEndian.AppendUint64(state, rand.Uint64()*uint64(min(len(state), 1)))
			}
			state[0]++
			return state
		})
		streams.MapTable(heavy, func(_ string, state []byte) int64 { return int64(state[0]) }).To("out")
	}
	c, err := client.New(client.Config{Brokers: brokers})
	if err != nil {
		return err
	}
	app, err := streams.New(c, &t, config)
	if err != nil {
		return err
	}
	err = app.Run(ctx)
	fmt.Printf("%+v\n", app.Stats())
	return errors.Join(err, c.Close(context.Background()))
}

// ledger feeds an application, and checks that each key's committed counts are 1, 2, 3 and so on.
type ledger struct {
	t            *testing.T
	in           *client.Producer[string, string]
	out          *client.Reader[string, int64]
	want, got    map[string]int64
	fed, counted int
}

func newLedger(t *testing.T, brokers *rig.Cluster) *ledger {
	for _, topic := range []string{"in", "out"} {
		brokers.CreateTopic(topic, 6, int16(len(brokers.Brokers)))
	}
	c, err := client.New(client.Config{Brokers: brokers.Addrs()})
	rig.Check(t, err)
	t.Cleanup(func() { rig.Check(t, c.Close(context.Background())) })
	l := &ledger{t: t, want: map[string]int64{}, got: map[string]int64{}}
	l.in, err = client.NewProducer(c, client.ProducerConfig[string, string]{})
	rig.Check(t, err)
	l.out, err = client.NewReader(c, client.ReaderConfig[string, int64]{})
	rig.Check(t, err)
	rig.Check(t, l.out.AssignTopic(t.Context(), client.AtStart(), "out"))
	return l
}

// feed sends a record that is to be counted under word.
func (l *ledger) feed(key, word string) {
	rig.Check(l.t, l.in.SendFunc(l.t.Context(), client.Record[string, string]{Topic: "in", Key: key, Value: word}, nil))
	l.want[word]++
	l.fed++
}

// reach reads until goal records have been counted, and calls meanwhile about every 10 ms.
func (l *ledger) reach(goal int, meanwhile func()) {
	l.t.Helper()
	for progress := time.Now(); l.counted < goal; meanwhile() {
		ctx, cancel := context.WithTimeout(l.t.Context(), 10*time.Millisecond)
		for m, err := range l.out.Messages(ctx) {
			if errors.Is(err, context.DeadlineExceeded) {
				break
			}
			rig.Check(l.t, err)
			progress = time.Now()
			l.counted++
			l.got[m.Key]++
			if m.Value != l.got[m.Key] || m.Value > l.want[m.Key] {
				l.t.Fatalf("change %d of %s says %d, of %d fed", l.got[m.Key], m.Key, m.Value, l.want[m.Key])
			}
		}
		cancel()
		if time.Since(progress) > rig.Patience {
			l.t.Fatalf("stuck at %d of %d", l.counted, goal)
		}
	}
}
