package e2e

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/troupe-mq/troupe/messages/coordination"
	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

func dial(t *testing.T, addr string) net.Conn {
	t.Helper()
	conn := must(net.Dial("tcp", addr))(t)
	t.Cleanup(func() { _ = conn.Close() })
	rig.Check(t, conn.SetDeadline(time.Now().Add(patience)))
	return conn
}

// disconnects counts the connections that a franz-go client loses.
type disconnects chan struct{}

func (d disconnects) OnBrokerDisconnect(kgo.BrokerMetadata, net.Conn) {
	select {
	case d <- struct{}{}:
	default:
	}
}

func TestBadFrameClosesOnlyItsConnection(t *testing.T) {
	c := start(t, 1)
	c.CreateTopic("t", 1)
	lost := make(disconnects, 1)
	neighbour := connect(t, c, kgo.WithHooks(lost))
	for name, frame := range map[string]string{
		"a negative size":    "\xff\xff\xff\xff\x00\x03\x00\x00",
		"a size of 2 GB":     "\x7f\xff\xff\xff\x00\x00\x00\x09",
		"an empty frame":     "\x00\x00\x00\x00\x00\x00",
		"half a header":      "\x00\x00\x00\x03\x00\x03\x00",
		"an unknown API":     "\x00\x00\x00\x0a\x7f\x00\x00\x00\x00\x00\x00\x01\xff\xff",
		"an unknown version": "\x00\x00\x00\x0a\x00\x03\x00\x63\x00\x00\x00\x01\xff\xff",
		"a missing body":     "\x00\x00\x00\x0a\x00\x00\x00\x07\x00\x00\x00\x01\xff\xff",
		"a huge array":       "\x00\x00\x00\x0e\x00\x03\x00\x01\x00\x00\x00\x01\xff\xff\x7f\xff\xff\xff",
		"HTTP":               "GET / HTTP/1.1\r\nHost: x\r\n\r\n",
		"TLS":                "\x16\x03\x01\x02\x00\x01\x00\x01",
	} {
		write(t, neighbour, "t", 0, name)
		conn := dial(t, c.Addrs()[0])
		must(io.WriteString(conn, frame))(t)
		if answer, err := io.ReadAll(conn); len(answer) > 0 || errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("%s: got %q and %v, want the connection closed", name, answer, err)
		}
	}
	write(t, neighbour, "t", 0, "last")
	if len(lost) > 0 {
		t.Error("a good client lost a connection")
	}
}

// resealed edits a batch and mends its checksum, so that the edit itself is judged.
func resealed(edit func(b []byte)) []byte {
	b := batchOf("one", "two")
	edit(b)
	binary.BigEndian.PutUint32(b[17:], crc32.Checksum(b[21:], crc32.MakeTable(crc32.Castagnoli)))
	return b
}

func TestBadBatchIsRefusedAndStoresNothing(t *testing.T) {
	c := start(t, 1)
	c.CreateTopic("t", 1)
	flipped := batchOf("value")
	flipped[len(flipped)-2] ^= 1
	for name, bad := range map[string]struct {
		records []byte
		want    error
	}{
		"a flipped bit":      {flipped, kerr.CorruptMessage},
		"two batches":        {append(batchOf("a"), batchOf("b")...), kerr.InvalidRecord},
		"an old format":      {resealed(func(b []byte) { b[16] = 1 }), kerr.InvalidRecord},
		"a control batch":    {resealed(func(b []byte) { b[22] |= 0x20 }), kerr.InvalidRecord},
		"a wrong count":      {resealed(func(b []byte) { b[60] = 3 }), kerr.InvalidRecord},
		"a wrong last delta": {resealed(func(b []byte) { b[26] = 7 }), kerr.InvalidRecord},
		"too large":          {batchOf(string(make([]byte, 2<<20))), kerr.MessageTooLarge},
	} {
		if offset, err := produce(c.Addrs()[0], "t", 0, bad.records); !errors.Is(err, bad.want) || offset != -1 {
			t.Errorf("%s: got offset %d and %v, want %v", name, offset, err, bad.want)
		}
	}
	for name, records := range map[string][]byte{
		"no records":  nil,
		"a cut batch": batchOf("value")[:65],
		"false gzip":  resealed(func(b []byte) { b[22] |= 1 }),
	} {
		if _, err := produce(c.Addrs()[0], "t", 0, records); !errors.Is(err, kerr.CorruptMessage) && !errors.Is(err, kerr.InvalidRecord) {
			t.Errorf("%s: got %v", name, err)
		}
	}
	if offset := must(produce(c.Addrs()[0], "t", 0, batchOf("good")))(t); offset != 0 {
		t.Errorf("the first good batch got offset %d", offset)
	}

	c.CreateTopic(coordination.Groups.Topic, -1)
	_, err := produce(c.Addrs()[0], coordination.Groups.Topic, 0, batchOf("forged"))
	wantError(t, "a write to an internal topic", err, kerr.InvalidTopicException)
}
