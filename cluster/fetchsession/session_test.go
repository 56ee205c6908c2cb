package fetchsession

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/stage"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/settings"
	"github.com/troupe-mq/troupe/messages/wire"
	"github.com/troupe-mq/troupe/testkit/actortest"
)

// fakeReplica is a log in which each offset is a batch of one byte.
type fakeReplica struct {
	leases *atomic.Int64

	mu    sync.Mutex
	end   int64
	reads int
	watch *messages.Watch
	// While stalled is set, reads stay in the mailbox.
	stalled bool
	mailbox []*messages.Read
}

func (r *fakeReplica) Send(message any) {
	r.mu.Lock()
	r.reads++
	r.mailbox = append(r.mailbox, message.(*messages.Read))
	stalled := r.stalled
	r.mu.Unlock()
	if !stalled {
		r.serve()
	}
}

// serve answers the reads that are in the mailbox.
func (r *fakeReplica) serve() {
	r.mu.Lock()
	reads, end := r.mailbox, r.end
	r.mailbox = nil
	for _, m := range reads {
		m.Watch.Park()
		r.watch = m.Watch
	}
	r.mu.Unlock()
	for _, m := range reads {
		records := messages.Records{HighWatermark: end}
		if end > m.Offset {
			r.leases.Add(1)
			records.Lease = fakeLease{size: int(end - m.Offset), open: r.leases}
		}
		m.Reply.Send(records)
	}
}

func (r *fakeReplica) append() {
	r.mu.Lock()
	r.end++
	watch := r.watch
	r.mu.Unlock()
	if watch != nil {
		watch.Fire()
	}
}

type fakeLease struct {
	messages.Lease
	size int
	open *atomic.Int64
}

func (l fakeLease) Len() int { return l.size }
func (l fakeLease) Release() { l.open.Add(-1) }

// client is a connection with one session, over the partitions of one topic.
type client struct {
	*Session
	t        *testing.T
	kit      *actortest.Kit
	view     *metadata.View
	topic    string
	replicas []*fakeReplica
	leases   atomic.Int64
	// route, if set, decides the code of each partition.
	route func(index int32) messages.Code

	id, epoch int32
	encoded   string
	// watermarks has those of the last response.
	watermarks []int64
	// responses shows each partition as its index and its bytes or its error.
	responses chan string
}

func connect(t *testing.T, cache *Cache, partitions int) *client {
	c := &client{t: t, kit: actortest.New(t), topic: "t", responses: make(chan string, 2)}
	c.view = metadata.NewView(nil, 1, messages.UUID{}, settings.Default())
	c.Session = New(c.kit.Runtime(), cache, func(task func(*stage.Carrier)) { c.kit.Runtime().Go(func() { task(nil) }) })
	for range partitions {
		c.replicas = append(c.replicas, &fakeReplica{leases: &c.leases})
	}
	t.Cleanup(func() {
		c.Close()
		if n := c.leases.Load(); n != 0 {
			t.Errorf("%d leases were not released", n)
		}
	})
	return c
}

func (c *client) View() *metadata.View { return c.view }
func (c *client) Send()                { c.responses <- c.encoded }
func (c *client) Panicked(reason any)  { c.responses <- fmt.Sprint("panic: ", reason) }

func (c *client) Route(_ *metadata.View, _ wire.FetchTopic, index int32) (_ messages.PartitionID, _ messages.Mailbox, code messages.Code) {
	if c.route != nil {
		code = c.route(index)
	}
	return messages.PartitionID{Topic: messages.UUID{1}, Index: index}, c.replicas[index], code
}

func (c *client) Encode(response *wire.FetchResponse, _ int) {
	var shown []string
	c.watermarks = nil
	for _, p := range response.Partitions {
		c.watermarks = append(c.watermarks, p.Records.HighWatermark)
		text := "0"
		if lease := p.Records.Lease; lease != nil {
			text = fmt.Sprint(lease.Len())
			lease.Release()
		} else if p.Records.Code != 0 {
			text = messages.CodeName(p.Records.Code)
		}
		shown = append(shown, fmt.Sprint(p.Index, ":", text))
	}
	c.id, c.epoch, c.encoded = response.SessionID, c.epoch+1, strings.Join(shown, " ")
}

