package process

import (
	"net"
	"net/netip"
	"strconv"
)

// address is a host, which may be a name or a wildcard, and a port.
type address struct {
	host string
	port int32
}

func (a address) String() string { return net.JoinHostPort(a.host, strconv.Itoa(int(a.port))) }

func (a address) wildcard() bool {
	ip, err := netip.ParseAddr(a.host)
	return a.host == "" || err == nil && ip.Unmap().IsUnspecified()
}

// advertise gives the address by which others reach a port. If wanted has a wildcard
// host or port 0, that part is taken from bound. guessed says that the host of bound
// is a wildcard too, so that ownHost had to choose one.
func advertise(wanted, bound address, ownHost func() string) (a address, guessed bool) {
	if wanted.port == 0 {
		wanted.port = bound.port
	}
	if wanted.wildcard() {
		wanted.host = bound.host
	}
	guessed = wanted.wildcard()
	if guessed {
		wanted.host = ownHost()
	}
	return wanted, guessed
}

// ownHost chooses an address of this host: the first that others could reach, of
// IPv4 if there is one. A host with none can be reached only on loopback. An
// address serves better than the host's name, which clients often cannot resolve.
func ownHost() string {
	var addresses []net.Addr
	interfaces, _ := net.Interfaces() // On an error there are none, and the choice is logged.
	for _, i := range interfaces {
		if found, err := i.Addrs(); err == nil && i.Flags&net.FlagRunning != 0 {
			addresses = append(addresses, found...)
		}
	}
	return bestHost(addresses)
}

func bestHost(addresses []net.Addr) string {
	for _, v4 := range []bool{true, false} {
		for _, a := range addresses {
			if n, ok := a.(*net.IPNet); ok && n.IP.IsGlobalUnicast() && (n.IP.To4() != nil) == v4 {
				return n.IP.String()
			}
		}
	}
	return "127.0.0.1"
}
