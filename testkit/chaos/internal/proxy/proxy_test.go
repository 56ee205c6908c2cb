package proxy

import (
	"io"
	"net"
	"testing"
	"time"
)

// connect returns both ends of a connection from "a" to "b" through the network.
func connect(t *testing.T, n *Network) (a, b net.Conn) {
	t.Helper()
	server := must(net.Listen("tcp", "127.0.0.1:0"))
	route := must(n.Open(Route{Listen: "127.0.0.1:0", Target: server.Addr().String(), To: "b", From: func(net.Conn) Party { return "a" }}))
	a, b = must(net.Dial("tcp", route.Addr().String())), must(server.Accept())
	for _, c := range []io.Closer{server, route, a, b} {
		t.Cleanup(func() { _ = c.Close() })
	}
	return a, b
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func expect(t *testing.T, conn net.Conn, want string) {
	t.Helper()
	got := make([]byte, len(want))
	if _, err := io.ReadFull(conn, got); err != nil || string(got) != want {
		t.Fatalf("read %q, %v; want %q", got, err, want)
	}
}

func TestMendedCutDeliversLateAndThenTheClose(t *testing.T) {
	n := New()
	a, b := connect(t, n)
	mend := n.Cut(Way{"a", "b"})
	must(io.WriteString(a, "late"))
	_ = a.Close()
	mend()
	if got := must(io.ReadAll(b)); string(got) != "late" {
		t.Errorf("read %q", got)
	}
}

func TestCutHoldsOneWayUntilItsLastMend(t *testing.T) {
	n := New()
	a, b := connect(t, n)
	way := Way{"b", "a"}
	n.Cut(way)
	n.Cut(way)()
	must(io.WriteString(b, "held"))
	for range 100 {
		must(io.WriteString(a, "through"))
		expect(t, b, "through")
	}
	n.Reset(way)
	_ = a.SetDeadline(time.Now().Add(time.Minute))
	if got, _ := io.ReadAll(a); len(got) > 0 {
		t.Errorf("%q crossed the cut", got)
	}
}