// request is the next of the session, and waits a minute for one byte. It names the partitions whose offsets are not -1.
func (c *client) request(offsets ...int64) Request {
	topic := kmsg.FetchRequestTopic{Topic: c.topic}
	for i, offset := range offsets {
		if offset >= 0 {
			topic.Partitions = append(topic.Partitions, kmsg.FetchRequestTopicPartition{Partition: int32(i), FetchOffset: offset, PartitionMaxBytes: 1 << 20})
		}
	}
	return Request{Limit: 1 << 30, FetchRequest: &kmsg.FetchRequest{
		Version: 12, SessionID: c.id, SessionEpoch: c.epoch, MinBytes: 1, MaxWaitMillis: 60_000, Topics: []kmsg.FetchRequestTopic{topic},
	}}
}

func (c *client) fetch(offsets ...int64) { c.Start(c.request(offsets...), c, nil) }

// open starts a session with every partition at offset 0.
func (c *client) open() *client {
	request := c.request(make([]int64, len(c.replicas))...)
	request.MaxWaitMillis = 0
	c.Start(request, c, nil)
	<-c.responses
	return c
}

const noResponse = "no response"

func (c *client) expect(want string) {
	c.t.Helper()
	c.kit.Settle()
	got := noResponse
	if len(c.responses) > 0 {
		got = <-c.responses
	}
	if got != want {
		c.t.Fatalf("got %q, want %q", got, want)
	}
}

func TestAParkedFetchEndsWithDataItsTimeOrHurry(t *testing.T) {
	c := connect(t, nil, 2).open()
	c.fetch()
	c.expect(noResponse)
	c.replicas[1].append()
	c.expect("1:1")

	c.fetch(-1, 1)
	c.kit.Advance(time.Minute - 1)
	c.expect(noResponse)
	c.kit.Advance(1)
	c.expect("")

	c.Hurry() // There is no fetch to hurry, and the next must not be.
	c.fetch()
	c.expect(noResponse)
	c.Hurry()
	c.expect("")
	if reads := c.replicas[0].reads; reads != 1 {
		t.Errorf("the idle partition was read %d times", reads)
	}
}

func TestAChangeDuringAWaveIsNotMissed(t *testing.T) {
	c := connect(t, nil, 2).open()
	c.replicas[1].stalled = true
	c.fetch(0, 0)
	c.replicas[0].append()
	c.replicas[1].serve()
	c.expect("0:1")
}

// stall returns a session whose fetch has been answered without partition 1, whose read is still out.
func stall(t *testing.T) (*client, *fakeReplica) {
	c := connect(t, nil, 2).open()
	sick := c.replicas[1]
	sick.stalled = true
	sick.append()
	c.replicas[0].append()
	c.fetch()
	c.expect(noResponse)
	c.kit.Advance(2 * stallLimit)
	c.expect("0:1")
	return c, sick
}

func TestAStalledReplicaHoldsUpOthersOnlyOnce(t *testing.T) {
	c, sick := stall(t)
	c.fetch(1)
	c.replicas[0].append()
	c.expect("0:1")
	c.fetch(2)
	sick.serve()
	c.expect("1:1")
	if sick.reads != 2 {
		t.Errorf("the stalled replica was read %d times, want once since the session began", sick.reads-1)
	}
}

func TestALateAnswerIsUsedOnlyIfItStillHolds(t *testing.T) {
	t.Run("the reader has moved", func(t *testing.T) {
		c, sick := stall(t)
		c.fetch(1, 1)
		sick.serve()
		c.expect(noResponse)
		if len(sick.mailbox) != 1 || sick.mailbox[0].Offset != 1 {
			t.Fatalf("the replica has %d reads, want one at the new offset", len(sick.mailbox))
		}
		sick.serve()
	})
	t.Run("the reader has lost its right", func(t *testing.T) {
		c, sick := stall(t)
		c.fetch(1)
		c.route = func(int32) messages.Code { return kerr.TopicAuthorizationFailed.Code }
		sick.serve()
		c.expect("1:TOPIC_AUTHORIZATION_FAILED")
	})
	t.Run("it was empty and the log has grown", func(t *testing.T) {
		c := connect(t, nil, 1).open()
		sick := c.replicas[0]
		sick.stalled = true
		c.fetch(0)
		c.kit.Advance(2 * stallLimit)
		sick.serve()
		sick.stalled = false
		sick.append()
		c.expect("0:1")
	})
}

