package command

import (
	"cmp"
	"fmt"
	"io"
	"strings"

	"github.com/troupe-mq/troupe/cluster"
	"github.com/troupe-mq/troupe/cluster/process"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/cli"
)

// banner is what a person reads once brokers are ready. It goes to standard output
// in one write, apart from the log, so that a script can wait for it and read the
// addresses from it.
type banner struct{ strings.Builder }

func (b *banner) row(label, value string) {
	if value != "" {
		fmt.Fprintf(b, "  %-6s %s\n", label, value)
	}
}

func (b *banner) print(w io.Writer, listener, bootstrap, console string) {
	where := ""
	if bootstrap != cli.DefaultBroker {
		where = " -b " + bootstrap
	}
	fmt.Fprintf(b, `
Point any Kafka client at %[1]s, or try:

  echo hello | troupe produce greetings%[2]s
  troupe consume greetings --from-beginning%[2]s

`, bootstrap, where)
	if listener != plainListener {
		fmt.Fprintf(b, "If %s asks for TLS or a sign-in, add the flags that 'troupe produce --help' lists.\n", listener)
	}
	if console != "" {
		fmt.Fprintf(b, "The console is at %s. ", console)
	}
	fmt.Fprintln(b, "Press Ctrl-C to stop.")
	fmt.Fprint(w, b.String())
}

const plainListener = "PLAINTEXT"

func httpURL(address string, secure bool) string {
	switch {
	case address == "":
		return ""
	case secure:
		return "https://" + address
	default:
		return "http://" + address
	}
}

func printServeBanner(w io.Writer, broker *cluster.Broker) {
	var b banner
	fmt.Fprintf(&b, "Troupe is ready as node %d.\n\n", broker.NodeID())
	for _, l := range broker.Listeners() {
		text := l.Advertised
		if l.Addr != l.Advertised {
			text += " (listening on " + l.Addr + ")"
		}
		if l.Name != plainListener {
			text += " " + l.Name
		}
		b.row("Kafka", text)
	}
	console := httpURL(broker.HTTPAddr(), broker.HTTPS())
	b.row("Peers", broker.PeerAddr())
	b.row("HTTP", console)
	b.row("Data", broker.DataDir())
	b.print(w, broker.Listeners()[0].Name, broker.Addr(), console)
}

func printDevBanner(w io.Writer, brokers []*process.Server, data string) {
	var b banner
	fmt.Fprintf(&b, "Troupe is ready as a trial cluster of %d.\n\n", len(brokers))
	var kafka, http []string
	for _, broker := range brokers {
		info := broker.Info()
		kafka = append(kafka, info.Listeners[0].Advertised)
		if info.HTTP != "" {
			http = append(http, httpURL(info.HTTP, info.HTTPS))
		}
	}
	b.row("Kafka", strings.Join(kafka, ","))
	b.row("HTTP", strings.Join(http, " "))
	b.row("Data", data)
	b.print(w, brokers[0].Info().Listeners[0].Name, kafka[0], cmp.Or(http...))
}
