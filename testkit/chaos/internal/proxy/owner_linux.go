package proxy

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

// Dialler returns the index of the process that made a loopback connection, or -1 if
// none of them did. Every broker dials the same address of a peer, so only the
// kernel can say which one it was.
func Dialler(conn net.Conn, pids []int) (int, error) {
	inode, err := socketInode(conn.RemoteAddr().(*net.TCPAddr), conn.LocalAddr().(*net.TCPAddr))
	if err != nil || inode == 0 {
		return -1, err
	}
	want := fmt.Sprintf("socket:[%d]", inode)
	return slices.IndexFunc(pids, func(pid int) bool {
		// A process that has exited has no folder, and owns nothing.
		folder := fmt.Sprintf("/proc/%d/fd", pid)
		files, _ := os.ReadDir(folder)
		return slices.ContainsFunc(files, func(file os.DirEntry) bool {
			target, _ := os.Readlink(filepath.Join(folder, file.Name()))
			return target == want
		})
	}), nil
}

// socketInode asks sock_diag(7) for one IPv4 socket, and returns 0 if it is gone.
// /proc/net/tcp would list every socket of the machine for each question.
func socketInode(source, destination *net.TCPAddr) (inode uint32, err error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return 0, fmt.Errorf("open sock_diag: %w", err)
	}
	defer func() { err = errors.Join(err, unix.Close(fd)) }()

	request := struct { // struct nlmsghdr, then struct inet_diag_req_v2
		Header                      unix.NlMsghdr
		Family, Protocol, _, _      uint8
		States                      uint32
		SourcePort, DestinationPort [2]byte
		Source, Destination         [16]byte
		Interface                   uint32
		Cookie                      uint64
	}{Family: unix.AF_INET, Protocol: unix.IPPROTO_TCP, States: ^uint32(0), Cookie: ^uint64(0)}
	request.Header = unix.NlMsghdr{Len: uint32(binary.Size(request)), Type: unix.SOCK_DIAG_BY_FAMILY, Flags: unix.NLM_F_REQUEST}
	binary.BigEndian.PutUint16(request.SourcePort[:], uint16(source.Port))
	binary.BigEndian.PutUint16(request.DestinationPort[:], uint16(destination.Port))
	copy(request.Source[:], source.IP.To4())
	copy(request.Destination[:], destination.IP.To4())
	message, err := binary.Append(nil, binary.NativeEndian, request)
	if err == nil {
		err = unix.Sendto(fd, message, 0, &unix.SockaddrNetlink{Family: unix.AF_NETLINK})
	}
	answer := make([]byte, 1024)
	if err == nil {
		// The kernel has answered by the time the send returns.
		_, _, err = unix.Recvfrom(fd, answer, unix.MSG_DONTWAIT)
	}
	if err != nil {
		return 0, fmt.Errorf("ask sock_diag: %w", err)
	}
	const typeAt, inodeAt = 4, 68 // in struct nlmsghdr and struct inet_diag_msg
	body := answer[unix.SizeofNlMsghdr:]
	if binary.NativeEndian.Uint16(answer[typeAt:]) != unix.NLMSG_ERROR {
		return binary.NativeEndian.Uint32(body[inodeAt:]), nil
	}
	if errno := unix.Errno(-int32(binary.NativeEndian.Uint32(body))); errno != unix.ENOENT {
		return 0, fmt.Errorf("ask sock_diag: %w", errno)
	}
	return 0, nil
}
