package settings

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
)

// Listener is one item of listeners or advertised.listeners.
type Listener struct {
	// Name is in upper case.
	Name string
	// Host is empty for every interface.
	Host string
	Port int32
}

// Address gives the listener as host:port.
func (l Listener) Address() string { return net.JoinHostPort(l.Host, strconv.Itoa(int(l.Port))) }

// ParseAddress splits HOST:PORT.
func ParseAddress(address string) (host string, port int32, err error) {
	host, digits, err := net.SplitHostPort(address)
	n, portErr := strconv.ParseUint(digits, 10, 16)
	if err != nil || portErr != nil {
		return "", 0, errors.New("it must be HOST:PORT")
	}
	return host, int32(n), nil
}

const plaintext = "PLAINTEXT"

func listeners(field *[]Listener) parser {
	return listOf("a list of [NAME://]HOST:PORT with different names", func(items []string) bool {
		var parsed []Listener
		for _, item := range items {
			name, address, named := strings.Cut(item, "://")
			if !named {
				name, address = plaintext, item
			}
			name = strings.ToUpper(name)
			host, port, err := ParseAddress(address)
			if err != nil || name == "" || hasListener(parsed, name) {
				return false
			}
			parsed = append(parsed, Listener{name, host, port})
		}
		return storeIf(true, field, parsed)
	})
}

func hasListener(listeners []Listener, name string) bool {
	return slices.ContainsFunc(listeners, func(l Listener) bool { return l.Name == name })
}

func (b *Broker) isControllerListener(listener string) bool {
	return slices.ContainsFunc(b.controllerListeners, func(name string) bool { return strings.EqualFold(name, listener) })
}

// resolveListeners drops Kafka's controller listeners, and checks the others.
func (b *Broker) resolveListeners() error {
	isControllerListener := func(l Listener) bool { return b.isControllerListener(l.Name) }
	b.Listeners = slices.DeleteFunc(b.Listeners, isControllerListener)
	b.AdvertisedListeners = slices.DeleteFunc(b.AdvertisedListeners, isControllerListener)
	if len(b.Listeners) == 0 {
		return fmt.Errorf("listeners names no listener for clients: add one such as %s://127.0.0.1:9092", plaintext)
	}
	for _, l := range b.AdvertisedListeners {
		if !hasListener(b.Listeners, l.Name) {
			return fmt.Errorf("advertised.listeners names %s, which is not in listeners", l.Name)
		}
	}
	return b.resolveTransport()
}

func (b *Broker) protocolOf(listener string) string {
	for _, item := range b.listenerProtocols {
		if name, protocol, _ := strings.Cut(strings.ToUpper(item), ":"); strings.TrimSpace(name) == listener {
			return strings.TrimSpace(protocol)
		}
	}
	return listener
}
