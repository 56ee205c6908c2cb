package peerlink

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"io"
	"net"
	"testing"

	"github.com/troupe-mq/troupe/messages/peer"
)

// tap records what passes through a connection.
type tap struct {
	net.Conn
	sent, received bytes.Buffer
}

func (t *tap) Write(b []byte) (int, error) { return io.MultiWriter(&t.sent, t.Conn).Write(b) }
func (t *tap) Read(b []byte) (int, error)  { return io.TeeReader(t.Conn, &t.received).Read(b) }

// shake runs both halves of a handshake.
func shake(dialer, listener versions, dialerSecret, listenerSecret string, p purpose) (seen *tap, dialErr, listenErr error) {
	a, b := net.Pipe()
	admitted := make(chan error)
	go func() {
		got, err := acceptHandshake(b, listener, []byte(listenerSecret))
		if err == nil && got != p {
			err = errors.New("the purpose changed on the way")
		}
		hangUp(b)
		admitted <- err
	}()
	seen = &tap{Conn: a}
	dialErr = dialHandshake(seen, dialer, []byte(dialerSecret), p)
	hangUp(a)
	return seen, dialErr, <-admitted
}

func TestHandshake(t *testing.T) {
	for name, c := range map[string]struct {
		dialer, listener versions
		secret           string // The listener's.
		purpose          purpose
		want             error
	}{
		"calls":           {supported, supported, testSecret, forCalls, nil},
		"fetching":        {supported, supported, testSecret, forFetching, nil},
		"newer dialer":    {versions{1, 2}, versions{1, 1}, testSecret, forCalls, nil},
		"newer listener":  {versions{1, 2}, versions{2, 3}, testSecret, forCalls, nil},
		"too far apart":   {versions{1, 1}, versions{2, 3}, testSecret, forCalls, errVersion},
		"another cluster": {supported, supported, "another secret", forCalls, peer.ErrSecret},
		"no secret yet":   {supported, supported, "", forCalls, errStarting},
		"a novel purpose": {supported, supported, testSecret, 9, errPurpose},
	} {
		t.Run(name, func(t *testing.T) {
			seen, dialErr, listenErr := shake(c.dialer, c.listener, testSecret, c.secret, c.purpose)
			if !errors.Is(dialErr, c.want) || !errors.Is(listenErr, c.want) {
				t.Errorf("the dialer got %v and the listener %v, want %v", dialErr, listenErr, c.want)
			}
			if bytes.Contains(seen.sent.Bytes(), []byte(testSecret)) || bytes.Contains(seen.received.Bytes(), []byte(testSecret)) {
				t.Error("the secret was sent")
			}
		})
	}
}

// recording plays one side of an earlier handshake.
type recording struct {
	io.Reader
	io.Writer
}

func TestRecordedHandshakeIsRefused(t *testing.T) {
	seen, err, _ := shake(supported, supported, testSecret, testSecret, forCalls)
	if err != nil {
		t.Fatal(err)
	}
	var shown bytes.Buffer
	if _, err := acceptHandshake(recording{&seen.sent, &shown}, supported, []byte(testSecret)); !errors.Is(err, peer.ErrSecret) {
		t.Errorf("a recorded dialer: %v", err)
	}
	if !bytes.HasSuffix(shown.Bytes(), make([]byte, sha256.Size)) {
		t.Error("a stranger was shown a mac")
	}
	if err := dialHandshake(recording{&seen.received, io.Discard}, supported, []byte(testSecret), forCalls); !errors.Is(err, peer.ErrSecret) {
		t.Errorf("a recorded listener: %v", err)
	}
}
