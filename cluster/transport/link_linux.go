package transport

import (
	"cmp"
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// tcpLink drives a TCP socket through Go's poller, but with its own system calls. It
// needs no buffer while it waits, and saves the read that would only find nothing.
type tcpLink struct {
	socket *socket
	raw    syscall.RawConn
	// The poller's callbacks are made once, and take their arguments from below.
	readStep, writeStep func(fd uintptr) bool

	readErr error
	sending sending
}

// sending is a write in progress: of bytes, or else of size bytes of file.
type sending struct {
	bytes    []byte
	flags    int
	file     int
	position int64
	size     int

	blocking bool // wait for the socket to take it all
	waited   bool // a write deadline was set, and must be cleared
	err      error
}

func newLink(s *socket) link {
	if tcp, ok := s.conn.(*net.TCPConn); ok {
		if raw, err := tcp.SyscallConn(); err == nil {
			l := &tcpLink{socket: s, raw: raw}
			l.readStep, l.writeStep = l.readSome, l.writeSome
			return l
		}
	}
	return portableLink{s}
}

// transfer is recv or send. The socket never blocks, so the scheduler need not be told,
// which would have it hand the processor to another thread during a large copy.
func transfer(call, fd uintptr, bytes []byte, flags int) (int, unix.Errno) {
	for {
		n, _, errno := unix.RawSyscall6(call, fd, uintptr(unsafe.Pointer(unsafe.SliceData(bytes))), uintptr(len(bytes)), uintptr(flags), 0, 0)
		if errno == 0 {
			return int(n), 0
		}
		if errno != unix.EINTR {
			return 0, errno
		}
	}
}

func (l *tcpLink) receive() error {
	if err := l.raw.Read(l.readStep); err != nil {
		return err
	}
	return l.readErr
}

// readSome returns false to wait for the socket and be called again.
//
// A short read means that the socket was empty, and the poller remembers what arrives
// later for as long as this one RawConn.Read lasts. Only an end of stream that came
// with the last bytes goes unnoticed, until the next tick starts another Read.
func (l *tcpLink) readSome(fd uintptr) bool {
	s := l.socket
	for {
		space := s.in.space()
		if space == nil {
			l.readErr = ErrWait
			return true
		}
		n, errno := transfer(unix.SYS_RECVFROM, fd, space, 0)
		switch {
		case errno == unix.EAGAIN:
			s.in.trim()
			return false
		case errno != 0:
			l.readErr = os.NewSyscallError("recv", errno)
		case n == 0:
			l.readErr = io.EOF
		default:
			s.in.filled(n, len(space))
			l.readErr = s.received()
		}
		if l.readErr != nil || n < len(space) {
			return l.readErr != nil
		}
	}
}

func (l *tcpLink) write(bytes []byte, more bool) error {
	l.sending = sending{bytes: bytes, blocking: true}
	if more {
		l.sending.flags = unix.MSG_MORE
	}
	_, err := l.send()
	return err
}

func (l *tcpLink) tryWrite(bytes []byte) int {
	l.sending = sending{bytes: bytes}
	left, _ := l.send() // The writer goroutine gets the rest, and meets any error again.
	return len(bytes) - left
}

func (l *tcpLink) sendFile(fd uintptr, position int64, size int) error {
	l.sending = sending{file: int(fd), position: position, size: size, blocking: true}
	_, err := l.send()
	return err
}

func (l *tcpLink) send() (left int, err error) {
	err = l.raw.Write(l.writeStep)
	done := l.sending
	l.sending, err = sending{}, cmp.Or(err, done.err)
	if err == nil && done.waited {
		err = l.socket.conn.SetWriteDeadline(time.Time{})
	}
	return len(done.bytes), err
}

func (l *tcpLink) writeSome(fd uintptr) bool {
	w := &l.sending
	for w.err == nil && (len(w.bytes) > 0 || w.size > 0) {
		if blocked := w.step(fd); !blocked {
			continue
		}
		if !w.blocking {
			return true
		}
		w.waited = true
		w.err = l.socket.conn.SetWriteDeadline(l.socket.writeDeadline())
		if w.err == nil {
			return false
		}
	}
	return true
}

// step makes one system call, and reports whether the socket is full.
func (w *sending) step(fd uintptr) (blocked bool) {
	if w.size == 0 {
		n, errno := transfer(unix.SYS_SENDTO, fd, w.bytes, w.flags|unix.MSG_NOSIGNAL)
		w.bytes = w.bytes[n:]
		if errno != 0 && errno != unix.EAGAIN {
			w.err = os.NewSyscallError("send", errno)
		}
		return errno == unix.EAGAIN
	}
	switch n, err := unix.Sendfile(int(fd), w.file, &w.position, w.size); {
	case errors.Is(err, unix.EAGAIN):
		return true
	case errors.Is(err, unix.EINTR):
	case errors.Is(err, unix.EIO):
		w.err = shortLeaseError{err}
	case err != nil:
		w.err = os.NewSyscallError("sendfile", err)
	case n == 0:
		w.err = shortLeaseError{io.ErrUnexpectedEOF}
	default:
		w.size -= n
	}
	return false
}
