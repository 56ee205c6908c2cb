package transport

import "time"

// link makes a socket's system calls.
type link interface {
	// receive reads into the socket's frameReader, and calls received after each read,
	// until that or the read fails. Out of credit, it fails with ErrWait.
	receive() error
	// write sends all of bytes. more says that more follows at once. It fails if the
	// client takes nothing for the idle timeout.
	write(bytes []byte, more bool) error
	// tryWrite sends what the socket takes without waiting, and says how much.
	tryWrite(bytes []byte) int
}

// fileLink is a link that can send from a file without copying.
type fileLink interface {
	sendFile(fd uintptr, position int64, size int) error
}

// portableLink serves any [net.Conn].
type portableLink struct{ socket *socket }

func (l portableLink) receive() error {
	s := l.socket
	for {
		space := s.in.space()
		if space == nil {
			return ErrWait
		}
		n, err := s.conn.Read(space)
		s.in.filled(n, len(space))
		if n > 0 {
			if err := s.received(); err != nil {
				return err
			}
		}
		if err != nil {
			return err
		}
	}
}

func (l portableLink) write(bytes []byte, _ bool) error {
	if err := l.socket.conn.SetWriteDeadline(l.socket.writeDeadline()); err != nil {
		return err
	}
	_, err := l.socket.conn.Write(bytes)
	return err
}

func (portableLink) tryWrite([]byte) int { return 0 }

// writeDeadline keeps a client that has stopped reading from holding leases for ever.
func (s *socket) writeDeadline() time.Time {
	if limit := s.server.Settings().ConnectionsMaxIdle; limit > 0 {
		return time.Now().Add(limit)
	}
	return time.Time{}
}
