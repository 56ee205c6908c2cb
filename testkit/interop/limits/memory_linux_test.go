//go:build integration

package limits

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/cluster/kafkaapi"
	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/messages/wire"
	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

// All limits are at their defaults, but for one topic that takes large batches.
func TestABrokerServesThroughAFloodInUnder300MB(t *testing.T) {
	t.Parallel()
	c := rig.StartTroupe(t, rig.TroupeConfig{})
	b := c.Broker(1)
	c.CreateTopic("honest", 1, 1)
	c.CreateTopic("bombs", 1, 1, "max.message.bytes=4000000")
	c.CreateTopic("large", 1, 1, "max.message.bytes=30000000")
	honest, written := connect(t, c, kgo.RecordRetries(0), kgo.ProducerLinger(0)), int64(0)
	serves := func(after string) {
		t.Helper()
		value := make([]byte, 200_000)
		_, _ = rand.NewChaCha8([32]byte{}).Read(value) // It never fails.
		record, err := honest.ProduceSync(bounded(t), &kgo.Record{Topic: "honest", Value: value}).First()
		if err != nil || record.Offset != written {
			t.Fatalf("after %s: offset %d, %v", after, record.Offset, err)
		}
		written++
		t.Logf("after %s the peak is %d MB", after, peakMemory(t, b)/1e6)
	}
	serves("the start")

	var stalled sync.WaitGroup
	opening := append(binary.BigEndian.AppendUint32(nil, 90e6), make([]byte, 30e6)...)
	for i := range 200 {
		conn, sent := dial(t, b.Addr), [...]int{4, 100, 100_000, 1_000_000}[i%4]
		if i%100 == 99 {
			sent = len(opening)
		}
		// The broker may hang up before it has read all of it.
		stalled.Go(func() { _, _ = conn.Write(opening[:sent]) })
	}
	b.AwaitLog("limit=queued.max.request.bytes")
	serves("200 stalled connections")
	rig.Check(t, produce(b.Addr, "large", batchOf(batch.None, 20, make([]byte, 1e6))))
	serves("an honest request of 20 MB")

	sendMalformed(t, b.Addr, 3000)
	serves("3,000 malformed requests")
	sendBombs(t, b.Addr, func() { serves("the first bombs") })
	serves("all bombs")
	sendLists(t, b.Addr)
	stalled.Wait()
	serves("long lists")

	if peak := peakMemory(t, b); peak >= 300e6 {
		t.Errorf("resident memory peaked at %d bytes", peak)
	}
	if log := b.Log(); strings.Count(log, "\n") > 300 || strings.Contains(log, "panic") {
		t.Errorf("the log has %d lines, or a panic", strings.Count(log, "\n"))
	}
}

func peakMemory(t *testing.T, b *rig.Broker) (bytes int64) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", b.PID()))
	rig.Check(t, err)
	_, line, _ := strings.Cut(string(status), "VmHWM:")
	_, err = fmt.Sscanf(line, "%d kB", &bytes)
	rig.Check(t, err)
	return bytes << 10
}

func dial(t *testing.T, addr string) *net.TCPConn {
	conn, err := net.Dial("tcp", addr)
	rig.Check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	rig.Check(t, conn.SetDeadline(time.Now().Add(patience)))
	return conn.(*net.TCPConn)
}

// refused sends a frame, and fails unless the broker hangs up without an answer.
func refused(t *testing.T, conn *net.TCPConn, frame []byte) {
	_, _ = conn.Write(frame) // The broker may hang up first.
	if answer, err := io.ReadAll(conn); len(answer) > 0 || errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("%.40x got %.40x and %v, want the connection closed", frame, answer, err)
	}
	_ = conn.Close()
}

// sendMalformed cuts requests of every kind short, and makes them claim what they lack.
func sendMalformed(t *testing.T, addr string, count int) {
	random, apis := rand.New(rand.NewPCG(1, 2)), kafkaapi.APIs()
	for count > 0 {
		api := apis[random.IntN(len(apis))]
		request := api.Key.Request()
		request.SetVersion(api.Min + int16(random.IntN(int(api.Max-api.Min+1))))
		frame := kmsg.NewRequestFormatter().AppendRequest(nil, request, 1)[wire.SizeLength:]
		frame = frame[:random.IntN(len(frame))]
		frame = append(frame, [...]string{"", "\x7f\xff\xff\xff", "\xff\xff\xff\xff\x07"}[random.IntN(3)]...)
		header, _, err := kafkaapi.ParseRequest(frame)
		if err == nil {
			_, err = header.Decode()
		}
		if err != nil && api.Key != kmsg.ApiVersions && header.Key != kmsg.ApiVersions {
			refused(t, dial(t, addr), append(binary.BigEndian.AppendUint32(nil, uint32(len(frame))), frame...))
			count--
		}
	}
}

// sendBombs sends small batches of huge records in every codec, from many connections at once.
func sendBombs(t *testing.T, addr string, meanwhile func()) {
	var senders sync.WaitGroup
	zeros := make([]byte, 70<<20)
	for codec := batch.Gzip; codec <= batch.Zstd; codec++ {
		tooLarge, legal := batchOf(codec, 1, zeros), batchOf(codec, 1, zeros[:60<<20])
		for i := range 16 {
			senders.Go(func() {
				if i%8 == 0 {
					if err := produce(addr, "bombs", legal); err != nil {
						t.Errorf("%v, within the limits: %v", codec, err)
					}
				} else if err := produce(addr, "bombs", tooLarge); !errors.Is(err, kerr.MessageTooLarge) || !strings.Contains(err.Error(), "max.decompressed") {
					t.Errorf("%v: %v", codec, err)
				}
			})
		}
	}
	endless := batchOf(batch.Zstd, 9, zeros[:60<<20])
	for range 2 {
		senders.Go(func() {
			if err := produce(addr, "bombs", endless); !errors.Is(err, kerr.MessageTooLarge) {
				t.Errorf("540 MiB in %d bytes: %v", len(endless), err)
			}
		})
	}
	meanwhile()
	senders.Wait()
}

// sendLists sends requests that name a topic in every two bytes.
func sendLists(t *testing.T, addr string) {
	const names = 3_000_000
	frame := kmsg.NewRequestFormatter().AppendRequest(nil, &kmsg.MetadataRequest{Version: 9}, 1)
	frame = binary.AppendUvarint(frame[:len(frame)-5], names+1)
	frame = append(append(frame, bytes.Repeat([]byte{1, 0}, names)...), 0, 0, 0, 0)
	binary.BigEndian.PutUint32(frame, uint32(len(frame)-wire.SizeLength))
	var senders sync.WaitGroup
	for range 4 {
		conn := dial(t, addr)
		senders.Go(func() { refused(t, conn, frame) })
	}
	senders.Wait()
}