func TestAStalledReplicaDoesNotStopAClientThatKeepsNoSession(t *testing.T) {
	c := connect(t, nil, 2)
	sick := c.replicas[1]
	sick.stalled = true
	sick.append()
	for offset := range int64(3) {
		c.replicas[0].append()
		c.epoch = noSession
		c.fetch(offset, 0)
		if offset == 0 {
			c.kit.Advance(2 * stallLimit)
		}
		c.expect("0:1 1:0")
	}
	c.epoch = noSession
	c.fetch(3, 0)
	sick.serve()
	c.expect("0:0 1:1")
	if sick.reads != 1 {
		t.Errorf("the stalled replica was read %d times, want once", sick.reads)
	}
}

func TestAStalledPartitionAloneDoesNotHoldAConnectionThatReadsOthers(t *testing.T) {
	c, sick := stall(t)
	defer sick.serve()
	c.epoch = noSession
	c.fetch(-1, 0)
	c.kit.Advance(time.Minute)
	c.expect("1:0")
}

func TestAClientIsSentAwayFromAStalledReplicaThatNoLongerLeads(t *testing.T) {
	c, sick := stall(t)
	defer sick.serve()
	c.replicas[0].append()
	c.fetch(1)
	c.expect("0:1")

	moved := &metadata.Topic{ID: messages.UUID{1}, Name: c.topic, Partitions: []*metadata.Partition{{Leader: 1}, {Leader: 2}}}
	image := metadata.EmptyImage()
	image.Topics = image.Topics.With(moved)
	c.view = metadata.NewView(image, 1, messages.UUID{}, settings.Default())
	c.fetch(2)
	c.expect("1:" + messages.CodeName(kerr.NotLeaderForPartition.Code))
}

func TestAStalledPartitionDoesNotLookAsIfItWereReadToItsEnd(t *testing.T) {
	c := connect(t, nil, 2).open()
	sick := c.replicas[1]
	defer sick.serve()
	sick.stalled = true
	sick.append()
	c.replicas[0].append()
	c.epoch = noSession
	c.fetch(0, 0)
	c.kit.Advance(2 * stallLimit)
	c.expect("0:1 1:0")
	if want := []int64{1, -1}; !slices.Equal(c.watermarks, want) {
		t.Errorf("the high watermarks are %v, want %v", c.watermarks, want)
	}
}

func TestSomeFullFetchesWaitForEveryReplica(t *testing.T) {
	for want, change := range map[string]func(*client) Request{
		"1:1": func(c *client) Request {
			c.set.several = false
			return c.request(-1, 0)
		},
		"0:1 1:1": func(c *client) Request {
			request := c.request(0, 0)
			request.Follower = &messages.Follower{}
			c.set.follower = request.Follower
			return request
		},
	} {
		c, sick := stall(t)
		c.epoch = newSession
		c.Start(change(c), c, nil)
		c.kit.Advance(time.Hour)
		c.expect(noResponse)
		sick.serve()
		c.expect(want)
	}
}

// The cleanup of connect counts the leases.
func TestCloseReleasesLeasesInEveryPhase(t *testing.T) {
	for name, want := range map[string]phase{"parked": parked, "waking": waking, "running": running} {
		t.Run(name, func(t *testing.T) {
			c := connect(t, nil, 2)
			c.replicas[0].append()
			c.replicas[1].stalled = want == running
			request := c.request(0, 0)
			request.MinBytes = 100
			c.Start(request, c, nil)
			if want == waking {
				c.replicas[1].append()
			}
			if c.phase != want || c.leases.Load() != 1 {
				t.Fatalf("phase %d with %d leases", c.phase, c.leases.Load())
			}
			c.Close()
			c.replicas[1].serve()
			c.kit.Advance(time.Hour)
			if c.phase != closed || c.leases.Load() != 0 || !c.replicas[0].watch.Cancelled() {
				t.Errorf("phase %d with %d leases, or a watch is left", c.phase, c.leases.Load())
			}
		})
	}
	t.Run("with a read overdue", func(t *testing.T) {
		c, sick := stall(t)
		c.Close()
		sick.serve()
	})
	t.Run("with a late answer", func(t *testing.T) {
		_, sick := stall(t)
		sick.serve()
	})
}

func TestAPanicInAHalfSentWaveClosesTheSession(t *testing.T) {
	c := connect(t, nil, 2)
	c.replicas[0].append()
	c.replicas[0].stalled = true
	c.route = func(index int32) messages.Code {
		if index == 1 {
			panic("injected")
		}
		return 0
	}
	c.fetch(0, 0)
	c.expect("panic: injected")
	c.replicas[0].serve()
	if c.phase != closed {
		t.Errorf("phase %d after the last answer", c.phase)
	}
}

func TestTheCacheBoundsWhatSessionsRemember(t *testing.T) {
	var cache Cache
	expect := func(c *client, session bool, partitions int64) {
		t.Helper()
		if got := cache.partitions.Load(); c.id != 0 != session || got != partitions {
			t.Errorf("session %d and %d partitions, want %v and %d", c.id, got, session, partitions)
		}
	}
	c := connect(t, &cache, 3).open()
	expect(c, true, 3)
	c.Close()
	expect(c, true, 0)

	c = connect(t, &cache, 1)
	c.topic = strings.Repeat("x", messages.MaxTopicName+1)
	expect(c.open(), false, 0)
	c.topic, c.epoch = c.topic[1:], newSession
	expect(c.open(), true, 1)
	c.Close()

	cache.partitions.Store(maxPartitions)
	expect(connect(t, &cache, 1).open(), false, maxPartitions)
	expect(connect(t, nil, 1).open(), true, maxPartitions)
	if n := cache.sessions.Load(); n != 0 {
		t.Errorf("%d sessions are counted", n)
	}
}

func TestAWaveAsksForNoMoreThanTheResponseHolds(t *testing.T) {
	var (
		set partitionSet
		f   fetch
	)
	request := connect(t, nil, 0).request(0, 0, 0, 0, 0)
	request.Limit = 5 << 19
	set.update(request, 0, rand.NewPCG(1, 1))
	f.begin(&set, request)
	var waves [][]int32
	for f.next() == readWave {
		var limits []int32
		for _, p := range f.wave {
			limits = append(limits, p.limit>>19)
			if p.limit > 0 {
				p.answer.Records.Lease = fakeLease{size: int(p.limit)}
			}
		}
		waves = append(waves, limits)
		f.acceptWave()
	}
	if got, want := fmt.Sprint(waves), "[[2 2] [1] [0 0]]"; got != want || f.next() != respond {
		t.Errorf("limits in half megabytes: got %s, want %s and then a response", got, want)
	}
}

// hastyRuntime makes stall checks race with the answers of replicas.
type hastyRuntime struct{ stage.System }

func (r hastyRuntime) AfterFunc(d time.Duration, f func()) stage.Timer {
	if d == stallLimit {
		d = 0
	}
	return r.System.AfterFunc(d, f)
}

func TestEveryByteArrivesOnceWhileReplicasRunInParallel(t *testing.T) {
	const partitions, bytes = 4, 300
	c := connect(t, nil, partitions)
	c.Session = New(hastyRuntime{}, nil, func(task func(*stage.Carrier)) { go task(nil) })
	c.open()
	var (
		done    atomic.Bool
		running sync.WaitGroup
	)
	for _, r := range c.replicas {
		r.stalled = true
		running.Go(func() {
			for n := 0; !done.Load(); n++ {
				if n%3 == 0 && n < 3*bytes {
					r.append()
				}
				r.serve()
				runtime.Gosched()
			}
		})
	}
	offsets, moved := make([]int64, partitions), []int64(nil)
	for total := int64(0); total < partitions*bytes; {
		c.fetch(moved...)
		moved = slices.Repeat([]int64{-1}, partitions)
		response := <-c.responses
		if response == "" {
			t.Errorf("a fetch at %v waited out its time", offsets)
			break
		}
		for _, text := range strings.Fields(response) {
			var index, size int64
			fmt.Sscanf(text, "%d:%d", &index, &size) //nolint:errcheck // Encode wrote it.
			offsets[index] += size
			moved[index], total = offsets[index], total+size
		}
	}
	done.Store(true)
	running.Wait()
	if !slices.Equal(offsets, slices.Repeat([]int64{bytes}, partitions)) {
		t.Errorf("read up to %v", offsets)
	}
}
